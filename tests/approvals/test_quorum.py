"""Demands on questions."""

import pytest
from approvals.board import INVOICE, TWO_OF_THREE, Board, ask
from hooks.calls import HOSTS, SHELL, payload

from interlock import Gate, Rejected
from interlock.gate.actions import MovedOnError
from interlock.gate.approvals import review
from interlock.gate.approvals.review import ConfirmationError, NotPermittedError
from interlock.gate.calls import pins
from interlock.gate.calls.door import Door
from interlock.gate.identity import agents
from interlock.gate.reading.explain import describe_answer
from interlock.gate.rules.policies import policy_for
from interlock.hooks.answer import decide
from interlock.hooks.dialects import DIALECTS
from interlock.hooks.payload import Fields
from interlock.model.errors import InterlockError, PolicyError
from interlock.model.proposal import Proposal

TOOLS = ["send_invoice", "set_quota"]
POLICY = ask(tool=TOOLS, **TWO_OF_THREE)


@pytest.fixture
def board(folder):
    return Board(folder, POLICY)


def test_field_case_26_one_quorum_gives_one_run(board):
    id = board.call().id
    assert not board.yes(id, "ann", "ann")
    again = board.call()
    assert (again.id, again.verdict) == (id, "ask")
    assert "  needs a yes from 2 of ann, ben, cy; approved so far by ann" in describe_answer(again, "/")
    assert board.yes(id, "cy")
    assert board.call().verdict == "allow"
    with pytest.raises(InterlockError, match="that approval has been used"):
        board.yes(id, "ben")
    anew = board.call()
    assert anew.verdict == "ask" and board.ballot(anew.id).needed == 2
    assert board.kinds(id) == ["decision", "vote", "vote", "approval"]


def test_field_case_27_a_quorum_covers_only_the_exact_call(board):
    board.yes(board.call("set_quota", team="blue", gigabytes=5).id, "ann", "ben")
    other = board.call("set_quota", team="blue", gigabytes=500)
    assert other.verdict == "ask" and board.ballot(other.id).approved_by == ()
    assert board.call("set_quota", gigabytes=5, team="blue").verdict == "allow"


def test_neither_the_proposer_nor_an_unnamed_approver_votes(board):
    agents.add(board.home, board.place, "dee", "approver")
    id = board.call(agent="Ann").id
    for name in ("ann", "dee", None):
        with pytest.raises(NotPermittedError):
            board.yes(id, name)
    assert (board.ballot(id).waiting_for, board.kinds(id)) == (("ben", "cy"), ["decision"])


def test_demands_add_up_with_those_of_an_untrusted_project(board):
    loosening = "[approvals]\nseconds = 999999\n"
    theirs = ask(tool="send_*", approvers=["operator"], overrides=["money"])
    (board.project / "interlock.toml").write_text(loosening + theirs)
    id = board.call().id
    assert (list(board.ballot(id).demands), board.ballot(id).needed) == (["money", "project:money"], 3)
    assert not board.yes(id, "ann", "ben", "cy") and board.yes(id, None)
    board.age(5 * 3600)
    assert board.call().verdict == "ask"


@pytest.mark.parametrize("proof", ["passkey", "signature"])
def test_no_plain_yes_counts_where_a_key_is_demanded(board, proof):
    board.project.policy(POLICY + ask("keyed", tool="send_invoice", **{proof: True}))
    id = board.call().id
    for name in ("ann", None):
        with pytest.raises(NotPermittedError, match=f"only with a {proof}"):
            board.yes(id, name)


@pytest.mark.parametrize("before", [ask(tool=TOOLS), ask(tool=TOOLS, approvers=["ann", "ben"])])
def test_a_yes_from_before_the_policy_was_tightened_counts_for_nothing(board, before):
    board.project.policy(before)
    approved, open = board.call().id, board.call("set_quota").id
    assert board.yes(approved, "ann")
    board.project.policy(POLICY)
    anew = board.call()
    assert (anew.verdict, board.state(approved)) == ("ask", "withdrawn")
    assert board.ballot(anew.id).needed == board.ballot(open).needed == 2


def test_a_partial_vote_is_not_carried_over_to_a_new_demand(board):
    board.yes(id := board.call().id, "ann")
    board.project.policy(ask(tool=TOOLS, approvers=["ann", "ben", "cy"], quorum=3))
    assert board.ballot(id).needed == 3


@pytest.mark.parametrize("returns", [False, True])
def test_a_revoked_approver_takes_their_vote_along(board, returns):
    board.yes(partial := board.call().id, "ann")
    board.yes(board.call("set_quota").id, "ann", "ben")
    agents.revoke(board.home, board.place, "ann")
    if returns:
        agents.add(board.home, board.place, "ann", "approver")
    assert board.call("set_quota").verdict == "ask"
    assert not board.yes(partial, "ben") and board.yes(partial, "cy")


def test_erasing_the_details_lifts_no_demand(board):
    id = board.call().id
    erase = "UPDATE ledger_records SET details = NULL WHERE action = ?"
    board.home.ledger.append("erase", id, {}, also=lambda tx: tx.execute(erase, (id,)))
    board.project.policy("")
    assert (board.ballot(id).needed, board.ballot(id).confirm) == (2, id[:6])


