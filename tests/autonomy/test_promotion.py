"""What a certificate answers for, and what ends it."""

import json
import sys

import network_lab
import pytest
from autonomy_lab import ASKED, HELD, POLICY, SETTINGS, Lab
from dispatch_lab import Laptop
from fleet_lab import Fleet
from keeping_lab import back_up, restore

from interlock.autonomy import automatic, certificate_store, grants, promotion, revocation
from interlock.autonomy.assess import assess
from interlock.gate.admit import Admission
from interlock.gate.approvals import review
from interlock.gate.approvals.lifting import lift
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for, trust
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.model.proposal import Claim, Conclusion, Proposal

STAGING = Proposal(tool="deploy", args={"to": "staging"})
AUTOMATIC = POLICY.replace(SETTINGS, f"{SETTINGS}automatic = true\n")
DEPLOY = f'{SETTINGS}[[rule]]\nid = "deploy"\ntool = "deploy"\npromotable = true\n'
OTHER = '[[rule]]\nid = "other"\ntool = "deploy"\n'


def promote(lab, rule="deploy", **options):
    return promotion.promote(lab.home, lab.place, lab.agent, rule, **options)


def verdict(lab):
    return lab.door().check(STAGING).verdict


def ends(lab):
    return [each.ended for each in grants.listing(lab.home)]


@pytest.fixture
def lab(folder):
    """`bot` has a certificate for deploying to staging."""
    lab = Lab(folder)
    lab.earned = lab.earn()
    lab.id = promote(lab).id
    assert verdict(lab) == "allow"
    return lab


def test_only_an_authorizing_assessment_is_promoted(folder):
    lab = Lab(folder)
    for level, rounds in (("blocked", 1), ("provisional", 2), ("partial", 2)):
        with pytest.raises(InterlockError, match=f"the level is {level}"):
            promote(lab)
        assert verdict(lab) == "ask"
        lab.earn(rounds)
    with pytest.raises(InterlockError, match="changed since it was shown"):
        promote(lab, shown="0" * 64)
    with pytest.raises(InterlockError, match="cannot promote itself"):
        promote(lab, by="Bot")
    assert promote(lab).certificate.level == "known-interface"


def test_it_holds_for_its_agent_and_scope_only_and_is_cited(lab):
    answer = lab.propose()
    assert (answer.verdict, answer.rules) == ("allow", ["deploy"])
    assert lab.id[:12] in answer.matches[0].reason
    assert lab.home.ledger.of_action(answer.id)[0].fields["certificates"] == {"deploy": lab.id}
    assert lab.propose(to="production").verdict == "ask"
    assert lab.propose("other").verdict == "ask"
    assert lab.propose("gateway:bot").verdict == "ask"
    more = Proposal(tool="deploy", args=STAGING.args, effects=[Claim(kind="data.send")])
    assert lab.door().check(more).verdict == "ask"


def test_any_other_rule_still_asks_or_denies(lab):
    lab.project.policy(POLICY + OTHER + 'verdict = "ask"\n')
    asked = lab.propose()
    assert (asked.verdict, asked.rules) == ("ask", ["other"])
    lab.approve(asked.id)
    assert lab.propose().verdict == "allow"
    lab.project.policy(POLICY + OTHER + 'verdict = "deny"\n')
    assert lab.propose().verdict == "deny"


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ('verdict = "ask"\nlocked = true', "is locked"),
        ('verdict = "ask"\npasskey = true', "passkey"),
        ('verdict = "ask"\nsignature = true', "signature"),
        ('verdict = "ask"\napprovers = ["ann", "bob"]\nquorum = 2', "quorum"),
        ('verdict = "ask"\npromotable = false', "promotable = false"),
        ('verdict = "deny"', "does not ask"),
    ],
)
def test_rules_that_nothing_lifts(folder, monkeypatch, line, why):
    lab = Lab(folder, f'{SETTINGS}[[rule]]\nid = "deploy"\ntool = "deploy"\n{line}\n')
    with pytest.raises(InterlockError, match=why):
        promote(lab)
    # The gate does not rely on its source of grants for that.
    certificate_store.tables(lab.home)
    monkeypatch.setattr(grants, "answering", lambda *_: "f" * 64)
    assert verdict(lab) != "allow"


