"""Routes that prove what the ledger holds."""

from collections.abc import Callable

from msgspec import Struct

from interlock.formats import merkle
from interlock.formats.note import to_base64
from interlock.gate.reading import listing
from interlock.gate.receipts import receipt_of
from interlock.ledger import tree
from interlock.ledger.verify import open_checkpoint, open_key
from interlock.model.receipt import Receipt
from interlock.server.call import Call
from interlock.server.problems import RequestError
from interlock.server.route import EVERYONE, Count, Routes

routes = Routes()


class Key(Struct):
    vkey: str


class Head(Struct):
    """`checkpoint` is the signed note. `size` and `root` repeat what it says."""

    checkpoint: str
    size: int
    root: str


class Proof(Struct):
    """Hashes in base64, as RFC 9162 orders them, for the tree of `size` records."""

    size: int
    proof: list[str]


class Inclusion(Struct, forbid_unknown_fields=True):
    index: Count
    size: Count | None = None


class Consistency(Struct, forbid_unknown_fields=True):
    old: Count
    size: Count | None = None


@routes("GET", "/v1/actions/{id}/receipt", EVERYONE)
def action_receipt(call: Call, id: str) -> Receipt:
    """An action's latest record, with its inclusion proof and a signed checkpoint."""
    return receipt_of(call.home, call.find(id).id)


@routes("GET", "/v1/ledger/records/{index}", EVERYONE)
def record_receipt(call: Call, index: Count) -> Receipt:
    """One record, with its inclusion proof and a signed checkpoint."""
    if not listing.records(call.home, index, call.confined_to, 1)[0]:
        raise RequestError(404, f"there is no record {index}", hint="GET /v1/events gives the indexes.")
    return call.home.ledger.receipt(index)


@routes("GET", "/v1/ledger/key", EVERYONE)
def key(call: Call) -> Key:
    """The verifier key, in signed-note form."""
    return Key(call.home.ledger.vkey())


@routes("GET", "/v1/ledger/checkpoint", EVERYONE)
def checkpoint(call: Call) -> Head:
    """The latest signed checkpoint."""
    note = tree.require_head(call.home.store).checkpoint
    signed = open_checkpoint(note, open_key(call.home.ledger.vkey()), "the ledger's checkpoint")
    return Head(note.decode(), signed.size, to_base64(signed.root))


@routes("GET", "/v1/ledger/inclusion", EVERYONE)
def inclusion(call: Call, query: Inclusion) -> Proof:
    """Prove that a record is in the tree of `size` records, by default the latest."""
    return _prove(call, merkle.prove_inclusion, query.index, query.size)


@routes("GET", "/v1/ledger/consistency", EVERYONE)
def consistency(call: Call, query: Consistency) -> Proof:
    """Prove that the tree of `size` records, by default the latest, extends that of `old` records."""
    return _prove(call, merkle.prove_consistency, query.old, query.size)


def _prove(
    call: Call, prove: Callable[[int, int, merkle.Subtree], list[bytes]], position: int, size: int | None
) -> Proof:
    latest = listing.ledger_size(call.home)
    size, hint = latest if size is None else size, f"The ledger has {latest} records, numbered from 0."
    if size > latest:
        raise RequestError(400, f"there is no tree of {size} records", hint=hint)
    try:
        return Proof(size, list(map(to_base64, prove(position, size, tree.subtrees(call.home.store)))))
    except merkle.ProofError as error:
        raise RequestError(400, str(error), hint=hint) from error
