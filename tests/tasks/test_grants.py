import json

import msgspec
import pytest
from tasks.desk import POLICY

from interlock.formats import canonical
from interlock.gate import tasks
from interlock.gate.calls.door import Door
from interlock.gate.identity import agents
from interlock.gate.identity.agents import Principal
from interlock.gate.place import Place
from interlock.gate.records import digest
from interlock.ledger import verify_receipt
from interlock.model.errors import PolicyError
from interlock.model.proposal import Claim, Proposal
from interlock.model.receipt import Receipt


def test_a_task_allows_what_it_grants_and_no_more(desk):
    task = desk.task(tools=["refund_*", "deploy"])
    assert desk.call(task, "refund_order").rules == ["task"]
    assert desk.says(task[:6].upper(), "refund_order") == "allow"
    assert desk.says(None, "refund_order") == desk.says(task, "cancel") == "ask unmatched"
    assert desk.says(task, "deploy") == "ask careful"


def test_an_empty_grant_gives_nothing(desk):
    desk.project.policy('extends = "strict"')
    task = desk.task()
    assert desk.says(task, "search").startswith("deny")
    assert desk.door().propose(Proposal(command="cat notes.txt", task=task)).verdict == "deny"
    assert desk.says(desk.task(tools=["*"]), "search") == "allow"


def test_a_task_that_cannot_be_used_denies_even_what_the_policy_allows(desk, later):
    closed, brief, foreign = desk.task(), desk.task(expires_in=60), desk.task("other")
    assert desk.says(closed) == desk.says(brief) == "allow"
    tasks.close(desk.home, closed)
    later(61)
    for task, rule, advice in [
        (closed, "task-closed", "new one"),
        (brief, "task-expired", "new one"),
        (foreign, "task-unknown", "another agent's"),
        *((text, "task-unknown", "task list") for text in ("f" * 64, "", " ", "%", "a\0")),
    ]:
        (match,) = desk.call(task).matches
        assert (match.verdict, match.rule) == ("deny", rule)
        assert advice in match.reason


def test_a_prefix_must_be_unambiguous_among_the_agents_own_tasks(desk):
    seen = {}
    while (task := desk.task())[0] not in seen:
        seen[task[0]] = task
    assert "Give more" in desk.call(task[0]).matches[0].reason
    while (own := desk.task("other"))[0] not in seen:
        tasks.close(desk.home, own)
        desk.edit("DELETE FROM tasks WHERE id = ?", own)
    assert desk.says(own[0], agent="other") == "allow"


def test_paths_and_commands_hold_only_in_the_tasks_workspace(desk):
    (other := desk.project.root / "other").mkdir()
    door = Door(Place.of(str(other), desk.project.env), "bot")
    assert door.propose(Proposal(tool="free", task=desk.task(paths=["src"]))).rules == ["task-elsewhere"]
    assert door.propose(Proposal(tool="search", task=desk.task(tools=["search"]))).verdict == "allow"


@pytest.mark.parametrize("old, new", [("refund", "*"), ('"actions": 1', '"actions": 9'), ("{", "[")])
def test_a_row_that_differs_from_its_record_is_not_believed(desk, old, new):
    parent = desk.task(tools=["refund"], actions=1)
    child = desk.task(parent=parent, tools=["refund"])
    desk.edit("UPDATE tasks SET content = replace(content, ?, ?) WHERE id = ?", old, new, parent)
    for task in (parent, child):
        assert "not the one that the ledger recorded" in desk.call(task, "refund").matches[0].reason


def test_a_row_needs_a_signed_record(desk):
    task = desk.task()
    wide = msgspec.to_builtins(tasks.show(desk.home, task).task) | {"scope": {"tools": ["*"]}}
    id = digest(wide)
    desk.edit("UPDATE tasks SET id = ?, content = ?", id, json.dumps(wide))
    assert desk.says(id, "refund") == "deny task-unknown"
    desk.call(None)  # so that the changed record is not the last, which every append would notice
    change = "action = ?, record = CAST(replace(record, ?, ?) AS BLOB)"
    desk.edit(f"UPDATE ledger_records SET {change} WHERE action = ?", id, task, id, task)
    assert desk.says(id, "refund") == "deny task-unknown"


def test_a_closed_task_cannot_be_reopened_in_its_row(desk):
    tasks.close(desk.home, task := desk.task())
    desk.edit("UPDATE tasks SET closed = NULL")
    assert desk.says(task) == "deny task-closed"


def test_a_task_closed_between_the_decision_and_its_record_denies(desk):
    desk.call(task := desk.task())
    # Without the stamp that tells other processes, as if the closer had died right after its commit.
    desk.home.store.write(lambda tx: tx.execute("UPDATE tasks SET closed = 1"))
    assert desk.says(task) == "deny task-closed"


@pytest.mark.parametrize(
    "wider",
    [
        {"tools": ["*"]},
        {"tools": ["cancel"]},
        {"hosts": ["*.test"]},
        {"paths": ["."]},
        {"paths": ["src/../docs"]},
        {"paths": ["~/src"]},
        {"commands": ["git"]},
        {"actions": 6},
        {"expires_in": 601},
    ],
)
def test_a_wider_sub_task_is_refused(desk, wider):
    scope = {"tools": ["refund_*"], "hosts": ["*.a.test"], "paths": ["./src/"], "commands": ["git log"]}
    root = desk.task(**scope, actions=5, expires_in=600)
    middle = desk.task(parent=root, **scope)
    desk.task(
        parent=middle, tools=["refund_a*"], hosts=["b.a.test"], paths=["src/*.py"], commands=["git log -p"]
    )
    with pytest.raises(tasks.TaskError, match="a sub-task cannot"):
        desk.task(parent=middle, **wider)


