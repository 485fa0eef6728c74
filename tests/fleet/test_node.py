"""A node carries out each order at most once, whatever becomes of the link or of its own processes."""

import asyncio
import hashlib
import os
import signal
from functools import partial

import pytest
from fleet.liar import Liar, rules
from fleet_lab import until
from msgspec.structs import replace
from skill_lab import write_skill

from interlock.fleet import roster
from interlock.fleet.envelope import EnvelopeError, Pathway
from interlock.fleet.messages import Cancel, Input, Noted, Output, Received, ReferChanges, check_receipt
from interlock.fleet.node import register, serving, streams
from interlock.fleet.vault import Vault
from interlock.gate.remote.wire import Reason, Ruling
from interlock.model.errors import VerificationError
from interlock.skills import library


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Liar(tmp_path_factory.mktemp("node"), "", "--jobs", "2") as gateway:
        yield gateway


@pytest.fixture
def gateway(shared):
    shared.behave()
    return shared


def paused(gateway, then, first=":"):
    """An order that has begun, and goes on when it gets input."""
    letter = gateway.envelope(f"{first}; echo begun; read -r; {then}", streams=True)
    assert gateway.send(letter).state == "running"
    until(lambda: gateway.output(letter.run), explain=gateway.node.log)
    return letter


def let_go(gateway, letter):
    gateway.ask(Input(run=letter.run, offset=0, data=b"\n", end=True), Received)


def test_an_order_runs_on_a_stage_and_its_receipt_has_what_was_measured(gateway):
    letter = gateway.envelope("echo out; echo err >&2; echo new > made; exit 3")
    outcome = gateway.carry_out(letter)
    result = outcome.result
    assert (result.outcome, result.exit_code, result.isolation) == ("committed", 3, "staged")
    assert (gateway.output(letter.run), gateway.output(letter.run, 2)) == (b"out\n", b"err\n")
    assert outcome.changes.created == ["made"]
    assert (gateway.node.project / "made").read_text() == "new\n"
    assert result.usage[0] > 0
    assert gateway.node.home.find(outcome.id).agent == "gateway:bot"
    assert until(lambda: gateway.enquire(letter).outcome).result == result
    key, id = roster.find(gateway.home, "web-1").ledger_key, gateway.seal(letter).id
    for lie in (replace(result, exit_code=0), replace(result, usage=(0, 0, 0, 0))):
        with pytest.raises(VerificationError):
            check_receipt(replace(outcome, result=lie), id, key)
    with pytest.raises(VerificationError):
        check_receipt(outcome, "0" * 64, key)


def test_input_that_is_sent_twice_arrives_once(gateway):
    letter = gateway.envelope(argv=("cat",), streams=True)
    gateway.send(letter)
    for offset, data, end, taken in ((0, b"ab", 0, 2), (0, b"abc", 0, 3), (9, b"x", 1, 3), (3, b"d", 1, 4)):
        message = Input(run=letter.run, offset=offset, data=data, end=bool(end))
        assert gateway.ask(message, Received).offset == taken
    gateway.outcome(letter)
    assert gateway.output(letter.run) == b"abcd"


def test_vouched_input_larger_than_a_pipe_arrives_whole(gateway):
    data = b"line\n" * 50_000
    letter = gateway.envelope(argv=("wc", "-c"), stdin=hashlib.sha256(data).hexdigest())
    gateway.send(letter)
    gateway.ask(Input(run=letter.run, offset=0, data=data, end=True), Received)
    gateway.outcome(letter)
    assert gateway.output(letter.run) == b"250000\n"


def test_a_name_that_is_not_text_and_a_secret_in_the_output(gateway):
    token = "ghp_" + "aB3dE5gH7jK9" * 3
    (gateway.node.project / "note").write_text(token + "\n")
    outcome = gateway.run("cat note; touch $'odd\\xff' $(cat note)")
    assert outcome.result.outcome == "committed"
    assert len(outcome.changes.created) == 2
    assert gateway.output(outcome.run)
    assert token not in f"{outcome}{gateway.output(outcome.run)}{gateway.referred}"
    (gateway.node.project / token).unlink()


def test_rows_that_a_command_prints_without_their_heading(gateway):
    (gateway.node.project / "data").mkdir()
    (gateway.node.project / "data/users.csv").write_text("name,password\nada,letmein\nbob,sunshine\n")
    for script in ("tail -n 1 data/users.csv", "cd data && grep bob *.csv"):
        assert gateway.output(gateway.run(script).run).startswith(b"bob,__SECRET_")