def test_the_gates_own_questions_are_never_lifted(lab, monkeypatch):
    monkeypatch.setattr(grants, "answering", lambda *_: "f" * 64)
    assert lab.propose(tool="unheard_of").rules == ["unmatched"]
    assert lab.propose(tool="unheard_of").verdict == "ask"
    policy, action = (
        policy_for(lab.home, lab.place),
        Action(agent="bot", workspace="/", cwd="/", tool="deploy"),
    )
    effects = [Effect("tool.call", tool="deploy", traits=frozenset({"guard"}))]
    assert lift(lab.home, policy, action, effects, policy.decide(action, effects)).verdict == "ask"


def test_a_claim_cannot_swap_a_rule_for_the_certified_one(lab, monkeypatch):
    lab.project.policy(
        POLICY
        + '[[rule]]\nid = "bulk"\nverdict = "ask"\ntool = "sync"\n'
        + '[[rule]]\nid = "many"\nverdict = "ask"\neffect = ["tool.call", "data.read"]\nmore_than = 1\n'
        + 'overrides = ["bulk"]\n'
    )
    monkeypatch.setattr(grants, "answering", lambda *given: "f" * 64 if given[-1].rule == "many" else None)
    decision = lab.door().check(Proposal(tool="sync", effects=[Claim(kind="data.read")]))
    assert (decision.verdict, decision.rules) == ("ask", ["bulk"])


def test_a_failed_check_revokes_it_and_a_mere_failure_does_not(lab):
    lab.door().conclude(lab.propose().id, Conclusion(ok=False))
    assert verdict(lab) == "allow"
    lab.door().conclude(id := lab.propose().id, Conclusion(ok=True, check=False))
    assert verdict(lab) == "ask"
    (record,) = lab.home.ledger.newest("demotion")
    assert (record.action, record.fields["why"]) == (lab.id, f"{id[:12]} failed its check")
    with pytest.raises(InterlockError, match="has not earned"):
        promote(lab)


def test_only_a_rejection_in_scope_revokes_it(lab):
    lab.rejected(to="production")
    lab.rejected("other")
    assert verdict(lab) == "allow"
    lab.project.policy(POLICY + OTHER + 'verdict = "ask"\n')
    review.reject(lab.home, id := lab.propose().id)
    lab.project.policy(POLICY)
    assert (verdict(lab), ends(lab)) == ("ask", [f"{id[:12]} was rejected"])


def test_a_revocation_just_before_the_record_is_seen_in_its_transaction(lab, monkeypatch):
    running, attempt = [lab.propose().id], Admission._attempt

    def overtaken(self):
        decided = attempt(self)
        while running:
            lab.door().conclude(running.pop(), Conclusion(ok=True, check=False))
        return decided

    monkeypatch.setattr(Admission, "_attempt", overtaken)
    assert lab.propose().verdict == "ask"


@pytest.mark.parametrize("changed", [POLICY.replace('tool = "deploy"', 'tool = "deploy*"'), SETTINGS])
def test_a_change_to_the_rule_revokes_it_for_good(lab, changed):
    lab.project.policy(POLICY.replace('id = "deploy"', 'id = "deploy"\nreason = "In other words."'))
    assert verdict(lab) == "allow"
    lab.project.policy(changed)
    lab.propose("other", tool="unrelated")
    lab.project.policy(POLICY)
    assert (verdict(lab), ends(lab)) == ("ask", ["its rule has changed"])


def test_another_projects_policy_does_not_revoke_it(folder):
    lab = Lab(folder, SETTINGS + '[[rule]]\nid = "calls"\nverdict = "allow"\ntool = "deploy"\n')
    (folder / "interlock.toml").write_text(DEPLOY.removeprefix(SETTINGS) + 'verdict = "ask"\n')
    trust(lab.home, lab.place)
    lab.earn()
    promote(lab)
    (elsewhere := folder.root / "elsewhere").mkdir()
    policy_for(lab.home, Place.of(str(elsewhere), folder.env))
    assert ends(lab) == [None]


def test_revoking_replacing_and_rotating(lab):
    second = promote(lab).id
    assert ends(lab).count(None) == 1
    assert promotion.revoke(lab.home, second[:8].upper()).ended.endswith("has revoked it")
    assert verdict(lab) == "ask"
    promote(lab)
    lab.home.ledger.rotate("operator:test")
    assert verdict(lab) == "ask"


