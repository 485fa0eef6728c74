"""A task's budgets, a profile's clamp and a quarantine, as they bear on a run."""

import pytest

from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place

CLAMP = '[[profile]]\nid = "clamp"\nagent = "local"\nstaged = true\n'
OUTSIDE = '[[rule]]\nid = "out"\nverdict = "allow"\ncommand = "%s"\noutside = true\n'


def task(folder, *flags):
    return "--task", folder.interlock("task", "create", "--agent", "local", "--path", ".", *flags).out.strip()


@pytest.mark.parametrize("policy", ["", OUTSIDE % "sleep"], ids=["staged", "outside"])
def test_a_command_ends_with_its_tasks_time(folder, policy):
    folder.policy(policy)
    flags = task(folder, "--time", "2s")
    done = folder.run("sleep 60", *flags)
    assert (done.status, done.isolation) == (143, "none" if policy else "staged")
    assert "no time left" in done.err
    assert folder.run("true", *flags).status == 77


def test_bytes_past_the_budget_are_held(folder):
    flags = task(folder, "--bytes", "1500")
    folder.lands("head -c 1000 /dev/zero > one", *flags)
    assert folder.run("head -c 1000 /dev/zero > two", *flags).outcome == "held"
    assert not (folder / "two").exists()


@pytest.mark.parametrize("name", ["", "f00d"])
def test_an_unknown_task_is_denied(folder, name):
    assert folder.run("touch x", "--task", name).rules == ["task-unknown"]


def test_a_clamp_stops_whatever_leaves_the_stage(folder):
    folder.policy(CLAMP + OUTSIDE % "touch out")
    folder.lands("echo x > staged")
    for words in (("touch x", "--unconfined"), ("> /tmp/x/y", "--unconfined"), ("touch out",)):
        done = folder.run(*words)
        assert (done.status, done.rules) == (77, ["profile:clamp"])


def test_a_revocation_holds_a_stage_that_is_about_to_land(folder):
    place = Place.of(str(folder.path), folder.env)
    agents.add(Home.of(place), place, "bot", "agent")
    folder.env["INTERLOCK_AGENT"] = "bot"
    with folder.during("touch x") as result:
        folder.interlock("agent", "revoke", "bot")
    assert result.outcome == "held"
    assert not (folder / "x").exists()