def test_an_unknown_skill_fails_once_and_spends_its_nonce(gateway):
    letter = gateway.envelope(pathway=Pathway(skill="none", pathway="x", hash="0" * 64))
    outcome = gateway.carry_out(letter)
    assert (outcome.result.outcome, outcome.id) == ("failed", "")
    assert "none" in outcome.notes[0]
    assert gateway.send(letter).fault == "replay"


def test_a_stage_that_the_gateway_held_lands_without_running_again(gateway):
    asks = Reason(rule="theirs", verdict="ask", reason="", effects=())
    gateway.ruling = Ruling(id="a" * 64, verdict="ask", reasons=(asks,))
    script = "echo ran; echo 1 >> counted"
    held = gateway.run(script)
    assert (held.result.outcome, held.question, rules(held)) == ("held", "a" * 64, ["theirs"])
    assert gateway.run(script).result.outcome == "held"
    gateway.behave()
    landed = gateway.carry_out(letter := gateway.envelope(script))
    assert (landed.result.outcome, landed.id, gateway.output(landed.run)) == ("committed", held.id, b"")
    assert (gateway.node.project / "counted").read_text() == "1\n"
    assert gateway.send(letter).fault == "replay"


def test_a_pathway_runs_only_in_the_version_that_the_order_names(gateway):
    project = gateway.node.project
    write_skill(project.root / "lines")
    project.interlock("skill", "add", project.root / "lines")
    (project / "notes.md").write_text("a\nb\n")
    hash = library.find(gateway.node.home, "lines").hash
    pathway = Pathway(skill="lines", pathway="count", hash=hash, inputs={"FILE": "notes.md"})
    other = gateway.run(pathway=replace(pathway, hash="0" * 64))
    assert (other.result.outcome, other.skill) == ("failed", None)
    outcome = gateway.carry_out(letter := gateway.envelope(pathway=pathway))
    assert (outcome.result.outcome, outcome.skill.hash, outcome.skill.failed) == ("committed", hash, None)
    assert until(lambda: gateway.enquire(letter).outcome).skill == outcome.skill


@pytest.mark.slow
def test_what_an_order_leaves_running_is_still_judged_by_both(gateway):
    project = gateway.node.project
    outcome = gateway.run("(sleep 0.5; echo chatter; echo 1 > later) & echo started")
    assert gateway.output(outcome.run) == b"started\n"
    until((project / "later").exists, 20, gateway.node.log)
    assert gateway.referred[-1].run == outcome.run
    assert gateway.referred[-1].staged.effects[0].paths == ("./later",)


def test_never_is_a_promise(gateway):
    late = gateway.envelope("echo 1 >> late")
    assert gateway.enquire(late).state == "never"
    assert gateway.send(late).fault == "closed"
    assert gateway.carry_out(gateway.anew(late)).result.outcome == "committed"
    # A date from a clock that was ahead keeps only that run out.
    ahead = gateway.envelope("true")
    assert gateway.enquire(replace(ahead, issued=ahead.issued + 10**9)).state == "never"
    assert gateway.send(ahead).fault == "closed"
    assert gateway.run("true").result.outcome == "committed"


def test_a_link_lost_mid_run_loses_nothing(gateway):
    letter = paused(gateway, "echo after; echo 1 >> cut")
    gateway.cuts = [Output, ReferChanges]
    let_go(gateway, letter)
    assert gateway.outcome(letter).result.outcome == "committed"
    assert gateway.output(letter.run) == b"begun\nafter\n"
    assert ((gateway.node.project / "cut").read_text(), gateway.cuts) == ("1\n", [])


@pytest.mark.slow
def test_changes_are_held_while_the_link_stays_lost(tmp_path):
    liar = Liar(tmp_path)
    liar.node.patched("from interlock.fleet.node import serving; serving.RELINK_SECONDS = 0.5")
    with liar:
        liar.cuts = [ReferChanges] * 1000
        outcome = liar.run("touch unjudged")
        assert (outcome.result.outcome, rules(outcome)) == ("held", ["no-decision"])
        assert not (liar.node.project / "unjudged").exists()