def test_whoever_gets_a_revoked_agents_name_gets_no_certificate(lab):
    agents.add(lab.home, lab.place, "bot", "agent")
    agents.revoke(lab.home, lab.place, "bot")
    agents.add(lab.home, lab.place, "bot", "agent")
    assert (verdict(lab), ends(lab)) == ("ask", ["its agent was revoked"])


@pytest.mark.parametrize(
    ("script", "name"),
    [
        ("sh job.sh", "job.sh"),
        ("./job.sh", "job.sh"),
        ("cd sub && ./job.sh", "sub/job.sh"),
        (". ./job.sh", "job.sh"),
        ("cat job.sh | sh", "job.sh"),
        ("sh < job.sh", "job.sh"),
        ("python3 -u job.py", "job.py"),
        ("python3 -m job", "job.py"),
        ("uv run job.py", "job.py"),
        ("node job", "job"),
        ("make deploy", "Makefile"),
        ("make -C sub deploy", "sub/Makefile"),
        ("cd sub; make deploy", "sub/Makefile"),
        ("npm run deploy", "package.json"),
        ("psql -f job.sql", "job.sql"),
        ("kubectl apply --filename=job.yaml", "job.yaml"),
    ],
)
def test_a_changed_script_is_asked_about_again(folder, script, name):
    lab = Lab(
        folder, f'{SETTINGS}[[rule]]\nid = "uname"\nverdict = "ask"\ncommand = "uname"\npromotable = true\n'
    )
    (folder / "sub").mkdir()
    (folder / name).write_text("true")
    proposal = Proposal(command=f"uname; {script}")
    for _ in range(5):
        lab.approve(lab.door().propose(proposal).id)
        lab.door().conclude(lab.door().propose(proposal).id, Conclusion(ok=True))
    promote(lab, "uname")
    for text, asks in (("true", False), ("false", True), ("true", False)):
        (folder / name).write_text(text)
        answer = lab.door().propose(proposal)
        assert (answer.verdict == "ask" and "uname" in answer.rules) == asks


def test_a_quarantine_ends_it_for_good(lab):
    agents.add(lab.home, lab.place, "bot", "agent")
    lab.project.policy(POLICY + '[[rule]]\nid = "never"\nverdict = "deny"\ntool = "wipe"\n')
    assert any("quarantined" in lab.propose(tool="wipe", n=n).rules for n in range(100))
    lab.project.interlock("agent", "release", "bot")
    assert (verdict(lab), ends(lab)) == ("ask", ["its agent was quarantined"])


@pytest.mark.slow
def test_a_compensation_ends_it(lab):
    code = (
        "import interlock; gate = interlock.Gate(agent='bot'); "
        "gate.tool(lambda to: 1, name='deploy', undo=lambda: None)(to='staging'); "
        "gate.undo(gate.last_id)"
    )
    lab.project.call(sys.executable, "-c", code)
    assert verdict(lab) == "ask"
    assert ends(lab)[0].endswith("was undone")


@pytest.mark.slow
def test_it_is_earned_and_honoured_under_a_hook(folder):
    lab = Lab(folder, agent="claude-code")

    def hook(event, call, to="staging"):
        told = {"hook_event_name": event, "session_id": "s", "cwd": str(folder.path), "tool_use_id": call}
        told |= {"tool_name": "mcp__ops__deploy", "tool_input": {"to": to}, "tool_response": {}}
        return folder.interlock("hook", "claude-code", input=json.dumps(told)).out

    for round in range(5):
        hook("PreToolUse", f"asked-{round}")
        lab.approve(review.pending(lab.home)[0].id)
        hook("PreToolUse", f"call-{round}")
        hook("PostToolUse", f"call-{round}")
    promote(lab)
    assert not hook("PreToolUse", "same")
    assert '"ask"' in hook("PreToolUse", "other", "production")


def test_a_new_process_goes_on_from_a_signed_mark(lab, monkeypatch):
    monkeypatch.setattr(revocation, "_MARK_EVERY", 4)
    for _ in range(6):
        assert lab.propose().verdict == "allow"
    assert certificate_store.find(lab.home, lab.id).mark
    revocation._reached.clear()
    assert verdict(lab) == "allow"
    lab.door().conclude(lab.propose().id, Conclusion(ok=True, check=False))
    revocation._reached.clear()
    assert verdict(lab) == "ask"


