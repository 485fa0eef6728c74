import pytest

from interlock.gate import standing
from interlock.gate.approvals import review
from interlock.gate.calls.propose import conclude, propose
from interlock.gate.records import new_action
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import StageError
from interlock.model.proposal import Claim, Proposal

SPENT = "deny task-budget"


def test_only_what_goes_ahead_is_spent(desk):
    task = desk.task(actions=2)
    question = desk.call(task, "deploy")
    assert desk.door().check(Proposal(tool="free", task=task)).verdict == "allow"
    assert desk.spent(task)["actions"] == 0
    desk.approve(question)
    assert [desk.says(task, "deploy"), desk.says(task), desk.says(task, "deploy")] == [
        "allow",
        "allow",
        SPENT,
    ]
    assert "spent 2 of its 2 actions" in desk.call(task).matches[0].reason


def test_commands_are_not_tool_calls(desk):
    task = desk.task(tool_calls=0)
    assert desk.says(task) == SPENT
    assert desk.door().propose(Proposal(command="ls", task=task)).verdict == "allow"


@pytest.mark.parametrize(
    "claim, count", [(Claim("data.read"), 10), (Claim("file.modify", "a"), 8), (Claim("database.destroy"), 5)]
)
def test_costly_cleanup_spends_more(desk, claim, count):
    desk.project.policy('extends = "none"\n[[rule]]\nid = "all"\nverdict = "allow"\neffect = "*"')
    task = desk.task(actions=10)
    assert [desk.says(task, claims=[claim]) for _ in range(count + 1)] == ["allow"] * count + [SPENT]


def test_a_sub_task_spends_from_all_its_ancestors(desk):
    root = desk.task(actions=3)
    first, second = desk.task(parent=root, actions=1), desk.task(parent=desk.task(parent=root))
    assert [desk.says(task) for task in (first, first, second, second)] == ["allow", SPENT, "allow", "allow"]
    assert desk.says(second) == desk.says(root) == desk.says(desk.task(parent=root, actions=3)) == SPENT


def test_a_retry_repeats_a_call_that_has_not_succeeded(desk):
    task = desk.task(retries=2)
    for _ in range(3):
        desk.finish(desk.call(task, n=1))
    desk.finish(desk.call(task, n=1), ok=False)
    assert desk.spent(task)["retries"] == 0
    assert desk.says(task, n=1) == desk.says(task, n=1) == "allow"
    assert desk.says(task, n=1) == desk.says(desk.task(parent=task), n=1) == SPENT
    assert desk.says(task, n=2) == "allow"


def test_time_passes_only_while_an_action_is_under_way(desk, later):
    root = desk.task(seconds=100)
    task = desk.task(parent=root)
    later(1000)
    first, second = desk.call(task, n=1), desk.call(root, n=2)
    later(30)
    desk.finish(first)
    later(30)
    desk.finish(second)
    later(1000)
    third = desk.call(task)
    assert desk.spent(root)["seconds"] == pytest.approx(60, abs=10)
    later(41)
    desk.finish(third)
    assert desk.says(task) == SPENT


def test_outside_requests_and_bytes_of_calls(desk):
    task = desk.task(requests=3, bytes=10, tools=["free"], hosts=["*.test"], paths=["."])
    hosts = [Claim("net.connect", host=name) for name in ("a.test", "b.test", "a.test")]
    assert [desk.says(task, claims=hosts) for _ in range(2)] == ["allow", SPENT]
    assert [desk.says(task, "send", claims=["data.send"]) for _ in range(2)] == ["allow", SPENT]
    write = [Claim("file.create", "a")]
    assert [desk.says(task, claims=write, text=text) for text in ("é" * 4, "abc", "ab")] == [
        "allow",
        SPENT,
        "allow",
    ]
    assert desk.says(task, text="x" * 100) == "allow"


def test_of_two_stages_that_each_fit_only_one_lands(desk):
    task = desk.task(bytes=100)
    policy, action = policy_for(desk.home, desk.place), new_action(desk.place, "bot", script=":", task=task)
    first, second = (standing.landing(desk.home, policy, id, action, (), 60) for id in "ab")
    desk.home.store.write(first)
    with pytest.raises(StageError, match="60 of its 100 bytes"):
        desk.home.store.write(second)
    assert desk.spent(task)["bytes"] == 60


def test_a_call_that_the_hosts_own_user_allows_is_spent(desk):
    task = desk.task(actions=1)
    assert propose(desk.home, desk.place, "bot", tool="deploy", task=task, call="1").verdict == "ask"
    conclude(desk.home, "bot", "1", ok=True)
    assert desk.says(task) == SPENT


def test_a_serial_task_has_one_open_decision(desk):
    task = desk.task(serial=True)
    below = desk.task("helper", parent=task)
    question = desk.call(task, "deploy")
    assert desk.says(task) == desk.says(below, "deploy", agent="helper") == "deny task-serial"
    assert desk.call(task, "deploy").id == question.id
    desk.approve(question)
    assert "same call again" in desk.call(task).matches[0].reason
    going = desk.call(task, "deploy")
    assert desk.says(task, "deploy") == desk.says(task) == "deny task-serial"
    desk.finish(going)
    review.reject(desk.home, desk.call(task, "deploy").id)
    desk.door().withdraw(desk.call(task, "deploy").id)
    assert desk.says(below, agent="helper") == "allow"


def test_a_lapsed_decision_is_no_longer_open(desk, later):
    task = desk.task(serial=True, expires_in=3 * 86_400)
    desk.call(task, "deploy")
    later(86_401)
    assert desk.says(task) == "allow"


@pytest.mark.parametrize("verdict", ["allow", "ask"])
def test_a_question_that_the_policy_has_outdated_gives_way_to_the_same_call(desk, verdict):
    task = desk.task(serial=True)
    question = desk.call(task, "deploy")
    desk.project.policy(f'[[rule]]\nid = "new"\nverdict = "{verdict}"\ntool = "deploy"')
    assert desk.call(task, "deploy").verdict == verdict
    assert desk.door().status(question.id).state == "expired"
