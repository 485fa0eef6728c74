"""One ledger as the witness of another: what it last saw, and whether the two sides agree.

A peer is a node's name, or `GATEWAY`. Cosigning writes no record, or the two would never stop growing.
"""

from contextlib import suppress
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from interlock.fleet import roster
from interlock.formats import checkpoint, merkle
from interlock.formats.checkpoint import Checkpoint
from interlock.formats.note import NoteError, Verifier
from interlock.gate import actions
from interlock.gate.admit import set_halted
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import operator
from interlock.ledger import attestations, tree
from interlock.ledger.attestations import Cosignature
from interlock.ledger.verify import open_earlier
from interlock.model.errors import InterlockError
from interlock.model.receipt import Receipt
from interlock.store import Store, Transaction

GATEWAY = "gateway"
_IF_RESTORED = "Find out why. If it was restored on purpose, run"
_SKEW_MS = 3600_000
_SCHEMA = ("CREATE TABLE watched (peer TEXT PRIMARY KEY, state BYTEA NOT NULL)",)

Note = Annotated[str, Meta(max_length=2**17)]
Number = Annotated[int, Meta(ge=0, lt=2**53)]


class DisagreementError(InterlockError):
    """A ledger was rolled back or forked, and no person has accepted that yet."""


class RetiredKeyError(InterlockError):
    """A receipt proves nothing any more, and disproves nothing. The peer can give a new one."""


class Seen(Struct, frozen=True):
    """What a witness tells a ledger of the latest checkpoint that it believes."""

    size: Number = 0
    note: Note = ""
    time: Number = 0
    """When it first saw it, in milliseconds since the epoch."""
    is_alarmed: bool = False


class Shown(Struct, frozen=True):
    """A ledger's latest checkpoint, and the proof that it extends that of `since` records."""

    note: Note
    since: Number
    proof: Annotated[list[bytes], Meta(max_length=128)]


class Watched(Struct, frozen=True):
    peer: str
    enrolled: str
    key: str
    """The enrolled key, or its latest successor."""
    seen: Seen = Seen()
    root: bytes = merkle.EMPTY_ROOT
    alarm: str = ""
    """What is wrong with the peer's ledger."""
    shown: str = ""
    """The checkpoint that raised the alarm."""
    is_disputed: bool = False
    """Whether the peer holds that our ledger was rolled back or forked."""
    is_proven: bool = False
    """Whether it has shown that with a checkpoint of our own."""

    def disagreement(self) -> DisagreementError | None:
        is_gateway = self.peer == GATEWAY
        who, here = ("the gateway", "the node") if is_gateway else (f"the node {self.peer}", "the gateway")
        if self.alarm:
            return DisagreementError(
                f"the ledger of {who} {self.alarm}",
                hint=f"{_IF_RESTORED} `interlock ledger accept {self.peer}` on {here}.",
            )
        if self.is_disputed:
            for_all = (
                ""
                if is_gateway
                else ", or with `--key FILE` on the gateway for all nodes that trust that key"
            )
            return DisagreementError(
                f"{who} says that {here}'s ledger was rolled back or forked",
                hint=f"{_IF_RESTORED} `interlock ledger accept` on {who}{for_all}.",
            )
        return None


class Independent(NamedTuple):
    cosignature: Cosignature
    signed: Checkpoint
    time: int
    """Seconds since the epoch, by the witness's clock."""


class _MovedOnError(Exception):
    """Another process has changed what is known of the peer."""


def _tables(home: Home) -> Store:
    home.store.ensure("watch", _SCHEMA)
    return attestations.tables(home.store)


def _stored(source: Store | Transaction, peer: str) -> Watched | None:
    rows = source.query("SELECT state FROM watched WHERE peer = ?", (peer,))
    return msgspec.json.decode(rows[0][0], type=Watched) if rows else None


def _known(source: Store | Transaction, peer: str, enrolled: str) -> Watched:
    """A peer that is invited anew with another key starts afresh."""
    stored = _stored(source, peer)
    return stored if stored and stored.enrolled == enrolled else Watched(peer, enrolled, enrolled)


def known(home: Home, peer: str, enrolled: str) -> Watched:
    return _known(_tables(home), peer, enrolled)