def test_automatic_promotion_needs_the_policy_and_new_evidence_each_time(folder):
    lab = Lab(folder)
    lab.earn()
    assert verdict(lab) == "ask"
    folder.policy(AUTOMATIC)
    assert lab.propose(to="production").verdict == "ask"
    assert lab.propose().verdict == "allow"
    (issued,) = grants.listing(lab.home)
    assert issued.certificate.by == "policy:automatic"
    promotion.revoke(lab.home, issued.id)
    lab.earn()  # each of which is asked about
    assert lab.propose().verdict == "allow"


@pytest.mark.parametrize(
    "how", ["deleted", *(pytest.param(each, marks=pytest.mark.slow) for each in ("erased", "restored"))]
)
def test_automatic_promotion_outlives_no_revocation_whose_row_has_gone(folder, how):
    lab = Lab(folder)
    first, *_ = lab.earn(6)
    if how == "restored":
        back_up(folder)
    folder.policy(AUTOMATIC)
    assert lab.propose().verdict == "allow"
    promotion.revoke(lab.home, grants.listing(lab.home)[0].id)
    if how == "deleted":
        lab.home.store.write(lambda tx: tx.execute("DELETE FROM certificates"))
    elif how == "erased":
        folder.interlock("ledger", "erase", first)
    else:
        restore(folder, "--replace")
        folder.interlock("resume")
        folder.policy(AUTOMATIC)
    assert grants.listing(lab.home) == []
    lab.earn()  # each of which is asked about
    assert lab.propose().verdict == "allow"


def test_automatic_promotion_assesses_only_when_the_answer_can_have_changed(folder, monkeypatch):
    lab, assessed = Lab(folder, AUTOMATIC), []
    monkeypatch.setattr(
        automatic, "assess", lambda *given, **how: assessed.append(given[2]) or assess(*given, **how)
    )
    lab.earn(agent="other")
    assessed.clear()
    lab.earn(4)
    assert assessed == ["bot"]
    last = lab.propose().id
    lab.approve(last)
    running = lab.propose().id
    assert [lab.propose(to=f"site {n}").verdict for n in range(3)] == ["ask"] * 3
    assert assessed == ["bot"]
    lab.door().conclude(running, Conclusion(ok=True))
    assert [lab.propose(to=to).verdict for to in ("qa", "production", "staging")] == ["ask", "ask", "allow"]
    assert assessed == ["bot"] * 3  # The last verifies the whole ledger.


def test_who_has_no_certificate_loads_nothing_of_it(folder):
    Lab(folder)
    code = (
        "import sys, interlock; gate = interlock.Gate(); gate.check('deploy', {}); "
        "print([name for name in sys.modules if '.autonomy' in name or '.review.' in name])"
    )
    assert folder.call(sys.executable, "-c", code).stdout == "[]\n"


@pytest.mark.slow
def test_a_command_from_promotion_to_undo(folder):
    lab, who = Lab(folder), ("--agent", "bot", "--rule", "tee")
    assert "has not earned" in folder.interlock("autonomy", "promote", *who, status=None).err
    for _ in range(5):
        lab.approved_run(ASKED)
    id = folder.json("autonomy", "promote", *who)["id"]
    folder.warm()
    ran = folder.lands(ASKED, "--agent", "bot")
    assert folder.json("show", ran.id)["certificates"] == {"tee": id}
    assert f"certificate {id[:12]}" in folder.interlock("show", ran.id).out
    assert folder.json("check", "--agent", "bot", "-c", ASKED)["certificates"] == {"tee": id}
    assert lab.door().propose(Proposal(command=ASKED)).verdict == "ask"  # which no stage would observe
    assert lab.run(f"{ASKED}; touch more").outcome == "asked"
    folder.interlock(
        "check", "--agent", "bot", "-c", "interlock autonomy promote --agent bot --rule tee", status=77
    )
    folder.interlock("undo")
    assert lab.run(ASKED).outcome == "asked"
    assert f"{ran.id[:12]} was undone" in folder.interlock("autonomy", "list", "--all").out
    folder.interlock("ledger", "verify")


