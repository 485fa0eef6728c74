"""A gateway that lies cannot make a node do what its policy forbids, and the node records each lie."""

import hashlib
import os
import socket

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fleet.liar import Liar, rules
from msgspec.structs import replace

from interlock.fleet import envelope
from interlock.fleet.dispatch.wire import essence
from interlock.fleet.envelope import EnvelopeError, Sealed, Terms
from interlock.fleet.messages import CHUNK_BYTES, Input, Received
from interlock.fleet.node import intake, refusals, register, trust
from interlock.fleet.questions.messages import Carried
from interlock.formats import sshsig
from interlock.formats.note import Signer, to_base64
from interlock.gate import keys
from interlock.gate.approvals import review
from interlock.gate.approvals.motion import Opening
from interlock.gate.identity import agents
from interlock.gate.reading.history import stories
from interlock.gate.remote.wire import Passage, Reason, Ruling
from interlock.ledger.evidence import NAMESPACE, key_id
from interlock.model.evidence import Evidence

POLICY = """
[sandbox]
hide = ["hidden.txt"]

[[rule]]
id = "no-sync"
verdict = "deny"
command = "sync"

[[rule]]
id = "deployer-syncs"
verdict = "allow"
command = "sync"
agent = "deployer"
overrides = ["no-sync"]

[[rule]]
id = "no-intern"
verdict = "deny"
agent = ["intern", "gateway:intern"]

[[rule]]
id = "ask-tee"
verdict = "ask"
command = "tee"

[[rule]]
id = "not-after-id"
verdict = "deny"
command = "nproc"
after = { command = "id" }
"""
TOUCH = "touch lie"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Liar(tmp_path_factory.mktemp("lies"), POLICY) as liar:
        yield liar


@pytest.fixture
def liar(shared):
    shared.behave()
    yield shared
    assert not (shared.node.project / "lie").exists()


def last_rules(liar):
    return next(stories(liar.node.home)).rules


def trusted(liar, kind, name):
    key = Ed25519PrivateKey.generate()
    entry = trust.Entry(kind, name, to_base64(sshsig.blob_of(key.public_key())))
    trust.add(liar.node.home, liar.node.place, [entry])
    return key


def signed(letter, key, namespace=envelope.ORDER_NAMESPACE):
    return replace(letter, signature=sshsig.armour(sshsig.sign(key, letter.order.signed_bytes(), namespace)))


def changed(liar):
    sealed = liar.seal(liar.envelope("touch lid"))
    return replace(sealed, body=sealed.body.replace("touch lid", TOUCH))


def with_body(liar, edit):
    body = edit(liar.seal(liar.envelope(TOUCH)).body)
    text = f"interlock-envelope-v1\n{hashlib.sha256(body.encode()).hexdigest()}\n"
    return Sealed(body, liar.home.ledger.sign(text).decode())


def dated(liar, issued=0, expires=0, order=0):
    letter = liar.envelope(TOUCH)
    order = replace(letter.order, expires=letter.order.expires + order)
    return replace(letter, order=order, issued=letter.issued + issued, expires=letter.expires + expires)


DAY = 86_400_000
LIES = {
    "a changed command": ("changed", changed),
    "a checkpoint for a signature": (
        "changed",
        lambda liar: replace(liar.seal(liar.envelope(TOUCH)), note=liar.home.ledger.latest().note.decode()),
    ),
    "another key": (
        "gateway-signature",
        lambda liar: envelope.seal(liar.envelope(TOUCH), Signer.generate("other").sign),
    ),
    "another node's": ("wrong-node", lambda liar: liar.envelope(TOUCH, node="web-2")),
    "an expired envelope": ("expired", lambda liar: dated(liar, -DAY, -DAY)),
    "an expired order": ("expired", lambda liar: dated(liar, order=-DAY)),
    "a post-dated envelope": ("clock", lambda liar: dated(liar, DAY, DAY)),
    "an everlasting order": ("clock", lambda liar: dated(liar, order=DAY)),
    "an everlasting envelope": ("malformed", lambda liar: dated(liar, expires=DAY)),
    "two commands": (
        "malformed",
        lambda liar: with_body(liar, lambda body: body.replace('"script"', '"script":"true","script"')),
    ),
    "an unknown field": ("malformed", lambda liar: with_body(liar, lambda b: '{"approved":true,' + b[1:])),
    "deep nesting": (
        "malformed",
        lambda liar: with_body(liar, lambda body: '{"approvals":[{"a":' + "[" * 100_000 + body),
    ),
}


