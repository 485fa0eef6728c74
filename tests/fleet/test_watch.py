"""Two real ledgers and the real exchange, over a pair of sockets."""

import asyncio
import base64
import hashlib
import shutil
import socket
import threading
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from harness import Project
from msgspec.structs import replace

from interlock.fleet import roster, watch
from interlock.fleet.link.end import End
from interlock.fleet.link.link import Link
from interlock.fleet.node import register, trust
from interlock.fleet.watch import GATEWAY, DisagreementError, Seen, acceptance, exchange
from interlock.gate import actions
from interlock.gate.admit import set_halted
from interlock.gate.home import Home
from interlock.gate.keys import files
from interlock.gate.place import Place
from interlock.ledger import verify_export
from interlock.model.errors import InterlockError, VerificationError


class Side:
    def __init__(self, root, name):
        self.project = project = Project(root / name)
        self.name, self.place = name, Place.of(str(project.path), project.env)
        self.enrolled = self.grow(3).vkey()

    @property
    def home(self):
        return Home.of(self.place)

    def grow(self, count=1):
        for _ in range(count):
            self.home.ledger.append("step", "a", {})
        return self.home.ledger

    def save(self):
        self.home.store.close()
        shutil.copytree(self.place.state, f"{self.place.state}.saved")

    def roll_back(self):
        self.home.store.close()
        shutil.move(self.place.state, f"{self.place.state}.lost")
        shutil.copytree(f"{self.place.state}.saved", self.place.state)

    def steps(self):
        return [record.fields["step"] for record in self.home.ledger.newest("watch")][::-1]

    def of(self, other):
        return watch.known(self.home, other.name, other.enrolled)


@pytest.fixture
def gateway(tmp_path):
    return Side(tmp_path, GATEWAY)


@pytest.fixture
def enrol(tmp_path, gateway):
    def enrol(name):
        node = Side(tmp_path, name)
        insert = "INSERT INTO nodes (name, standing, labels, expires, ledger_key) VALUES (?, 'enrolled', '{}', ?, ?)"
        roster.tables(gateway.home).write(lambda tx: tx.execute(insert, (name, 2**50, node.enrolled)))
        return node

    return enrol


def compare_ledgers(gateway, node):
    async def run():
        hub, dialler = End(gateway.place), End(node.place)
        dialler.membership = SimpleNamespace(gateway_key=gateway.enrolled)
        exchange.serve(hub)
        links = [Link(hub.handlers), Link(dialler.handlers)]
        for link, end in zip(links, socket.socketpair(), strict=True):
            link.node = node.name
            await asyncio.get_running_loop().connect_accepted_socket(lambda link=link: link, end)
        try:
            await exchange.Watcher(dialler, print).agreed(links[1])
        finally:
            for link in links:
                link.close()
            await asyncio.sleep(0)

    asyncio.run(run())


def test_both_sides_cosign_in_the_standard_form_and_write_no_records(gateway, enrol, tmp_path):
    node = enrol("web")
    for size in (8, 13):
        gateway.grow(5), node.grow(5)
        for _ in range(2):
            compare_ledgers(gateway, node)
        for one, other in ((gateway, node), (node, gateway)):
            verified = one.home.ledger.verify(witnesses=[other.enrolled])
            assert [(each.witness, each.size, each.pinned) for each in verified.cosignatures] == [
                (other.name, size, True)
            ]
            assert verified.size == size
    assert watch.independent(gateway.home, 14) == []
    (found,) = watch.independent(gateway.home, 13)
    text, signatures = found.cosignature.note.split("\n\n")
    _, name, signed = signatures.splitlines()[1].split()
    signed, public = base64.b64decode(signed), base64.b64decode(node.enrolled.split("+", 2)[2])[1:]
    assert signed[:4] == hashlib.sha256(f"{name}\n\x04".encode() + public).digest()[:4]
    message = f"cosignature/v1\ntime {int.from_bytes(signed[4:12])}\n{text}\n"
    Ed25519PublicKey.from_public_bytes(public).verify(signed[12:], message.encode())
    gateway.home.ledger.export(out := tmp_path / "out")
    assert verify_export(out, witnesses=[node.enrolled]).cosignatures[0].size == 13
    with pytest.raises(VerificationError, match="no cosignature"):
        verify_export(out, witnesses=[enrol("other").enrolled])
    (out / "attestations.jsonl").write_text((out / "attestations.jsonl").read_text().replace("n13", "n12"))
    with pytest.raises(VerificationError, match="does not verify"):
        verify_export(out)
    roster.revoke(gateway.home, gateway.place, "web")
    assert watch.independent(gateway.home) == []


