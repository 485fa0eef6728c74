"""Demands on questions about hosts. Nothing here resolves a name or makes a connection."""

import pytest
from approvals.board import TWO_OF_THREE, Board, ask
from keeping_lab import back_up, restore
from network.test_decisions import PUBLIC, Command

from interlock.gate.access import hosts
from interlock.gate.approvals import review
from interlock.gate.identity import agents

POLICY = ask(host="a.test", **TWO_OF_THREE)


@pytest.fixture
def board(folder):
    return Board(folder, POLICY)


def asked(board, **options):
    assert "interlock approve" in Command(board.project, **options).refusal("a.test")
    return board.pending()[-1].id


def test_to_remember_takes_a_quorum_that_lasts_only_as_long_as_its_voters(board):
    id = asked(board)
    assert not board.yes(id, "ann") and not board.yes(id, "ben", remember=True)
    assert board.yes(id, "cy") and board.yes(id, "cy", remember=True)
    board.age(10 * 86400)
    assert Command(board.project).permit("a.test") == Command(board.project).permit("a.test") == [PUBLIC]
    agents.revoke(board.home, board.place, "ben")
    assert board.yes(asked(board), "ann", "cy", remember=True)
    assert Command(board.project).permit("a.test") == [PUBLIC]


@pytest.mark.parametrize("remember", [False, True])
def test_an_earlier_yes_does_not_meet_a_new_demand(board, remember):
    board.project.policy(ask(host="a.test"))
    (running := Command(board.project)).refusal("a.test")
    board.yes(board.pending()[0].id, None, remember=remember)
    assert running.permit("a.test") == [PUBLIC]
    board.project.policy(POLICY)
    assert "2 of ann, ben, cy" in running.refusal("a.test")
    asked(board)


def test_a_grant_does_not_stand_in_for_a_demand(board):
    board.yes(asked(board, only=("a.test",)), "ann", "ben")
    assert Command(board.project, only=("a.test",)).permit("a.test") == [PUBLIC]


def test_the_next_command_hears_the_note(board):
    review.reject(board.home, asked(board), "Use the mirror.")
    assert "Use the mirror." in Command(board.project).refusal("a.test")
    asked(board)


def test_an_expired_vote_does_not_take_the_place_of_a_revoked_one(board):
    board.yes(id := asked(board), "ann", remember=True)
    board.age(5 * 3600)
    assert not board.yes(id, "ben", remember=True) and board.yes(id, "cy", remember=True)
    assert Command(board.project).permit("a.test") == [PUBLIC]
    agents.revoke(board.home, board.place, "ben")
    asked(board)


def test_a_forgotten_host_is_closed_to_a_command_that_was_waiting_for_it(board):
    (running := Command(board.project)).refusal("a.test")
    board.yes(board.pending()[0].id, "ann", "ben", remember=True)
    hosts.forget(board.home, board.place, None, ["a.test"])
    assert "2 of ann, ben, cy" in running.refusal("a.test")


@pytest.mark.slow
@pytest.mark.parametrize("is_revoked", [False, True])
def test_after_a_restore_a_remembered_host_stands_only_with_its_voter(board, is_revoked):
    board.project.policy(ask(host="a.test"))
    board.yes(asked(board), "ann", remember=True)
    back_up(board.project)
    if is_revoked:
        agents.revoke(board.home, board.place, "ann")
    restore(board.project, "--replace")
    board.project.interlock("resume")
    if is_revoked:
        assert "interlock approve" in Command(board.project).refusal("a.test")
    else:
        assert Command(board.project).permit("a.test") == [PUBLIC]