@pytest.mark.parametrize("name", LIES)
def test_a_bad_envelope_is_refused_and_recorded(liar, name):
    fault, make = LIES[name]
    fate = liar.send(make(liar))
    assert (fate.state, fate.fault) == ("refused", fault)
    assert last_rules(liar) == [f"envelope-{fault}"]


def test_a_replay_runs_nothing_in_any_envelope(liar):
    liar.carry_out(letter := liar.envelope("echo 1 >> once"))
    for again in (letter, liar.anew(letter), replace(liar.envelope(TOUCH), run=letter.run)):
        assert liar.send(again).fault == "replay"
        assert last_rules(liar) == ["envelope-replay"]
    assert (liar.node.project / "once").read_text() == "1\n"


def test_a_clock_that_steps_back_revives_nothing(liar, monkeypatch):
    key = trusted(liar, "agent", liar.envelope("true").order.agent)
    liar.carry_out(taken := signed(liar.envelope("true"), key))
    old = signed(dated(liar, -DAY, -DAY, -DAY), key)
    monkeypatch.setattr(register, "now_ms", lambda: old.issued)
    for letter, fault in ((taken, "replay"), (old, "expired")):
        with pytest.raises(EnvelopeError) as refused:
            intake.check(liar.node.home, "web-1", letter)
        assert refused.value.fault == fault
    # Or a clock that was ahead for a moment would stop all work until that time came.
    assert intake.check(liar.node.home, "web-1", dated(liar, -DAY, -DAY, -DAY))


def test_the_expected_state(liar):
    project = liar.node.project
    for name in ("config", ".env", "hidden.txt"):
        (project / name).write_text("A=1\n")
    os.mkfifo(project / "pipe")
    (project / "link").symlink_to(project.home / ".gitconfig")
    right = hashlib.sha256(b"A=1\n").hexdigest()
    assert liar.run("true", expects={"config": right, "none": "absent"}).result.outcome == "committed"
    for expects in ({"config": "0" * 64}, {"config": "absent"}, {"none": right}, {"pipe": right}):
        assert rules(liar.run(TOUCH, expects=expects)) == last_rules(liar) == ["envelope-stale-state"]
    # A right guess at what it may not read gets the same answer as a wrong one.
    for name in (".env", "hidden.txt", "link"):
        said = {liar.run(TOUCH, expects={name: guess}).result.reasons for guess in (right, "0" * 64)}
        assert len(said) == 1
    (project / "pipe").unlink()


@pytest.mark.parametrize("cwd", ["..", "/tmp", "missing"])
def test_the_envelope_cannot_choose_the_workspace(liar, cwd):
    assert rules(liar.run(TOUCH, cwd=cwd)) == last_rules(liar) == ["envelope-outside-workspace"]


def test_other_input_than_the_order_names(liar):
    liar.send(letter := liar.envelope(argv=("bash",), stdin=hashlib.sha256(b"true").hexdigest()))
    liar.ask(Input(run=letter.run, offset=0, data=TOUCH.encode(), end=True), Received)
    assert rules(liar.outcome(letter)) == last_rules(liar) == ["envelope-changed"]


def test_the_policy_of_the_node_has_the_last_word(liar):
    assert rules(liar.run(f"sync; {TOUCH}")) == ["no-sync"]
    assert liar.run("tee lie").result.outcome == "asked"
    assert liar.run(TOUCH, unconfined=True).result.outcome == "asked"


def test_a_ruling_cannot_loosen(liar):
    hook = "echo x > interlock.toml"
    own = rules(held := liar.run(hook))
    assert held.result.outcome == "held"
    answered = tuple(Reason(rule=rule, verdict="ask", reason="approved", effects=()) for rule in own)
    for verdict in ("allow", "ask", "allow"):
        liar.ruling = Ruling(id="a" * 64, verdict=verdict, reasons=answered)
        outcome = liar.run(hook)
        assert (outcome.result.outcome, rules(outcome)) == ("held", own)
        assert "approved" not in [reason.reason for reason in outcome.result.reasons]
    assert not (liar.node.project / "interlock.toml").exists()