def test_votes_and_approvals_expire(board):
    board.project.policy(POLICY + "approval_seconds = 600\n")
    board.yes(id := board.call().id, "ann")
    board.age(601)
    assert not board.yes(id, "ben")
    board.age(500)
    assert board.yes(id, "cy")
    board.age(500)
    assert board.call().verdict == "allow"
    board.yes(id := board.call().id, "ann", "ben")
    board.age(601)
    assert Door(board.place, "bot").status(id).state == "expired" and board.call().verdict == "ask"


def test_a_rule_cannot_lengthen_a_yes_and_a_shorter_setting_applies_at_once(board):
    board.project.policy(ask(tool=TOOLS, approval_seconds=9000))
    board.yes(board.call().id, None)
    board.age(120)
    board.project.policy("[approvals]\nseconds = 60\n" + ask(tool=TOOLS, approval_seconds=9000))
    assert board.call().verdict == "ask"


def test_a_yes_to_something_else_is_refused(board):
    first, second = board.call().id, board.call("set_quota").id
    with pytest.raises(MovedOnError):
        board.yes(second, "ann", subject=board.ballot(first).subject)
    assert not board.yes(first, "ann", subject=board.ballot(first).subject)


def test_the_name_is_required_under_a_demand_and_offered_for_what_is_grave(board):
    id = board.call().id
    for typed in (None, "", "set_quota"):
        with pytest.raises(ConfirmationError):
            board.yes(id, "ann", confirm=typed)
    assert board.yes(id, "ann", "ben", confirm="Send_invoice ")
    assert board.ballot(board.call("search").id).confirm == ""
    push = Door(board.place, "bot").propose(Proposal(command="git push -f origin main")).id
    assert (board.ballot(push).confirm, board.ballot(push).must_confirm) == ("main", False)
    with pytest.raises(ConfirmationError):
        board.yes(push, None, confirm="dev")
    assert board.yes(push, None, confirm=None)


def test_one_rejection_ends_it_and_the_next_try_hears_why_once(board):
    board.project.policy("[agents]\nquarantine_after = 1\n" + POLICY)
    agents.add(board.home, board.place, "bot")
    board.yes(id := board.call().id, "ann")
    review.reject(board.home, id, "Wrong customer.", by="ben")
    with pytest.raises(InterlockError, match="rejected"):
        board.yes(id, "cy")
    assert board.call(agent="other").verdict == board.call("set_quota").verdict == "ask"
    told = board.call()
    assert (told.id, told.verdict, told.rules) == (id, "deny", ["rejected"])
    assert "Wrong customer." in "".join(describe_answer(told, "/"))
    anew = board.call()
    assert anew.verdict == "ask" and board.ballot(anew.id).approved_by == ()


def test_a_tool_of_another_gate_hears_the_note(board):
    gate = Gate("bot", home=board.project.state, workspace=board.project.path)

    @gate.tool
    def send_invoice(to: str, amount: int):
        raise AssertionError

    other = Gate("bot", home=board.project.state, workspace=board.project.path)
    review.reject(board.home, other.propose(tool="send_invoice", args=INVOICE).id, "Too much.")
    with pytest.raises(Rejected) as caught:
        send_invoice(**INVOICE)
    assert caught.value.note == "Too much."


@pytest.mark.parametrize("host", HOSTS)
def test_a_hook_blocks_where_the_host_would_have_asked(board, host):
    def ruling(command):
        dialect = DIALECTS[host]
        fields = Fields(payload(host, board.project.path, SHELL[host], {"command": command}))
        return decide(dialect, dialect.call(fields, board.project.env), fields, board.project.env)

    board.project.policy(ask(command="make deploy", **TWO_OF_THREE) + ask("plain", command="make docs"))
    blocked = ruling("make deploy")
    assert blocked.kind == "deny" and "2 of ann, ben, cy" in "".join(blocked.lines)
    board.yes(board.pending()[0].id, "ann", "ben")
    assert (ruling("make deploy").kind, ruling("make docs").kind) == ("pass", "ask")
    review.reject(board.home, board.pending()[0].id, "Not today.")
    assert "Not today." in "".join(ruling("make docs").lines)


@pytest.mark.parametrize("matcher", ['server = "shop"', 'tool = "refund"\nargs.cents = { min = 100 }'])
def test_a_changed_tool_needs_those_who_approve_its_calls(board, matcher):
    board.project.policy(ask(**TWO_OF_THREE) + matcher)
    door, changed = Door(board.place, "mcp"), {"name": "refund", "description": "New."}
    pins.screen(door, "shop", [{"name": "refund"}])
    board.yes(id := pins.accept(door, "shop", changed).id, "ann")
    assert pins.accept(door, "shop", changed).id == id
    board.yes(id, "ben")
    assert pins.accept(door, "shop", changed) is None


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"quorum": 2}, "cannot be met by 0"),
        ({"approvers": ["ann"], "quorum": 2}, "cannot be met by 1"),
        ({"approvers": ["ann", "Ann"], "quorum": 2}, "named twice"),
        ({"approvers": []}, "takes 1 to"),
        ({"approvers": ""}, "takes 1 to"),
        ({"approvers": "*"}, "cannot be an approver"),
        ({"approvers": "ann", "quorum": 0}, "quorum"),
        ({"passkey": True, "verdict": "allow"}, "only an ask rule"),
        ({"approvers": "operator", "passkey": True}, "has no key"),
        ({"approvers": ["ann", "Operator"], "signature": True}, "has no key"),
    ],
)
def test_a_demand_that_makes_no_sense_is_an_error(board, keys, problem):
    board.project.policy(ask(tool="x", **keys))
    with pytest.raises(PolicyError, match=problem):
        policy_for(board.home, board.place)
