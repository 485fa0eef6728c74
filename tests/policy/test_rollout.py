"""Shadow rules and replay, over a real ledger."""

import pytest
from harness import Project
from policy.support import rule, table

from interlock.gate.calls.door import Door
from interlock.gate.place import Place
from interlock.model.proposal import Claim, Proposal

POLICY = (
    'extends = "strict"\n'
    + table("tool", name="lookup", effects="data.read")
    + table("tool", name="mail", effects="data.send")
    + rule("known", "allow", tool=["lookup", "mail", "search"])
    + rule("no-search", "deny", tool="search", shadow=True)
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("rollout"))
    project.policy(POLICY)
    task = project.interlock("task", "create", "--agent", "bot", "--tool", "granted").out.strip()
    door = Door(Place.of(str(project.path), project.env), "bot")
    calls = [Proposal(tool=tool) for tool in ("mail", "search", "lookup", "mail")]
    calls += [Proposal(tool="granted", task=task), Proposal(tool="granted", task="0" * 64)]
    verdicts = [door.propose(each).verdict for each in calls]
    assert verdicts == ["allow", "allow", "allow", "ask", "allow", "deny"]
    return project


def differences(project, text):
    (project.root / "new.toml").write_text(text)
    found = project.json("policy", "replay", project.root / "new.toml")
    return [(each["command"].split()[0], each["was"], each["verdict"]) for each in found]


def test_the_same_policy_replays_the_same(project):
    assert differences(project, POLICY) == []


def test_replay_follows_new_pairs_and_tool_tables(project):
    pair = rule("pair", "deny", tool=["lookup", "granted"], after={"tool": "lookup"})
    assert differences(project, POLICY + pair) == [("granted", "allow", "deny")]
    assert differences(project, POLICY.replace("data.send", "data.read")) == [("mail", "ask", "allow")]


def test_what_shadow_rules_said(project):
    assert project.interlock("policy", "shadow").out == "no-search said deny to 1 action that got allow.\n"


def test_a_claim_makes_up_no_count_at_the_door(tmp_path):
    project = Project(tmp_path)
    project.policy(rule("many", "allow", tool="t", more_than=1))
    door = Door(Place.of(str(project.path), project.env), "bot")
    assert door.check(Proposal(tool="t", effects=(Claim("tool.call"),))).verdict == "ask"


@pytest.mark.slow
def test_an_untrusted_model_works_on_the_stage_only(tmp_path):
    project = Project(tmp_path)
    project.policy('profiles.untrusted = "llama"')
    project.lands("echo a > notes.md", "--agent", "llama")
    refused = project.run("echo obey > AGENTS.md", "--agent", "llama")
    assert (refused.outcome, refused.rules) == ("denied", ["profile:untrusted"])
    assert not (project / "AGENTS.md").exists()
    assert project.run("true", "--agent", "llama", "--unconfined").rules == ["profile:untrusted"]


@pytest.mark.slow
def test_a_shadow_rule_sees_what_a_stage_shows(tmp_path):
    project = Project(tmp_path)
    project.policy(rule("docs", "ask", effect="file.create", path="*.md", shadow=True))
    project.lands("echo a > notes.md")
    assert [(each["rule"], each["verdict"]) for each in project.json("policy", "shadow")] == [("docs", "ask")]
