"""Evidence from each way to the gate, through the real commands."""

import json
import re

import pytest
from autonomy_lab import ASKED, HELD, POLICY, SETTINGS, Lab
from dispatch_lab import Laptop
from fleet_lab import Fleet, until
from network_lab import Lab as Network
from remote_lab import pin

from interlock.ledger import verify_receipt

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(folder):
    return Lab(folder)


def ask_rule(matcher):
    return f'{SETTINGS}[[rule]]\nid = "it"\nverdict = "ask"\n{matcher}\n'


@pytest.mark.parametrize(("script", "rule"), [(ASKED, "tee"), (HELD, "reports")])
def test_five_commands_or_holds_earn_it_and_an_undo_ends_it(lab, script, rule):
    ids = [lab.approved_run(script) for _ in range(5)]
    lab.undo(lab.run("touch unrelated").id)
    assessment = lab.assess(rule)
    assert (assessment.level, len(assessment.unknowns)) == ("known-interface", 1), assessment.missing
    assert [each.action for each in assessment.evidence] == ids
    lab.undo(ids[-1])
    assert (lab.assess(rule).level, lab.assess(rule).approvals) == ("provisional", 0)


def test_a_command_that_fails_is_no_evidence(lab):
    lab.approved_run(f"{ASKED}; exit 3")
    assert lab.assess("tee").level == "blocked"


def test_another_rule_that_asked_is_a_channel_and_its_rejection_counts(lab):
    script = "mkdir -p reports; echo ok | tee -a reports/daily.txt"
    lab.approve(lab.approved_run(script))
    for rule, other in (("tee", "reports"), ("reports", "tee")):
        assessment = lab.assess(rule)
        assert (assessment.approvals, assessment.channels[0].name) == (1, f"rule:{other}")
    lab.project.interlock("reject", lab.approved_run(script))
    assert lab.assess("tee").approvals == lab.assess("reports").approvals == 0


def test_approving_a_part_of_a_hold_is_a_setback(lab):
    lab.approved_run(HELD)
    lab.approve(lab.run(f"{HELD}; touch reports/stray.txt").id, "reports/stray.txt")
    assessment = lab.assess("reports")
    assert (assessment.level, assessment.approvals) == ("provisional", 0)
    assert "only a part" in assessment.missing[0]


def test_an_erased_undo_is_still_a_setback(lab):
    lab.undo(lab.approved_run(HELD))
    undo = next(lab.home.ledger.newest("decision")).action
    lab.project.interlock("ledger", "erase", undo, "--discard-copies")
    assert lab.assess("reports").approvals == 0


def test_a_host_counts_with_the_command_that_reached_it(folder):
    lab = Lab(folder, ask_rule('host = "127.0.0.1"'))
    with Network() as network:
        (folder / "fetch.sh").write_text(f"curl -fs --noproxy '' http://127.0.0.1:{network.web().port}/")
        script = 'curl -fs --noproxy "" "$(grep -o "http.*" fetch.sh)"'
        for _ in range(5):
            assert lab.run(script).status != 0
            lab.approve(folder.wait_for_pending())
            assert lab.run(script).status == 0
        assessment = lab.assess("it")
        assert (assessment.level, assessment.agreed) == ("partial", 2)
        assert "cannot be undone (net.connect)" in assessment.missing[0]
        assert "sent to other hosts" in assessment.unknowns[0]
        lab.run(script)
        lab.approve(folder.wait_for_pending())
        folder.lands(script, "--agent", "other")
    assert lab.assess("it").approvals == 5


def test_under_a_hook_only_a_yes_to_interlock_counts(folder):
    lab = Lab(folder, ask_rule('command = "tee"\npromotable = true'), "claude-code")

    def hook(event, call):
        request = {"hook_event_name": event, "session_id": "s", "tool_use_id": call, "cwd": str(folder.path)}
        request |= {"tool_name": "Bash", "tool_input": {"command": ASKED}, "permission_mode": "default"}
        return folder.interlock("hook", "claude-code", input=json.dumps(request)).out

    hook("PreToolUse", "by the host"), hook("PostToolUse", "by the host")
    assert "host's own prompt" in lab.assess("it").missing[0]
    for number in range(5):
        lab.approve(re.search(r"interlock approve (\w+)", hook("PreToolUse", f"a{number}"))[1])
        hook("PreToolUse", f"b{number}"), hook("PostToolUse", f"b{number}")
    assessment = lab.assess("it")
    assert (assessment.level, assessment.approvals) == ("known-interface", 5)
    assert "not observed" in assessment.unknowns[0]
    assert "host" in [each.name for each in assessment.channels]


def test_a_pathway_counts_until_its_product_is_missing(folder):
    lab = Lab(folder, ask_rule('tool = "desk/note"'))
    pin(folder)

    def approved(text):
        words = "skill", "run", "desk/note", "--agent", "bot", "--set", "NAME=a", "--set", f"TEXT={text}"
        folder.interlock(*words, status=75)
        lab.approve(folder.wait_for_pending())
        if folder.interlock(*words, status=None).status == 75:  # the rule asks about its stage too
            lab.approve(folder.wait_for_pending())

    for _ in range(5):
        approved("hello")
    assert (lab.assess("it").level, lab.assess("it").approvals) == ("known-interface", 5)
    (folder / "out/a.txt").unlink()
    approved("skip")
    assert "the failed check" in lab.assess("it").missing[0]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("assessments")) as fleet:
        fleet.gateway.project.policy(POLICY)
        fleet.add("web")
        yield fleet


def earn_through(fleet, agent, script, *flags):
    lab, laptop = Lab(fleet.gateway.project, agent=agent), Laptop(fleet, agent)

    def run():
        return laptop.run(script, *laptop.flags, *flags)

    for _ in range(5):
        first = run()
        assert first.status == 75, first
        lab.approve(fleet.gateway.project.wait_for_pending())
        if not (flags and first.outcome == "held"):
            assert run().outcome == "committed"
    return lab, run


@pytest.mark.parametrize(("script", "rule"), [(ASKED, "tee"), (HELD, "reports")])
def test_what_a_client_reports_is_not_observed(fleet, script, rule):
    lab, _ = earn_through(fleet, f"client-{rule}", script)
    assessment = lab.assess(rule)
    assert (assessment.level, assessment.approvals, assessment.agreed) == ("partial", 5, 2), (
        assessment.missing
    )
    assert "were not observed" in assessment.missing[0]
    assert "client" in [each.name for each in assessment.channels]


@pytest.mark.parametrize(("script", "rule"), [(ASKED, "tee"), (HELD, "reports")])
def test_orders_become_complete_once_the_node_has_cosigned(fleet, script, rule):
    lab, run = earn_through(fleet, f"order-{rule}", script, "--on", "web")
    until(lambda: lab.assess(rule).level == "complete", 20, lambda: lab.assess(rule).missing)
    assessment = lab.assess(rule)
    assert (assessment.authorizing, assessment.unknowns, assessment.missing) == (True, (), ())
    assert [each.witness for each in assessment.cosignatures] == ["web"]
    assert "node:web" in [each.name for each in assessment.channels]
    assert verify_receipt(assessment.evidence[-1].receipts[-1], lab.home.ledger.vkey()).kind == "outcome"
    if rule == "tee":
        fleet["web"].project.interlock("undo")
    else:
        run()
        lab.project.interlock("reject", lab.project.wait_for_pending())
    until(lambda: lab.assess(rule).level == "provisional", 20)
