"""Invitations, certificates and the roster, with a real gateway."""

import asyncio
import os
import signal
import socket
import ssl
import stat
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from itertools import count

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fleet_lab import Fleet, Node, until
from msgspec.structs import replace

from interlock.fleet import authority, roster
from interlock.fleet.authority import certificates
from interlock.fleet.invitation import Invitation
from interlock.fleet.link import dialler as diallers
from interlock.fleet.link import dialling, greetings, hub, membership
from interlock.fleet.link.dialler import Dialler
from interlock.fleet.link.greetings import Application, Challenge, Hello
from interlock.fleet.link.link import Handlers, LinkLostError, RefusedError, ShutOutError
from interlock.fleet.roster import enrolment
from interlock.gate.actions import now_ms
from interlock.model.errors import InterlockError

HOUR = 3600 * 1000
PROFILE = roster.Profile("/srv/app", "/home/app", "/var/lib/interlock", "staged")
NUMBERS = count()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield fleet
    assert "fault" not in [line["event"] for line in fleet.gateway.log()]


@pytest.fixture
def new(fleet):
    """A home that has not joined."""
    return Node(fleet, f"n{next(NUMBERS)}")


@pytest.fixture
def node(fleet):
    return fleet.enrol(f"n{next(NUMBERS)}")


def join(node, invitation, **options):
    return asyncio.run(dialling.join(node.home, invitation, **options))


@contextmanager
def earlier(hours):
    with pytest.MonkeyPatch.context() as patch:
        for module in (certificates, enrolment):
            patch.setattr(module, "now_ms", lambda: now_ms() - hours * HOUR)
        yield


def joined_earlier(fleet, node, hours):
    home, key = fleet.gateway.home, Ed25519PrivateKey.generate()
    issuer, public = authority.current(home), key.public_key().public_bytes_raw()
    with earlier(hours):
        secret = fleet.invite(node.name).secret
        certificate = enrolment.certify(home, issuer, node.name, public, secret, node.home.ledger.vkey())
    member = membership.Membership(
        node.name,
        [fleet.address],
        issuer.roots[0],
        key.private_bytes_raw(),
        b"",
        certificate,
        home.ledger.vkey(),
    )
    membership.save(node.home, member)
    return member


