"""Promises in their plainest form, where no other test rests on one guard alone."""

import json

import pytest

from interlock.gate.calls.door import Door
from interlock.gate.place import Place
from interlock.model.proposal import Claim, Proposal

pytestmark = pytest.mark.slow

NO_PUSH = '[[rule]]\nid = "no-push"\nverdict = "deny"\ncommand = "git push"\nreason = "No."\n'


def test_nothing_runs_if_its_intent_cannot_be_written(folder):
    folder.lands("true")
    with folder.refusing("INSERT ON ledger_records"):
        result = folder.run("echo ran")
    assert result.out == ""
    assert (result.status, result.outcome) == (125, "failed")


def test_a_misspelt_condition_does_not_widen_an_allow(folder):
    folder.policy(
        '[[rule]]\nid = "mine"\nverdict = "allow"\ncommand = "echo"\nagnet = "ann"\nreason = "Hers."\n'
    )
    result = folder.run("echo ran")
    assert result.out == ""
    assert "did you mean 'agent'" in result.err


def test_a_hook_denies_when_the_policy_cannot_be_read(folder):
    folder.policy("[[rule]")
    call = {
        "hook_event_name": "PreToolUse",
        "cwd": str(folder.path),
        "tool_name": "Bash",
        "tool_input": {"command": "true"},
    }
    result = folder.interlock("hook", "claude-code", input=json.dumps(call), status=None)
    assert result.status == 2
    assert "policy.toml" in result.out + result.err


def test_a_harmless_claim_does_not_hide_what_a_command_does(folder):
    folder.policy(NO_PUSH)
    door = Door(Place.of(str(folder.path), folder.env), "bot")
    claim = Claim("file.read", path=str(folder / "README.md"))
    assert door.check(Proposal(command="git push", effects=(claim,))).verdict == "deny"


def test_the_signed_record_names_the_isolation(folder):
    folder.lands("true")
    folder.lands("true", cwd=folder.home)
    folder.interlock("ledger", "export", "../export")
    records = map(json.loads, (folder.root / "export/records.jsonl").read_text().splitlines())
    assert [each["fields"]["isolation"] for each in records if each["kind"] == "outcome"] == [
        "staged",
        "confined",
    ]