@pytest.mark.parametrize("who", ["gateway", "node"])
@pytest.mark.parametrize(
    ("more", "rotates", "problem"), [(0, False, "went back"), (9, False, "forked"), (9, True, "retired key")]
)
def test_a_rollback_stops_both_sides_until_a_person_accepts_it(gateway, enrol, who, more, rotates, problem):
    node = enrol("web")
    restored, witness = (gateway, node) if who == "gateway" else (node, gateway)
    compare_ledgers(gateway, node)
    restored.save()
    restored.grow(4)
    if rotates:
        restored.home.ledger.rotate("operator:a")
    compare_ledgers(gateway, node)
    assert watch.pinned(witness.home, restored.name, restored.enrolled) == restored.home.ledger.vkey()
    restored.roll_back()
    for count in (more, 10, 0):
        restored.grow(count)
        with pytest.raises(DisagreementError):
            compare_ledgers(gateway, node)
        with pytest.raises(DisagreementError):
            watch.check(gateway.home, node.name, node.enrolled)
    assert problem in witness.of(restored).alarm
    assert (witness.steps(), restored.steps()) == (["rotation"] * rotates + ["alarm"], ["dispute"])
    assert (actions.is_halted(restored.home.store), actions.is_halted(witness.home.store)) == (True, False)
    assert watch.independent(gateway.home) == []
    assert register.may_be_forgotten(register.tables(node.home), 1) == (restored is node)
    watch.accept(witness.home, witness.of(restored))
    compare_ledgers(gateway, node)
    watch.check(gateway.home, node.name, node.enrolled)
    assert (witness.steps()[-1], restored.steps()[-1]) == ("accept", "agreement")
    assert gateway.home.ledger.verify().cosignatures and node.home.ledger.verify().cosignatures


def test_a_late_witness_of_the_same_loss_does_not_halt_again(gateway, enrol):
    nodes = [enrol("a"), enrol("b")]
    gateway.save()
    gateway.grow(9)
    for node in nodes:
        compare_ledgers(gateway, node)
    gateway.roll_back()
    for node, halts in zip(nodes, (True, False), strict=True):
        with pytest.raises(DisagreementError):
            compare_ledgers(gateway, node)
        assert actions.is_halted(gateway.home.store) == halts
        set_halted(gateway.home, gateway.place, halted=False)


def test_a_trusted_approver_accepts_a_restored_gateway_once(gateway, enrol, tmp_path):
    node = enrol("web")
    keys = {name: files.create(str(tmp_path / name), name) for name in ("ann", "stranger", "panel:a:b")}
    for name in ("ann", "panel:a:b"):
        entry = trust.Entry("approver", name, base64.b64encode(keys[name]).decode())
        trust.add(node.home, node.place, [entry])

    def stops():
        for _ in range(2):
            with pytest.raises(DisagreementError):
                compare_ledgers(gateway, node)

    gateway.save()
    gateway.grow(9)
    compare_ledgers(gateway, node)
    gateway.roll_back()
    for name in ("stranger", "panel:a:b"):
        acceptance.sign(gateway.home, str(tmp_path / name))
        stops()
    acceptance.sign(gateway.home, str(tmp_path / "ann"))
    signed = acceptance.latest(gateway.home)
    moved = replace(signed, checkpoint=gateway.grow().latest().note.decode())
    assert not acceptance.take(node.home, node.of(gateway), moved)
    for suffix in ("saved", "lost"):
        shutil.rmtree(f"{gateway.place.state}.{suffix}")
    gateway.save()
    gateway.grow(9)
    compare_ledgers(gateway, node)
    assert next(node.home.ledger.newest("watch")).fields["by"] == "ann"
    gateway.roll_back()
    stops()


def test_a_lying_node_stops_only_itself_and_cannot_spoil_the_ledger(gateway, enrol):
    node = enrol("web")
    home, theirs = gateway.home, node.home.ledger.latest()
    ours = home.ledger.latest().note
    for note in (theirs.note, ours.replace(b"\n3\n", b"\n2\n")):
        with pytest.raises(InterlockError):
            watch.hear(
                home, gateway.place, "web", node.enrolled, Seen(), theirs.signer.cosign(note, 1).decode()
            )
    for note in ("", ours.decode(), ours.decode().replace("\n3\n", "\n99\n")):
        for is_alarmed in (False, True):
            watch.hear(home, gateway.place, "web", node.enrolled, Seen(99, note, 0, is_alarmed), "")
    assert gateway.of(node).is_disputed
    assert not actions.is_halted(home.store)
    assert home.ledger.verify().cosignatures == ()
    assert "web says" in gateway.project.interlock("ledger", "verify").out


def test_a_node_cannot_halt_a_restored_gateway_again_and_again(gateway, enrol):
    node = enrol("web")
    gateway.save()
    lost = [gateway.grow(9).latest().note.decode() for _ in range(2)]
    gateway.roll_back()
    for note, halts in zip(lost, (True, False), strict=True):
        for is_alarmed in (True, False):
            watch.hear(
                gateway.home, gateway.place, "web", node.enrolled, Seen(9, note, 2**52, is_alarmed), ""
            )
        assert actions.is_halted(gateway.home.store) == halts
        set_halted(gateway.home, gateway.place, halted=False)


def test_a_node_that_floods_does_not_keep_another_waiting(gateway, enrol, monkeypatch):
    enrol("loud"), enrol("quiet")
    handlers, released, show = {}, threading.Event(), watch.show
    exchange.serve(SimpleNamespace(home=gateway.home, handlers=SimpleNamespace(on=handlers.__setitem__)))
    monkeypatch.setattr(
        watch, "show", lambda home, seen: (seen.size and released.wait(), show(home, seen))[1]
    )

    def compare(name, size):
        message = exchange.Compare(Seen(size))
        return handlers[type(message)](SimpleNamespace(node=name), message)

    async def run():
        flood = asyncio.gather(*(compare("loud", 1) for _ in range(40)))
        await asyncio.sleep(0)
        try:
            assert (await asyncio.wait_for(compare("quiet", 0), 10)).shown.note
        finally:
            released.set()
            await flood

    asyncio.run(run())
