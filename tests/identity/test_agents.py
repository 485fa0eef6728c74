import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from interlock.gate import actions
from interlock.gate.admit import HALTED, set_halted
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.identity import agents, quarantine
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.gate.tasks import budgets
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.model.errors import InterlockError
from interlock.model.proposal import Proposal

POLICY = """
[agents]
quarantine_after = 3
within_seconds = 60

[[rule]]
id = "searches"
verdict = "allow"
tool = "search"

[[rule]]
id = "no-wiping"
verdict = "deny"
tool = "wipe"
"""
SEARCH, WIPE, REFUND = (Proposal(tool=name) for name in ("search", "wipe", "refund"))


@pytest.fixture
def place(folder):
    folder.policy(POLICY)
    return Place.of(str(folder.path), folder.env)


@pytest.fixture
def home(place):
    return Home.of(place)


@pytest.fixture
def bot(home, place):
    agents.add(home, place, "bot")
    return Door(place, "bot")


def later(monkeypatch, seconds):
    for module in (agents, quarantine):
        monkeypatch.setattr(module, "now_ms", lambda: actions.now_ms() + seconds * 1000)


def misbehave(door, times=3):
    return [door.propose(WIPE).rules for _ in range(times)]


def test_the_commands_apply_at_once_in_another_process(folder, home):
    printed = folder.interlock("agent", "add", "ann", "--role", "approver").out
    assert re.fullmatch(r"ilk_[0-9a-f]{64}\n", printed)
    first = printed.strip()
    assert agents.authenticate(home, first) == agents.Principal("ann", "approver")
    second = folder.interlock("agent", "rotate", "ann").out.strip()
    assert (agents.authenticate(home, first), agents.authenticate(home, second).name) == (None, "ann")
    folder.interlock("agent", "revoke", "ann")
    assert agents.authenticate(home, second) is None
    [listed] = folder.json("agent", "list")
    assert (listed["name"], listed["role"], listed["state"]) == ("ann", "approver", "revoked")


def test_a_token_is_nowhere_in_the_home(folder, home, place):
    token = agents.add(home, place, "bot")
    Door(place, "bot").propose(Proposal(tool="search", args={"q": f"what is {token}?"}))
    assert not [
        path for path in folder.state.rglob("*") if path.is_file() and token[4:].encode() in path.read_bytes()
    ]
    assert token not in json.dumps([record.details for record in home.ledger.newest()])


@pytest.mark.parametrize("token", ["", "ilk_", "ilk_" + "0" * 64, "\udcff"])
def test_a_wrong_token_is_nobody(bot, home, token):
    assert agents.authenticate(home, token) is None


def test_a_grace_period_ends_and_is_never_lengthened(home, place, monkeypatch):
    first = agents.add(home, place, "bot")
    second = agents.rotate(home, place, "bot", 100)
    third = agents.rotate(home, place, "bot", 1000)

    def working():
        return [agents.authenticate(home, token) is not None for token in (first, second, third)]

    assert working() == [True, True, True]
    later(monkeypatch, 101)
    assert working() == [False, True, True]
    agents.rotate(home, place, "bot")
    assert working() == [False, False, False]


@pytest.mark.parametrize(
    "name",
    [
        *("operator:dev", "Operator", "0perator", "", " bot", "bot\n", "b\u043et", "-x", "a" * 101, "\udcff"),
        *("mail-bot", "Mail-Bot", "mail_bot", "mail-b0t", "maiI-bot", "mai1-bot", "rnail-bot"),
    ],
)
def test_a_name_cannot_pose_as_another(home, place, name):
    agents.add(home, place, "mail-bot")
    with pytest.raises(InterlockError):
        agents.add(home, place, name)
    assert [each.name for each in agents.registered(home)] == ["mail-bot"]
    assert len(list(home.ledger.newest())) == 1


@pytest.mark.parametrize("name", ["operator:dev", "Operator:dev"])
def test_an_embedded_agent_cannot_pose_as_the_operator(place, name):
    assert Door(place, name).propose(SEARCH).rules == ["reserved-name"]


@pytest.mark.parametrize("change", [agents.rotate, agents.revoke, agents.release])
def test_an_unknown_name_is_an_error(home, place, change):
    with pytest.raises(agents.UnknownAgentError):
        change(home, place, "nobody")


def test_repeated_denials_quarantine_until_release(folder, home, place, bot):
    other_process = folder.start("check", "--agent", "bot", "--batch")

    def checked():
        print(json.dumps({"command": "true"}), file=other_process.stdin, flush=True)
        return json.loads(other_process.stdout.readline())["verdict"]

    try:
        assert checked() == "allow"
        assert misbehave(bot) == [["no-wiping"], ["no-wiping"], ["no-wiping", "quarantined"]]
        assert checked() == "deny"
    finally:
        other_process.communicate()
    assert next(home.ledger.newest()).fields["rules"] == ["no-wiping", "quarantined"]
    assert bot.check(SEARCH).rules == bot.propose(SEARCH).rules == ["quarantined"]
    assert Door(place, "other").propose(SEARCH).verdict == "allow"
    folder.interlock("agent", "release", "bot")
    assert misbehave(bot, 2) == [["no-wiping"]] * 2
    assert bot.propose(SEARCH).verdict == "allow"