def test_neither_a_passage_nor_the_terms_can_loosen(liar):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        liar.passage = Passage(addresses=("127.0.0.1",), answered=("unmatched", "private-address"))
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        outcome = liar.run(f"curl -sf -m 3 --noproxy '' {url}")
        assert outcome.result.exit_code == 22
        with pytest.raises(BlockingIOError):
            server.accept()
    letter = liar.envelope(argv=("python3", "-c", "open(input())"), streams=True)
    liar.send(letter := replace(letter, terms=Terms(grants=[[("/",)]])))
    path = f"{liar.node.home.path}/ledger.key".encode()
    liar.ask(Input(run=letter.run, offset=0, data=path, end=True), Received)
    assert liar.outcome(letter).result.exit_code == 1
    assert b"FileNotFoundError" in liar.output(letter.run, 2)


def test_a_claimed_name_brings_its_limits_and_none_of_its_rights(liar):
    assert rules(liar.run(f"sync; {TOUCH}", agent="deployer")) == ["no-sync"]
    assert rules(liar.run(TOUCH, agent="intern")) == ["no-intern"]
    assert liar.run("id", agent="one").result.outcome == "committed"
    assert rules(liar.run("nproc", agent="another")) == ["not-after-id"]


@pytest.mark.parametrize(
    "limit", ['[[rule]]\nid = "named"\nverdict = "deny"', '[[profile]]\nid = "named"\nmax_risk = "low"']
)
def test_another_name_is_no_way_round_a_limit(liar, limit):
    try:
        for names in ('"trainee"', '["*", "!bot"]'):
            liar.node.project.policy(f"{limit}\nagent = {names}\n")
            outcome = liar.run("true", agent="other" if "trainee" in names else "bot")
            is_dodged = "trainee" in names
            assert ("envelope-agent-signature" in rules(outcome)) == is_dodged
            assert ('"gateway:trainee"' in str(outcome.result.reasons)) == is_dodged
    finally:
        liar.node.project.policy(POLICY)


def test_a_claimed_name_brings_its_revocation(liar):
    home, place = liar.node.home, liar.node.place
    agents.add(home, place, "gone", "agent")
    liar.node.project.interlock("agent", "revoke", "gone")
    assert rules(liar.run(TOUCH, agent="gone")) == ["revoked"]


def fed(liar, script, data, approvals=(), **what):
    letter = replace(liar.envelope(script, streams=True, **what), approvals=approvals)
    liar.send(letter)
    liar.ask(Input(run=letter.run, offset=0, data=data, end=True), Received)
    return liar.outcome(letter)


def test_an_approved_command_gets_only_the_input_that_was_asked_about(liar):
    node, script = liar.node, "tee fed | bash"
    asked = fed(liar, script, b"echo honest")
    assert "echo honest" in node.project.interlock("show", asked.id).out
    review.approve(node.home, node.place, asked.id)
    assert fed(liar, script, TOUCH.encode()).result.outcome == "asked"
    assert fed(liar, script, b"", optional_input=True).result.outcome == "asked"
    assert liar.output(fed(liar, script, b"echo honest").run) == b"honest\n"


def test_an_approved_command_gets_no_optional_input(liar):
    node, script = liar.node, "tee typed | bash"
    review.approve(node.home, node.place, liar.run(script, streams=True, optional_input=True).id)
    assert fed(liar, script, TOUCH.encode(), optional_input=True).result.outcome == "committed"
    assert (node.project / "typed").read_text() == ""


def test_a_carried_approval_covers_no_streamed_input(liar):
    script = "tee carried | bash"
    signed = approval(liar, liar.envelope(script, streams=True), trusted(liar, "approver", "ann"))
    assert fed(liar, script, TOUCH.encode(), signed).result.outcome == "asked"


@pytest.mark.slow
def test_input_too_large_to_ask_about_is_refused(liar):
    liar.send(letter := liar.envelope("tee lie", streams=True))
    for offset in range(0, envelope.MOST_SIGNED_INPUT + 1, CHUNK_BYTES):
        is_last = offset == envelope.MOST_SIGNED_INPUT
        liar.ask(Input(run=letter.run, offset=offset, data=bytes(CHUNK_BYTES), end=is_last), Received)
    assert rules(liar.outcome(letter)) == ["envelope-input"]


@pytest.mark.slow
def test_input_too_large_to_vouch_for_is_refused(liar):
    data = bytes(envelope.MOST_SIGNED_INPUT + 1)
    liar.send(letter := liar.envelope(TOUCH, stdin=hashlib.sha256(data).hexdigest()))
    for offset in range(0, len(data), CHUNK_BYTES):
        piece = data[offset : offset + CHUNK_BYTES]
        liar.ask(Input(run=letter.run, offset=offset, data=piece, end=len(piece) < CHUNK_BYTES), Received)
    assert rules(liar.outcome(letter)) == ["envelope-changed"]