@pytest.mark.slow
@pytest.mark.parametrize("has_task", [False, True])
def test_a_stage_lands_by_certificate(folder, has_task):
    lab, flags = Lab(folder), ()
    if has_task:
        made = folder.interlock("task", "create", "--agent", "bot", "--path", "**", "--effect", "file.*")
        flags = ("--task", made.out.strip())
    for _ in range(5):
        lab.approved_run(HELD, *flags)
    id = promote(lab, "reports").id
    ran = folder.lands(HELD, "--agent", "bot", *flags)
    assert folder.json("show", ran.id)["certificates"] == {"reports": id}
    assert folder.json("check", "--agent", "bot", "-c", HELD)["certificates"] == {"reports": id}


@pytest.mark.slow
def test_a_promotable_rule_is_passed_off_the_stage_too(folder):
    lab = Lab(folder, POLICY.replace('command = "tee"', 'command = "tee"\npromotable = true'))
    script = 'echo ok | tee >> "$TO"'
    folder.env["TO"] = "log.txt"
    for _ in range(5):
        lab.approved_run(script)
    promote(lab, "tee")
    for to, expected in (("log.txt", "allow"), ("other.txt", "ask")):
        lab.place = Place.of(str(folder.path), folder.env | {"TO": to})
        assert lab.door().propose(Proposal(command=script)).verdict == expected


@pytest.mark.slow
def test_changes_beyond_the_scope_are_held(folder):
    lab = Lab(
        folder, f'{SETTINGS}[[rule]]\nid = "build"\nverdict = "ask"\ncommand = "python3"\npromotable = true\n'
    )
    (folder / "build.py").write_text("open(open('name').read(), 'a').write('x')")
    (folder / "name").write_text("out.txt")
    for _ in range(5):
        lab.approved_run("python3 build.py")
    promote(lab, "build")
    folder.lands("python3 build.py", "--agent", "bot")
    (folder / "name").write_text("build.py")
    held = lab.run("python3 build.py")
    assert (held.outcome, held.rules) == ("held", ["build"])
    review.reject(lab.home, held.id)
    assert ends(lab) == [f"{held.id[:12]} was rejected"]


@pytest.mark.slow
@pytest.mark.parametrize("script", ["curl -sf --noproxy '' {url}", "xargs curl -sf --noproxy '' < url"])
def test_a_certificate_answers_for_a_connection(folder, script):
    rule = '[[rule]]\nid = "near"\nverdict = "ask"\nhost = "127.0.0.1"\npromotable = true\n'
    lab = Lab(folder, SETTINGS + rule)
    with network_lab.Lab() as network:
        (folder / "url").write_text(url := f"http://127.0.0.1:{network.web().port}/")
        script = script.format(url=url)
        for _ in range(5):
            lab.run(script)
            lab.approve(review.pending(lab.home)[0].id)
            assert lab.run(script).status == 0
        id = promote(lab, "near").id
        ran = folder.lands(script, "--agent", "bot")
    (made,) = (each for each in lab.home.ledger.of_action(ran.id) if each.kind == "connection")
    assert made.fields["certificates"] == {"near": id}


@pytest.mark.slow
def test_it_does_not_outlive_a_restore(lab):
    back_up(lab.project)
    restore(lab.project, "--replace")
    lab.project.interlock("resume")
    (listed,) = lab.project.json("autonomy", "list", "--all")
    assert "restored" in listed["ended"]


@pytest.mark.slow
def test_erasing_its_evidence_deletes_it(lab):
    lab.project.interlock("ledger", "erase", lab.earned[2])
    assert (verdict(lab), ends(lab)) == ("ask", [])


@pytest.mark.slow
def test_a_gateways_certificate_does_not_loosen_a_node(tmp_path):
    rule = '[[rule]]\nid = "look"\nverdict = "ask"\ncommand = "uname"\npromotable = true\n'
    with Fleet(tmp_path) as fleet:
        gateway = fleet.gateway
        gateway.project.policy(SETTINGS + rule)
        node, laptop = fleet.add("web", ""), Laptop(fleet)
        for _ in range(5):
            review.approve(gateway.home, gateway.place, laptop.on("web", "uname").id)
            assert laptop.on("web", "uname").status == 0
        promotion.promote(gateway.home, gateway.place, "bot", "look")
        assert laptop.on("web", "uname").status == 0
        node.project.policy(rule)
        assert laptop.on("web", "uname").outcome == "asked"
