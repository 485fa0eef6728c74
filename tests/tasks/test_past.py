import pytest
from tasks.desk import READ, SEND

from interlock.gate import tasks
from interlock.gate.calls.propose import conclude, propose
from interlock.gate.identity.agents import Principal
from interlock.model.proposal import Proposal

ASKS = "ask private-data-out"
WITHIN = 3600


def test_without_a_task_a_mark_counts_against_its_agent_for_a_time(desk, later):
    assert desk.says(None, **SEND) == desk.says(None, **READ) == "allow"
    later(WITHIN - 60)
    assert desk.says(None, **SEND) == ASKS
    assert desk.says(None, **SEND, agent="other") == "allow"
    desk.approve(desk.call(None, **SEND))
    assert [desk.says(None, **SEND) for _ in range(2)] == ["allow", ASKS]
    later(61)
    assert desk.says(None, **SEND) == "allow"


def test_only_what_goes_ahead_leaves_a_mark(desk):
    assert desk.call(None, "deploy", claims=["data.read"]).verdict == "ask"
    assert desk.call(desk.task(actions=0), **READ).verdict == "deny"
    assert desk.says(None, **SEND) == "allow"


def test_a_tree_shares_its_marks_for_its_life(desk, later):
    root = desk.task()
    reader, sender = desk.task("reader", parent=root), desk.task("sender", parent=root)
    desk.call(reader, **READ, agent="reader")
    tasks.close(desk.home, reader)
    later(2 * WITHIN)
    late = desk.task("late", parent=root)
    assert desk.says(sender, **SEND, agent="sender") == desk.says(late, **SEND, agent="late") == ASKS
    assert desk.says(None, **SEND, agent="sender") == desk.says(desk.task(), **SEND) == ASKS
    assert desk.says(desk.task("other"), **SEND, agent="other") == "allow"
    tasks.close(desk.home, root)
    assert desk.says(None, **SEND) == "allow"


def test_an_agent_takes_its_past_into_a_task_and_its_sub_tasks(desk, later):
    task = desk.task()
    desk.call(None, **READ)
    assert desk.says(task, **SEND) == ASKS
    given = desk.task("helper", parent=task, by="bot")
    later(2 * WITHIN)
    assert desk.says(given, **SEND, agent="helper") == ASKS


def test_an_agent_gains_nothing_by_closing_its_task(desk, later):
    desk.call(task := desk.task(), **READ)
    later(2 * WITHIN)
    tasks.close(desk.home, task, by=Principal("bot", "agent"))
    assert desk.says(None, **SEND) == ASKS


def test_a_call_that_the_hosts_own_user_allows_leaves_its_marks(desk):
    (desk.project.home / ".ssh").mkdir()
    (desk.project.home / ".ssh/id_rsa").write_text("dummy")
    assert propose(desk.home, desk.place, "bot", script="cat ~/.ssh/id_rsa", call="1").verdict == "ask"
    assert desk.says(None, **SEND) == "allow"
    conclude(desk.home, "bot", "1", ok=True)
    assert desk.says(None, **SEND) == "ask secret-then-out"


def test_a_plain_call_neither_reads_nor_writes_a_past(desk):
    assert desk.door().propose(Proposal(tool="free")).verdict == "allow"
    with pytest.raises(Exception, match="no such table"):
        desk.home.store.query("SELECT * FROM marks")
