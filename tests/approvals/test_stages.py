"""Demands on held stages, through the command line and a gateway too."""

import pytest
from approvals.board import TWO_OF_THREE, Board, ask
from gateway_lab import Gateway
from harness import Project

from interlock.gate.approvals import review
from interlock.gate.stages import undo
from interlock.model.errors import InterlockError, PolicyError

POLICY = ask("files", effect="file.create", path="./live*", **TWO_OF_THREE)


def test_votes_add_up_only_for_the_same_paths_and_expiry_loses_no_stage(folder):
    board = Board(folder, POLICY)
    held = folder.held("touch live-a live-b")
    assert "needs a yes from 2 of ann, ben, cy" in held.err
    assert not board.yes(held.id, "cy")
    board.age(48 * 3600)
    assert not board.yes(held.id, "ann", excepted=["live-b"]) and not board.yes(held.id, "ben")
    shown = folder.interlock("pending").out
    assert "Approved so far by ben." in shown and "ann has approved with --except live-b." in shown
    assert not folder.tree()
    assert board.yes(held.id, "cy", excepted=[str(folder / "live-b"), "./live-b"])
    assert list(folder.tree()) == ["live-a"]


def test_a_stage_is_bound_by_rules_that_came_after_it_was_held(folder):
    board = Board(folder, ask("plain", effect="file.create"))
    id = folder.held("touch live").id
    (folder / "interlock.toml").write_text("[[rule")
    assert board.ballot(id).needed == 1
    with pytest.raises(PolicyError):
        board.yes(id, None)
    (folder / "interlock.toml").write_text(POLICY)
    assert "not among the approvers" in folder.interlock("approve", id, status=1, cwd=folder.home).err
    assert board.yes(id, "ann", "ben") and (folder / "live").exists()


def test_a_demand_outlasts_the_removal_of_its_rule(folder):
    board = Board(folder, POLICY)
    id = folder.held("touch live").id
    folder.policy("")
    assert not board.yes(id, "ann")


@pytest.mark.slow
def test_a_gateway_and_its_client_each_keep_their_own_demands(folder, tmp_path_factory):
    here = Board(folder, POLICY)
    there = Board(Project(tmp_path_factory.mktemp("gateway")), POLICY)
    with Gateway(there.project) as gateway:
        (token := folder.root / "token").write_text(gateway.token())

        def run():
            return folder.run("touch live", "--url", gateway.url, "--token-file", token)

        review.reject(there.home, run().id, "Not now.")
        denied = run()
        assert denied.outcome == "denied" and "Not now." in denied.err
        there.yes(question := run().id, "ann")
        assert "approved so far by ann" in run().err
        there.yes(question, "ben")
        there.project.policy("[[rule")
        run()
        (kept,) = here.pending()
        with pytest.raises(InterlockError, match="awaits an answer on the gateway"):
            here.yes(kept.id, "ann")
        there.project.policy(POLICY)
        held = run()
        assert held.outcome == "held" and not (folder / "live").exists()
        assert not here.yes(held.id, "ann") and here.yes(held.id, "ben")
        assert (folder / "live").exists()


def test_the_same_changes_are_told_of_votes_and_of_a_rejection_once(folder):
    board = Board(folder, POLICY)
    board.yes(id := folder.held("touch live").id, "ann")
    assert "approved so far by ann" in folder.held("touch live").err
    review.reject(board.home, id, "Call it staging.", by="ben")
    denied = folder.run("touch live")
    assert (denied.status, folder.tree()) == (77, {}) and "Call it staging." in denied.err
    assert folder.held("touch live").id != id


def test_no_yes_lands_what_the_policy_has_come_to_deny_nor_does_a_redo(folder):
    board = Board(folder, POLICY)
    board.yes(id := folder.held("touch live-a live-b").id, "ann")
    folder.policy(POLICY + ask("never", verdict="deny", effect="file.create", path="./live-b"))
    with pytest.raises(InterlockError, match=r"now denies .*: never"):
        board.yes(id, "ben")
    assert not folder.tree()
    assert board.yes(id, "ann", "ben", excepted=["live-b"])
    taken_back = undo.undo(board.home, board.place, undo.named(board.home, id))
    undo.undo(board.home, board.place, undo.named(board.home, taken_back.id))
    assert list(folder.tree()) == ["live-a"]