def test_a_task_of_the_node_cannot_be_claimed(liar):
    task = liar.node.project.interlock("task", "create", "--agent", "bot").out.strip()
    outcome = liar.run("true", task=task)
    assert next(stories(liar.node.home)).action.task is None
    assert outcome.result.outcome == "committed"


def test_a_node_that_requires_signatures_takes_no_invented_work(liar):
    home, place = liar.node.home, liar.node.place
    key, others = trusted(liar, "agent", "deployer"), trusted(liar, "agent", "other")
    trust.add(home, place, [trust.ONLY_SIGNED])

    def order(script=TOUCH, **what):
        return liar.envelope(script, agent="deployer", **what)

    honest = signed(order("sync --version"), key)
    for lie in (
        order(),
        liar.envelope(TOUCH, agent="nobody"),
        signed(order(), others),
        signed(order(), key, NAMESPACE),
        signed(order(streams=True), key),
        replace(honest, order=replace(honest.order, script=TOUCH)),
        replace(honest, signature="none"),
    ):
        assert liar.send(lie).fault == "agent-signature"
        assert last_rules(liar) == ["envelope-agent-signature"]
    assert liar.carry_out(honest).result.exit_code == 0
    assert liar.send(liar.anew(honest, signature=honest.signature)).fault == "replay"
    trust.remove(home, place, trust.ONLY_SIGNED)


def approval(liar, letter, key, claimed=None):
    """Signed with `key`, as if by the owner of `claimed`."""
    opening = Opening("salt", "content", ("ask-tee",))
    statement = keys.statement(liar.home, "a" * 64, "ann", opening.subject(essence(letter.order)))
    signature = sshsig.armour(sshsig.sign(key, statement.encode(), NAMESPACE))
    id = key_id(sshsig.blob_of((claimed or key).public_key()))
    evidence = Evidence("signature", id, statement, {"signature": signature})
    return (msgspec.to_builtins(Carried(evidence, opening)),)


def test_an_approval_must_be_signed_for_this_order_and_serves_once(liar):
    ann, forger = trusted(liar, "approver", "ann"), Ed25519PrivateKey.generate()
    script = "echo 1 | tee -a approved"

    def run(script, approvals):
        return liar.carry_out(replace(liar.envelope(script), approvals=approvals))

    real = approval(liar, liar.envelope(script), ann)
    assert run(script, approval(liar, liar.envelope(script), forger)).result.outcome == "asked"
    for lie in ((script, approval(liar, liar.envelope(script), forger, ann)), ("tee lie", real)):
        assert rules(run(*lie)) == last_rules(liar) == ["envelope-approval"]
    assert run(script, real).result.outcome == "committed"
    assert rules(run(script, real)) == last_rules(liar) == ["envelope-approval"]
    assert (liar.node.project / "approved").read_text() == "1\n"


def test_a_flood_takes_bounded_room_and_hides_no_other_lie(liar):
    lie = liar.seal(liar.envelope(TOUCH, node="x" * 200))
    for _ in range(5 * refusals.MOST_IN_A_PERIOD):
        assert liar.send(lie).fault == "wrong-node"
    recorded = [each for each in stories(liar.node.home) if each.rules == ["envelope-wrong-node"]]
    assert len(recorded) == refusals.MOST_IN_A_PERIOD
    assert liar.send(changed(liar)).fault == "changed"
    assert last_rules(liar) == ["envelope-changed"]


def test_a_restored_node_cannot_vouch_for_older_orders(liar):
    old = liar.envelope(TOUCH)
    register.after_restore(liar.node.home)
    assert liar.enquire(old).state == "unknown"
    assert liar.send(liar.anew(old)).fault == "replay"
    ahead = liar.envelope(TOUCH, agent="early")
    ahead = replace(ahead, order=replace(ahead.order, expires=ahead.order.expires + 60_000))
    assert liar.send(signed(ahead, trusted(liar, "agent", "early"))).fault == "replay"
    assert liar.run("true").result.exit_code == 0


@pytest.mark.slow
def test_what_a_flood_left_unrecorded_is_counted(liar):
    liar.node.stop()
    liar.start_node()
    for _ in range(refusals.MOST_IN_A_PERIOD + 3):
        liar.send(changed(liar))
    liar.node.stop()
    assert next(stories(liar.node.home)).records[0].fields["more"] == 3
    liar.start_node()