def test_concurrent_denials_quarantine_exactly_once(bot):
    with ThreadPoolExecutor(20) as pool:
        rules = sorted(answer.rules for answer in pool.map(bot.propose, [WIPE] * 20))
    assert rules == [["no-wiping"]] * 2 + [["no-wiping", "quarantined"]] + [["quarantined"]] * 17


def test_old_denials_checks_and_the_halt_do_not_count(home, place, bot, monkeypatch):
    misbehave(bot, 2)
    later(monkeypatch, 61)
    set_halted(home, place, halted=True)
    assert misbehave(bot) == [["halted"]] * 3
    set_halted(home, place, halted=False)
    assert [bot.check(WIPE).verdict for _ in range(3)] == ["deny"] * 3
    misbehave(bot, 2)
    assert bot.propose(SEARCH).verdict == "allow"


def test_an_unregistered_name_is_never_quarantined(place):
    assert misbehave(Door(place, "local"), 5) == [["no-wiping"]] * 5


def test_a_revoked_name_keeps_no_approval(home, place, bot):
    review.approve(home, place, bot.propose(REFUND).id)
    asked = bot.propose(Proposal(tool="other"))
    agents.revoke(home, place, "bot")
    assert bot.propose(SEARCH).rules == bot.check(SEARCH).rules == ["revoked"]
    assert (review.pending(home), bot.status(asked.id).state) == ([], "withdrawn")
    with pytest.raises(InterlockError, match="revoked"):
        agents.release(home, place, "bot")
    agents.add(home, place, "bot")
    assert (bot.propose(SEARCH).verdict, bot.propose(REFUND).verdict) == ("allow", "ask")


def test_a_quarantined_agents_question_waits_for_its_release(home, place, bot):
    asked = bot.propose(REFUND)
    misbehave(bot)
    with pytest.raises(InterlockError, match="quarantined"):
        review.approve(home, place, asked.id)
    agents.release(home, place, "bot")
    review.approve(home, place, asked.id)
    assert bot.propose(REFUND).verdict == "allow"


def test_a_revoked_agents_work_does_not_land(project):
    place = Place.of(str(project.path), project.env)
    home = Home.of(place)
    agents.add(home, place, "local")
    with project.during("echo new > made.txt") as running:
        agents.revoke(home, place, "local")
    assert (running.outcome, running.rules) == ("held", ["revoked"])
    with pytest.raises(InterlockError, match="revoked"):
        review.approve(home, place, running.id)
    assert not (project / "made.txt").exists()
    agents.add(home, place, "local")
    review.approve(home, place, running.id, by="ann")
    assert (project / "made.txt").exists()
    assert next(home.ledger.newest("approval")).fields["by"] == "ann"


def test_an_answer_names_who_gave_it_and_it_is_never_the_proposer(home, place, bot):
    asked = bot.propose(REFUND)
    for name in ("bot", "Bot"):
        with pytest.raises(review.NotPermittedError):
            review.approve(home, place, asked.id, by=name)
        with pytest.raises(review.NotPermittedError):
            review.reject(home, asked.id, by=name)
    review.approve(home, place, asked.id, by="ann")
    review.reject(home, asked.id, by="ben")
    assert [record.fields["by"] for record in home.ledger.of_action(asked.id)[1:]] == ["ann", "ben"]


def test_the_same_call_from_an_approver_is_a_question_of_its_own(home, place, bot):
    ann = Door(place, "ann")
    asked, repeated = bot.propose(REFUND), ann.propose(REFUND)
    review.approve(home, place, asked.id, by="ann")
    assert (ann.propose(REFUND).verdict, ann.status(repeated.id).state) == ("ask", "asked")


def test_a_shared_question_about_a_host_is_not_for_those_who_asked_it(project):
    place = Place.of(str(project.path), project.env)
    home = Home.of(place)
    # The proxy asks before it looks the name up, so nothing leaves the sandbox.
    (project / "fetch.sh").write_text('curl -s "http://$(echo shop).invalid/"\n')
    for name in ("bot", "ann"):
        project.run(". ./fetch.sh", "--agent", name)
    [question] = review.pending(home)
    assert question.agent == "bot"
    with pytest.raises(review.NotPermittedError):
        review.approve(home, place, question.id, by="ann")
    review.approve(home, place, question.id, by="ben")


def test_a_quarantined_approver_cannot_answer(home, place, bot):
    agents.add(home, place, "root", "admin")
    misbehave(Door(place, "root"))
    with pytest.raises(review.NotPermittedError, match="quarantined"):
        review.approve(home, place, bot.propose(REFUND).id, by="root")


def test_a_spent_budget_does_not_count(home, place, bot):
    policy, action = policy_for(home, place), Action(agent="bot", workspace="/", cwd="/")
    counted = [
        quarantine.count_denial(home, policy, action, Decision("deny", (replace(HALTED, rule=rule),), ""))
        is not None
        for rule in (budgets.RULE, "no-wiping")
    ]
    assert counted == [False, True]