@pytest.mark.slow
def test_the_limit_on_orders_and_cancelling(gateway):
    running = [paused(gateway, "touch first"), paused(gateway, ":")]
    waiting = [gateway.envelope("touch waited") for _ in range(serving.MOST_WAITING)]
    assert {gateway.send(letter).state for letter in waiting} == {"running"}
    assert gateway.send(gateway.envelope("true")).fault == "busy"
    assert gateway.send(running[0]).fault == "replay"
    for letter in (*waiting, running[0]):
        gateway.ask(Cancel(run=letter.run), Noted)
    assert {gateway.outcome(letter).result.exit_code for letter in waiting} == {None}
    assert gateway.outcome(running[0]).result.signal == signal.SIGTERM
    let_go(gateway, running[1])
    assert gateway.outcome(running[1]).result.exit_code == 0
    assert not {"first", "waited"} & set(os.listdir(gateway.node.project.path))


@pytest.mark.slow
def test_output_larger_than_the_buffer_arrives_whole(gateway):
    outcome = gateway.run(f"yes hello | head -c {2 * streams.MOST_WAITING_BYTES}")
    assert len(gateway.output(outcome.run)) == 2 * streams.MOST_WAITING_BYTES
    assert outcome.chunks == len(gateway.chunks[outcome.run])


@pytest.mark.slow
def test_after_a_crash_the_node_says_what_became_of_each_order(gateway):
    gateway.takes_outcomes = False
    gateway.send(ended := gateway.envelope("echo 1 >> once"))
    until(lambda: gateway.enquire(ended).state == "ended")
    cut_short, unsent = paused(gateway, ":", first="touch half"), gateway.envelope("touch unsent")
    assert gateway.enquire(unsent).state == "never"
    gateway.node.stop(signal.SIGKILL)
    gateway.behave()
    gateway.start_node()
    assert gateway.outcome(ended).result.outcome == "committed"
    result = gateway.outcome(cut_short).result
    assert (result.outcome, result.isolation) == ("failed", "staged")
    assert [gateway.send(each).fault for each in (ended, cut_short, unsent)] == ["replay", "replay", "closed"]
    assert (gateway.node.project / "once").read_text() == "1\n"
    assert not (gateway.node.project / "half").exists()
    until(lambda: not register.select(gateway.node.home.store, "told = 0"))
    gateway.node.home.ledger.verify()


@pytest.mark.slow
def test_a_node_that_is_stopped_ends_its_orders_and_reports_later(gateway):
    letter = paused(gateway, "touch unreached")
    assert gateway.node.stop() == 0
    gateway.start_node()
    assert gateway.outcome(letter).result.signal == signal.SIGTERM


@pytest.mark.slow
def test_a_worker_that_dies_lands_nothing(gateway):
    letter = paused(gateway, ":", first="touch orphan")
    pid = gateway.node.process.pid
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        for worker in file.read().split():
            os.kill(int(worker), signal.SIGKILL)
    result = gateway.outcome(letter).result
    assert (result.outcome, result.isolation) == ("failed", "staged")
    assert not (gateway.node.project / "orphan").exists()
    assert gateway.run("true").result.exit_code == 0


def test_without_a_link_the_command_goes_on_and_the_start_of_its_output_waits(gateway, monkeypatch):
    monkeypatch.setattr(streams, "MOST_WAITING_BYTES", 1000)
    written = b"".join(b"line %d of the output\n" % number for number in range(20_000))

    def write(sink):
        with open(sink, "wb") as file:
            file.write(written)

    async def flow():
        outflow = streams.Outflow("0" * 64, lambda: Vault(gateway.home, "bot", None, "0"), lambda: False)
        pump = asyncio.ensure_future(outflow.pump())
        await asyncio.wait_for(asyncio.to_thread(write, outflow.sinks[0]), 30)
        os.close(outflow.sinks[1])
        outflow.end()
        await pump
        return b"".join([(await outflow.next()).data for _ in range(outflow.chunks)]), outflow.dropped

    kept, dropped = asyncio.run(flow())
    assert 1000 < len(kept) < len(written) == len(kept) + dropped
    assert written.startswith(kept)


def test_a_worker_of_an_earlier_process_can_take_no_order(gateway):
    store = register.tables(gateway.home)
    old, new = store.write(register.begin_life), store.write(register.begin_life)
    taken = register.Taken.of(gateway.envelope("true"), "first", "bot")
    store.write(lambda tx: register.spend(tx, taken, new))
    for again, life in ((replace(taken, nonce="1", run="1"), old), (replace(taken, envelope="second"), new)):
        with pytest.raises(EnvelopeError):
            store.write(partial(register.spend, taken=again, life=life))