def test_every_ancestor_must_grant_an_effect(desk):
    desk.project.policy('extends = "strict"')
    root = desk.task(tools=["refund_*", "!refund_all"])
    child = desk.task(parent=root, tools=["refund_a*"], effects=["memory.write"])
    assert desk.says(child, "refund_any") == "allow"
    assert desk.says(child, "refund_all") == desk.says(child, "refund_one") == "deny unmatched"
    assert desk.says(child, "refund_any", claims=[Claim("memory.write")]).startswith("deny")


def test_closing_a_parent_closes_all_below_it(desk):
    root = desk.task()
    child = desk.task(parent=root)
    grandchild, sibling = desk.task("helper", parent=child, by="bot"), desk.task(parent=root)
    tasks.close(desk.home, child)
    tasks.close(desk.home, child)
    assert [record.kind for record in desk.home.ledger.of_action(child)] == ["task", "task-close"]
    assert desk.says(grandchild, agent="helper") == "deny task-closed"
    assert {view.id for view in tasks.listing(desk.home)} == {root, sibling}
    assert len(tasks.listing(desk.home, ended=True)) == 4
    with pytest.raises(tasks.TaskError, match="has ended"):
        desk.task(parent=grandchild)


def test_an_agent_reaches_only_its_own_tasks_and_those_below(desk):
    root, foreign = desk.task(), desk.task("other")
    given = desk.task("helper", parent=root, by="bot")
    for parent in (None, given):
        with pytest.raises(tasks.ForbiddenTaskError):
            desk.task(parent=parent, by="bot")
    with pytest.raises(tasks.UnknownTaskError):
        desk.task(parent=foreign, by="bot")
    bot, helper, auditor = Principal("bot", "agent"), Principal("helper", "agent"), Principal("a", "auditor")
    for act in (tasks.show, tasks.close, tasks.receipt):
        with pytest.raises(tasks.UnknownTaskError):
            act(desk.home, root, by=helper)
    with pytest.raises(tasks.ForbiddenTaskError):
        tasks.close(desk.home, root, by=auditor)
    seen = [{view.id for view in tasks.listing(desk.home, by=by)} for by in (bot, helper, auditor)]
    assert seen == [{root, given}, {given}, {root, given, foreign}]
    assert tasks.close(desk.home, given, by=bot).state == "closed"
    assert (
        tasks.create(desk.home, desk.place, tasks.Draft(agent="x"), by=Principal("b", "admin")).task.by == "b"
    )


def test_an_agent_that_is_stopped_cannot_hand_its_task_on(desk):
    task = desk.task()
    agents.add(desk.home, desk.place, "bot")
    agents.revoke(desk.home, desk.place, "bot")
    with pytest.raises(tasks.ForbiddenTaskError, match="revoked"):
        desk.task("helper", parent=task, by="bot")


@pytest.mark.parametrize(
    "terms",
    [
        {"agent": ""},
        {"agent": "a\nb"},
        {"actions": -1},
        {"bytes": 1 << 70},
        {"expires_in": 0},
        {"expires_in": 10**30},
        {"goal": "x" * 20_000},
        {"effects": ["file.reed"]},
        {"paths": ["$HOME/x"]},
        {"tools": [""]},
    ],
)
def test_a_bad_draft_is_refused_and_leaves_nothing(desk, terms):
    with pytest.raises((tasks.TaskError, PolicyError)):
        desk.task(**terms)
    assert tasks.listing(desk.home, ended=True) == list(desk.home.ledger.newest()) == []


def test_the_commands(folder):
    folder.policy(POLICY)
    words = ["--agent", "bot", "--tool", "refund_*", "--path", "café/", "--expires", "1h 30m"]
    out = folder.interlock(
        "task", "create", "Refund\x1b[2J 7\udce9", *words, "--bytes", "1.5 kB", "--serial"
    ).out
    id = out.removesuffix("\n")
    shown = folder.interlock("task", "show", id[:8]).out
    assert "Refund\\x1b[2J 7\\xe9" in shown
    assert "0 of 1,500" in shown
    (listed,) = folder.json("task", "list")
    assert (listed["id"], listed["task"]["expires"] - listed["task"]["created"]) == (id, 5_400_000)
    folder.interlock("task", "close", id[:8])
    assert "closed" in folder.interlock("task", "list", "--all").out
    assert "--agent" in folder.interlock("task", "create", status=2).err


def test_a_receipt_binds_the_whole_grant_offline(desk):
    desk.task(goal="Refund order 7", tools=["refund"], actions=2)
    (view,) = tasks.listing(desk.home)
    shown = desk.project.json("task", "show", view.id)
    record = verify_receipt(msgspec.convert(shown["receipt"], Receipt), desk.home.ledger.vkey())
    assert (record.kind, record.action) == ("task", canonical.digest(shown["task"]))
    assert "efund" not in shown["receipt"]["record"]