def pinned(home: Home, peer: str, enrolled: str) -> str:
    """The key to verify the peer's word with. No key that it has retired is believed."""
    return known(home, peer, enrolled).key


def key_for(home: Home, peer: str, enrolled: str, receipt: Receipt | None) -> str:
    """As `pinned`. Raises if the receipt's key has been retired, as it can be while that is on its way."""
    key = pinned(home, peer, enrolled)
    if receipt and key != enrolled:
        with suppress(NoteError):
            if key not in checkpoint.follow(receipt.checkpoint.encode(), Verifier.parse(enrolled))[1].vkeys:
                raise RetiredKeyError(f"{peer} has changed its key since this receipt", hint="Tell it again.")
    return key


def check(home: Home, peer: str, enrolled: str) -> None:
    """Raises if work with the peer has to wait for a person."""
    if error := known(home, peer, enrolled).disagreement():
        raise error


def listing(home: Home) -> list[Watched]:
    """The peers that are enrolled now."""
    from interlock.fleet.link import membership

    enrolled = {node.name: node.ledger_key for node in roster.listing(home) if node.state != "revoked"}
    if member := membership.read(home):
        enrolled[GATEWAY] = member.gateway_key
    rows = _tables(home).query("SELECT state FROM watched ORDER BY peer")
    stored = (msgspec.json.decode(state, type=Watched) for (state,) in rows)
    return [each for each in stored if enrolled.get(each.peer) == each.enrolled]


def _save(home: Home, old: Watched, new: Watched, step: str = "", **fields: object) -> None:
    """With a record, if `step` names one."""

    def save(tx: Transaction) -> None:
        if _known(tx, old.peer, old.enrolled) != old:
            raise _MovedOnError
        tx.execute(
            "INSERT INTO watched VALUES (?, ?) ON CONFLICT (peer) DO UPDATE SET state = excluded.state",
            (new.peer, msgspec.json.encode(new)),
        )

    try:
        if step:
            home.ledger.append("watch", "", {"peer": new.peer, "step": step, **fields}, also=save)
        elif new != old:
            home.store.write(save)
    except _MovedOnError:
        raise InterlockError(
            f"what is known of {old.peer} has changed meanwhile", hint="Try again."
        ) from None


def _step_to(old: Watched, note: str, signed: Checkpoint, key: str) -> Watched:
    seen = Seen(signed.size, note, actions.now_ms())
    return replace(old, key=key, seen=seen, root=signed.root, alarm="", shown="")


def _follow(note: str, key: str) -> tuple[Checkpoint, str]:
    signed, succession = checkpoint.follow(note.encode(), Verifier.parse(key))
    return signed, succession.current.vkey


def _problem(old: Watched, shown: Shown, signed: Checkpoint) -> str:
    if signed.size < old.seen.size:
        return f"went back from {old.seen.size} records to {signed.size}"
    try:
        if old.seen.size:
            merkle.check_consistency(old.seen.size, signed.size, old.root, signed.root, shown.proof)
    except merkle.ProofError:
        return f"has forked: its first {old.seen.size} records are not those that were seen"
    return ""