async def soon(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


@asynccontextmanager
async def dialled(node, describe=lambda: PROFILE):
    dialler = Dialler(node.place, describe, print)
    dialler.running = asyncio.ensure_future(dialler.run())
    try:
        await soon(lambda: dialler.link or dialler.running.done())
        yield dialler
    finally:
        dialler.running.cancel()
        await asyncio.gather(dialler.running, return_exceptions=True)


def visit(node, condition=lambda: True):
    async def main():
        async with dialled(node) as dialler:
            if dialler.running.done():
                raise dialler.running.exception()
            await soon(lambda: node.listed.state == "online" and condition())

    asyncio.run(main())


async def greet(fleet, root, key=None, certificate=None):
    """Says hello with these credentials. Returns why the link ended, or None if it was welcomed."""
    tls, handlers = certificates.node_tls(root), Handlers()
    if key:
        certificates.present(tls, key, [certificate], str(fleet.root))
    welcomed = []
    handlers.on(greetings.Welcome, lambda link, _: (welcomed.append(True), link.close()))
    link = await dialling.connect(fleet.address, tls, handlers)
    link.post(Hello(greetings.VERSION, PROFILE))
    why = await link.wait()
    return None if welcomed else why


def test_a_node_joins_serves_and_is_revoked(fleet, new):
    operator = fleet.gateway.project
    invitation = operator.interlock("node", "invite", new.name.upper(), "--label", "Role=web, zone=b").out
    assert len(invitation.split()) == 1
    fleet[new.name] = new.start("join", invitation)
    listed = next(each for each in operator.json("node", "list") if each["name"] == new.name)
    assert (listed["state"], listed["labels"]) == ("online", {"role": "web", "zone": "b"})
    assert (listed["profile"]["workspace"], listed["ledger_key"]) == (
        new.place.workspace,
        new.home.ledger.vkey(),
    )
    assert f"this home is the node {new.name}." in new.project.interlock("node", "list").err
    assert membership.load(new.home).gateway_key == fleet.gateway.home.ledger.vkey()
    for secret in (new.project.state / "node.json", *operator.state.glob("authority/*")):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    second = new.project.start("node", "start")
    try:
        assert f"process {new.process.pid}" in second.stderr.readline()
    finally:
        second.terminate()
        second.communicate()
    operator.interlock("node", "revoke", new.name)
    assert new.process.wait(30) == 1
    assert "has revoked" in new.log()
    for side in (operator, new.project):
        side.interlock("ledger", "verify")


def test_an_invitation_works_once_and_only_for_its_name(fleet, new):
    invitation, other = fleet.invite(new.name), Node(fleet, f"{new.name}-thief")
    fleet.invite(other.name)
    for wrong in (replace(invitation, secret=bytes(32)), replace(invitation, name=other.name)):
        with pytest.raises(ShutOutError, match="used, replaced or withdrawn"):
            join(other, wrong)
    member = join(new, invitation)
    with pytest.raises(ShutOutError, match="used, replaced or withdrawn"):
        join(other, invitation)
    assert join(new, invitation) == member
    assert membership.read(other.home) is None
    with pytest.raises(InterlockError, match="has joined already"):
        fleet.invite(new.name)


def test_an_invitation_that_is_expired_replaced_or_revoked_is_refused(fleet, new):
    with earlier(2):
        expired = fleet.invite(new.name)
    with pytest.raises(ShutOutError, match="expired"):
        join(new, expired)
    first, second = fleet.invite(new.name), fleet.invite(new.name)
    with pytest.raises(ShutOutError):
        join(new, first)
    roster.revoke(fleet.gateway.home, fleet.gateway.place, new.name)
    with pytest.raises(ShutOutError):
        join(new, second)


def test_a_join_whose_answer_was_lost_can_be_repeated(fleet, new, monkeypatch):
    invitation, apply = fleet.invite(new.name), dialling.apply

    async def lost(*arguments):
        await apply(*arguments)
        raise LinkLostError("lost")

    with monkeypatch.context() as patch, pytest.raises(LinkLostError):
        patch.setattr(dialling, "apply", lost)
        join(new, invitation)
    join(new, invitation)
    visit(new)


def test_a_home_is_one_node(fleet, node):
    before, invitation = membership.load(node.home), fleet.invite(f"{node.name}-twin")
    with pytest.raises(InterlockError, match="has joined already"):
        join(node, invitation)
    with pytest.raises(ShutOutError, match=f"joined already as {node.name}"):
        join(node, invitation, replacing=True)
    assert membership.load(node.home) == before
    with pytest.raises(ShutOutError, match="gateway's home"):
        join(fleet.gateway, invitation)


def test_an_invitation_survives_mail_and_a_slip_is_named(fleet):
    invitation = fleet.invite("mailed")
    text = invitation.text()
    wrapped = "\r\n".join(text[start : start + 72] for start in range(0, len(text), 72))
    assert Invitation.parse(f'\ufeff "{wrapped}"\r\n') == invitation
    slipped = text[:200] + "AB"[text[200] == "A"] + text[201:]
    for wrong in ("", text[:-6], text[4:], slipped, "iln_\udcff"):
        with pytest.raises(InterlockError, match="not an invitation"):
            Invitation.parse(wrong)


def test_neither_a_node_nor_another_authority_passes_for_the_gateway(fleet, node, new):
    member, invitation, heard = membership.load(node.home), fleet.invite(new.name), []
    stranger, issuer = Ed25519PrivateKey.generate(), authority.current(fleet.gateway.home)
    root = certificates.for_authority(stranger, stranger.public_key())
    posers = [certificates.gateway_tls(stranger, [root], [root], str(fleet.root))[0]]
    named_so = certificates.for_node(
        issuer.key, certificates.GATEWAY_NAME, certificates.read(member.certificate).key
    )
    for certificate in (member.certificate, named_so):
        posers.append(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        certificates.present(posers[-1], member.private_key, [certificate], str(fleet.root))
    posers.append(
        certificates.gateway_tls(member.private_key, [member.certificate], [root], str(fleet.root))[0]
    )

    async def main(tls):
        def hear(_, writer):
            heard.append(True)
            writer.close()

        async with await asyncio.start_server(hear, "127.0.0.1", 0, ssl=tls) as server:
            await dialling.join(new.home, invitation, [f"127.0.0.1:{server.sockets[0].getsockname()[1]}"])

    for tls in posers:
        with pytest.raises(LinkLostError, match="is not a gateway"):
            asyncio.run(main(tls))
    assert not heard


def test_only_the_pinned_key_with_a_valid_certificate_is_admitted(fleet, node, new):
    member, other = membership.load(node.home), Ed25519PrivateKey.generate()
    issuer, public = authority.current(fleet.gateway.home), other.public_key().public_bytes_raw()
    own, expired = certificates.read(member.certificate).key, joined_earlier(fleet, new, 25)
    assert asyncio.run(greet(fleet, member.authority, member.private_key, member.certificate)) is None
    for credentials in (
        (),
        (other, certificates.for_node(issuer.key, node.name, public)),  # as with a stolen authority
        (member.private_key, certificates.for_node(other, node.name, own)),
        (expired.private_key, expired.certificate),
    ):
        assert asyncio.run(greet(fleet, member.authority, *credentials))


def test_an_application_must_be_signed_for_its_own_connection(fleet, node):
    member = membership.load(node.home)
    public, tls = certificates.read(member.certificate).key, certificates.node_tls(member.authority)

    async def main(**wrong):
        link = await dialling.connect(fleet.address, tls, Handlers())
        right = {"challenge": await link.ask(Challenge(), bytes), "gateway_certificate": link.certificate}
        signature = member.private_key.sign(greetings.to_sign(**right | wrong, name=node.name))
        try:
            return await link.ask(Application(node.name, public, signature), greetings.Certified)
        finally:
            link.close()

    assert asyncio.run(main()).certificate == member.certificate
    for wrong in ({"challenge": bytes(32)}, {"gateway_certificate": member.certificate}):
        with pytest.raises(RefusedError, match="not signed"):
            asyncio.run(main(**wrong))


@pytest.mark.parametrize("hours", [13, 25, 29 * 24])
def test_a_certificate_is_renewed_even_after_its_expiry(fleet, new, hours):
    joined_earlier(fleet, new, hours)
    visit(
        new, lambda: certificates.read(membership.load(new.home).certificate).expires > now_ms() + 23 * HOUR
    )
    assert new.listed.expires > now_ms() + 23 * HOUR


def test_a_certificate_from_a_clock_that_was_ahead_is_replaced(fleet, new):
    joined_earlier(fleet, new, -72)
    visit(new)
    assert new.listed.expires < now_ms() + 25 * HOUR


@pytest.mark.slow
def test_a_gateway_that_began_with_its_clock_ahead_comes_right(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "BEAT_SECONDS", 0.05)
    fleet = Fleet(tmp_path)

    async def main(listener):
        fleet.address = f"127.0.0.1:{listener.getsockname()[1]}"
        with earlier(-72):
            ahead = hub.Hub(fleet.gateway.place, [listener], [], lambda *_, **__: None)
        async with ahead.serving():
            joined_earlier(fleet, node := Node(fleet, "web"), 0)
            async with dialled(node):
                assert node.listed.state == "online"

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(main(listener))


def test_a_node_that_was_away_too_long_needs_an_invitation_and_keeps_its_labels(fleet, new):
    joined_earlier(fleet, new, 32 * 24)
    roster.label(fleet.gateway.home, fleet.gateway.place, new.name, {"role": "db"}, [])
    assert new.listed.state == "lapsed"
    with pytest.raises(ShutOutError, match="more than 30 days"):
        visit(new)
    join(new, fleet.invite(new.name), replacing=True)
    visit(new)
    assert new.listed.labels == {"role": "db"}


def test_a_revoked_key_stays_out_when_its_name_is_used_again(fleet, node):
    old = membership.load(node.home)
    roster.revoke(fleet.gateway.home, fleet.gateway.place, node.name)
    join(node, fleet.invite(node.name), replacing=True)
    assert isinstance(
        asyncio.run(greet(fleet, old.authority, old.private_key, old.certificate)), ShutOutError
    )
    with pytest.raises(ShutOutError):
        asyncio.run(dialling.apply(fleet.address, old))


def test_every_node_follows_the_authority_through_rotations(fleet, node, new):
    home, invitation = fleet.gateway.home, fleet.invite(new.name)
    away, lapsed = fleet.enrol(f"{node.name}-away"), Node(fleet, f"{node.name}-expired")
    joined_earlier(fleet, lapsed, 48)
    first = authority.current(home)

    async def main():
        async with dialled(node) as dialler:
            link = dialler.link
            for _ in range(2):
                root = authority.rotate(home).roots[0]
                await soon(lambda root=root: dialler.membership.authority == root)
            assert dialler.link is link and link.is_up
            return root

    root = asyncio.run(main())
    join(new, invitation)
    for each in (node, new, away, lapsed):
        visit(each, lambda each=each: membership.load(each.home).authority == root)
        assert certificates.is_issued_by(membership.load(each.home).certificate, root)
    assert os.listdir(first.folder) == [f"{authority.current(home).name}.key"]

    async def pose():
        async with await asyncio.start_server(print, "127.0.0.1", 0, ssl=first.tls()[0]) as server:
            await dialling.apply(
                f"127.0.0.1:{server.sockets[0].getsockname()[1]}", membership.load(away.home)
            )

    with pytest.raises(LinkLostError, match="is not a gateway"):
        asyncio.run(pose())


def test_a_lost_key_of_the_authority_is_never_replaced_silently(new):
    os.unlink(f"{(first := authority.current(new.home)).folder}/{first.name}.key")
    for attempt in (authority.current, authority.rotate):
        with pytest.raises(authority.MissingKeyError):
            attempt(new.home)
    assert not authority.rotate(new.home, lost_key=True).is_vouched_for
    assert authority.rotate(new.home, lost_key=True).is_vouched_for


def test_the_roster_follows_a_node(fleet, node, monkeypatch):
    monkeypatch.setattr(diallers, "LOOK_SECONDS", 0.02)
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    member = membership.load(node.home)
    membership.save(
        node.home, replace(member, addresses=[f"127.0.0.1:{closed.getsockname()[1]}", fleet.address])
    )
    profiles = [PROFILE]

    async def main():
        async with dialled(node, lambda: profiles[-1]) as dialler:
            assert node.listed.gateway in roster.gateways(fleet.gateway.home)
            profiles.append(replace(PROFILE, skills={"count": "ab" * 32}))
            await soon(lambda: node.listed.profile == profiles[-1])
            ousted = dialler.link
            assert await greet(fleet, member.authority, member.private_key, member.certificate) is None
            await soon(lambda: not ousted.is_up and dialler.link not in (None, ousted))

    with closed:
        asyncio.run(main())
    node.until("offline")


def test_strangers_get_little_time_and_room(new, monkeypatch):
    monkeypatch.setattr(hub, "GREETING_SECONDS", 1)

    async def main(listener):
        host, port = listener.getsockname()
        own = hub.Hub(new.place, [listener], [], lambda *_, **__: None)
        tls = certificates.node_tls(authority.current(new.home).roots[0])
        async with own.serving():
            silent = await asyncio.open_connection(host, port)
            idle, talkative = [await dialling.connect(f"{host}:{port}", tls, Handlers()) for _ in range(2)]
            for _ in range(500):
                talkative.post(Challenge())
            assert "too much" in str(await talkative.wait())
            await idle.wait()
            assert await silent[0].read() == b""
            silent[1].close()
            await soon(lambda: not len(own.strangers))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(asyncio.wait_for(main(listener), 8))


@pytest.mark.parametrize(
    "text", ["role", "role=", "=web", "a=1,a=2", "rôle=web", "a=b c", "a=\x1b[2J", "a=\udcff"]
)
def test_what_is_no_label_is_refused(text):
    with pytest.raises(InterlockError):
        roster.parse_labels([text])


def test_admins_manage_the_roster_over_http_and_overseers_read_it(fleet, new):
    admin, auditor = fleet.gateway.client("root", "admin"), fleet.gateway.client("audra", "auditor")
    made = admin.post("/v1/nodes", json={"name": new.name, "labels": {"a": "1", "b": "2"}}).json()
    join(new, Invitation.parse(made["invitation"]))
    path = f"/v1/nodes/{new.name}"
    assert admin.post(f"{path}/labels", json={"add": {"c": "3"}, "remove": ["a"]}).status_code == 200
    assert auditor.get(path).json()["labels"] == {"b": "2", "c": "3"}
    assert auditor.get("/v1/nodes/nobody").status_code == 404
    assert fleet.gateway.client().get("/v1/nodes").status_code == 403
    approver = fleet.gateway.client("ann", "approver")
    for change in ("/v1/nodes", f"{path}/labels", f"{path}/revoke"):
        assert approver.post(change, json={}).status_code == 403
    assert admin.post(f"{path}/revoke").json()["state"] == "revoked"
    revoked = sum(each["state"] == "revoked" for each in auditor.get("/v1/nodes").json())
    assert f'interlock_nodes{{state="revoked"}} {revoked}.0' in auditor.get("/metrics").text


@pytest.mark.slow
def test_both_ends_come_back_after_a_crash(fleet):
    node = fleet.add("survivor")
    before = node.listed.gateway
    fleet.stop_gateway(signal.SIGKILL)
    fleet.start_gateway()
    until(lambda: node.listed.gateway not in (None, before))
    node.stop(signal.SIGKILL)
    node.until("offline")
    node.start()
    assert fleet.stop_gateway() == 0
    assert node.listed.state == "offline"
    fleet.start_gateway()
    node.until("online")
    assert node.stop() == 0


def test_a_link_ends_with_its_certificate_and_a_stale_row_is_cleared(fleet, node, monkeypatch):
    monkeypatch.setattr(hub, "BEAT_SECONDS", 0.02)
    member, store = membership.load(node.home), fleet.gateway.home.store

    def change(assignments, *values):
        store.write(
            lambda tx: tx.execute(f"UPDATE nodes SET {assignments} WHERE name = ?", (*values, node.name))
        )

    async def main(listener):
        second, events = hub.Hub(fleet.gateway.place, [listener], [], lambda *_, **__: None), []
        second.on_up.append(lambda link: events.append(("up", link.node)))
        second.on_down.append(lambda link: events.append(("down", link.node)))
        async with second.serving():
            change("gateway = ?, link = 'gone'", second.id)
            await soon(lambda: node.listed.state == "offline")
            async with dialled(node):
                assert node.listed.gateway == second.id
                change("expires = ?", now_ms())
                await soon(lambda: len(events) == 3)
                # Another gateway takes the node over.
                await greet(fleet, member.authority, member.private_key, member.certificate)
                await soon(lambda: len(events) >= 4)
        assert events[:4] == [("up", node.name), ("down", node.name)] * 2
        assert second.id not in roster.gateways(fleet.gateway.home)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        membership.save(node.home, replace(member, addresses=[f"127.0.0.1:{listener.getsockname()[1]}"]))
        asyncio.run(main(listener))


@pytest.mark.slow
def test_a_gateway_waits_for_the_port_of_one_that_is_dying(tmp_path):
    fleet = Fleet(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as dying, ThreadPoolExecutor() as threads:
        fleet.port = dying.getsockname()[1]
        starting = threads.submit(fleet.start_gateway)
        until((fleet.gateway.project.state / "ledger.key").exists)
        time.sleep(0.5)
        dying.close()
        starting.result()
    assert fleet.stop_gateway() == 0


@pytest.mark.slow
def test_of_machines_that_race_with_one_pasted_invitation_one_joins(fleet):
    pasted = textwrap.indent(textwrap.fill(fleet.invite("raced").text(), 70), "> ").split()
    racers = [Node(fleet, f"racer-{n}").start("join", "--no-start", *pasted, wait=False) for n in range(3)]
    assert sorted(each.process.wait(60) for each in racers) == [0, 1, 1]
    assert sum("has been used" in each.log() for each in racers) == 2