def witness(home: Home, peer: str, enrolled: str, shown: Shown) -> str:
    """The peer's checkpoint, cosigned, if it extends what was seen. If not, the alarm is raised."""
    old = known(home, peer, enrolled)
    if old.alarm:
        return ""
    if shown.since != old.seen.size:
        raise InterlockError("the proof is not from the checkpoint that was last seen", hint="Try again.")
    try:
        signed, key = _follow(shown.note, old.key)
        problem = _problem(old, shown, signed)
    except NoteError:
        problem = "is signed with a retired key, or an unknown one"
    if problem:
        new = replace(old, alarm=problem, shown=shown.note, seen=replace(old.seen, is_alarmed=True))
        _save(home, old, new, "alarm", problem=problem, seen=old.seen.note, shown=shown.note)
        return ""
    if shown.note != old.seen.note:
        # Durable before the cosignature leaves, or a crash could have this witness sign two histories.
        _save(home, old, _step_to(old, shown.note, signed, key), "rotation" * (key != old.key), key=key)
    return home.ledger.latest().signer.cosign(shown.note.encode(), actions.now_ms() // 1000).decode()


def go_on_from(home: Home, old: Watched, note: str, key: str, by: str) -> Watched:
    """Believe this checkpoint in place of all that was seen. Raises NoteError unless `key` verifies it."""
    new = _step_to(old, note, *_follow(note, key))
    _save(home, old, new, "accept", by=by, shown=note)
    return new


def accept(home: Home, old: Watched) -> Watched:
    """A person's word that the peer's ledger goes on from the checkpoint that raised the alarm."""
    try:
        # From the enrolled key, since a backup can be older than a rotation.
        return go_on_from(home, old, old.shown, old.enrolled, operator())
    except NoteError:
        raise InterlockError(
            f"{old.peer} signs with neither the key that it enrolled with nor a successor",
            hint="Invite the node again.",
        ) from None


def show(home: Home, seen: Seen) -> Shown:
    _, note, signed, _ = home.ledger.latest()
    can_prove = 0 < seen.size <= signed.size
    proof = merkle.prove_consistency(seen.size, signed.size, tree.subtrees(home.store)) if can_prove else []
    return Shown(note.decode(), seen.size, proof)


def hear(home: Home, place: Place, peer: str, enrolled: str, seen: Seen, cosigned: str) -> None:
    """Take in what the peer thinks of our ledger. Its word stops work with it, and only proof stops all."""
    old = known(home, peer, enrolled)
    if cosigned and not old.alarm:
        _keep(home, Cosignature(peer, old.key, cosigned))
    if old.is_disputed == seen.is_alarmed:
        return
    is_proven = seen.is_alarmed and _is_lost(home, seen.note)
    if is_proven and not actions.is_halted(home.store) and not _was_dealt_with(home, peer, seen.time):
        set_halted(home, place, halted=True, by=f"witness:{peer}")
    evidence = {"seen": seen.note} if is_proven else {}
    step = "dispute" if seen.is_alarmed else "agreement"
    _save(home, old, replace(old, is_disputed=seen.is_alarmed, is_proven=is_proven), step, **evidence)


def _is_lost(home: Home, note: str) -> bool:
    """Whether our own key has signed records that we do not have."""
    with suppress(NoteError):
        return not tree.extends(home.store, _follow(note, home.ledger.vkey())[0])
    return False


def _was_dealt_with(home: Home, peer: str, time: int) -> bool:
    """After a halt since `time`, each further witness of the same loss must not halt all work again.

    The time is only the peer's word, and a lost checkpoint stays proof for ever. So no peer halts twice.
    """
    if actions.select(home.store, "agent = ? LIMIT 1", f"witness:{peer}"):
        return True
    rows = actions.select(
        home.store, "created > ? AND (agent LIKE ? OR agent LIKE ?)", time, "operator:%", "witness:%"
    )
    tools = (record.fields.get("tool") for row in rows for record in home.ledger.of_action(row.id))
    return any(tool in ("interlock halt", "interlock ledger restore") for tool in tools)


def _keep(home: Home, cosignature: Cosignature) -> None:
    """Only what `ledger verify` will pass, or a peer could make that fail."""
    signed, time = cosignature.open()
    open_earlier(cosignature.note.encode(), home.ledger.latest().succession, "the cosigned checkpoint")
    if not tree.extends(home.store, signed):
        raise InterlockError(f"{cosignature.witness} cosigned another checkpoint than it was shown")
    if time * 1000 < actions.now_ms() + _SKEW_MS:
        home.store.write(lambda tx: attestations.keep(tx, cosignature.witness, cosignature))


def independent(home: Home, size: int = 0) -> list[Independent]:
    """The latest cosignatures that cover `size` records, largest first, and one for each witness's ledger.

    A witness that is revoked or disagrees does not count, nor does a copy of this ledger.
    """
    keys = {each.peer: each.key for each in listing(home) if not each.disagreement()}
    own, found = home.ledger.latest().signed.origin, {}
    for each in attestations.cosignatures(home.store):
        if keys.get(each.witness) == each.key and (name := Verifier.parse(each.key).name) != own:
            signed, time = each.open()
            if signed.origin == own and signed.size >= size and tree.extends(home.store, signed):
                found[name] = Independent(each, signed, time)
    return sorted(found.values(), key=lambda each: -each.signed.size)
