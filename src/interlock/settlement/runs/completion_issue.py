"""Makes a completion receipt from the live ledger. It has no details, so erasing them does not affect it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from interlock.formats import merkle
from interlock.formats.note import to_base64
from interlock.gate.home import Home
from interlock.ledger import Record, tree
from interlock.settlement.books import MoneyError
from interlock.settlement.runs.completion import FORMAT, Proved, Stamp, sealed_text, verify

if TYPE_CHECKING:
    from cryptography.x509 import Certificate


def issue(home: Home, action: str, authority: "tuple[str, Sequence[Certificate]] | None" = None) -> bytes:
    """`authority` is the address of an RFC 3161 authority, and the roots that it must lead to."""
    records = _paid(home, action)
    signer, checkpoint, signed, _ = home.ledger.latest()
    parts: dict[str, Any] = {"format": FORMAT, "checkpoint": checkpoint.decode()}
    for record in records:
        # The ledger's own proofs may each lead to another checkpoint, if it is being written to.
        proof = merkle.prove_inclusion(record.index, signed.size, tree.subtrees(home.store))
        leaf = home.ledger.receipt(record.index).record
        parts[record.kind] = Proved(leaf, record.index, tuple(map(to_base64, proof)))
    parts["stamp"] = None
    if authority:
        from interlock.ledger import stamping

        vouched = stamping.stamp(checkpoint, *authority)
        parts["stamp"] = Stamp(vouched.reply, vouched.root)
    document = msgspec.to_builtins(parts)
    document["seal"] = home.ledger.sign(sealed_text(document)).decode()
    saved = msgspec.json.format(msgspec.json.encode(document)) + b"\n"
    verify(saved, signer.verifier.vkey)
    return saved


def _paid(home: Home, action: str) -> list[Record]:
    records = home.ledger.of_action(action)
    of_kind = {each.kind: each for each in records if each.kind != "outcome" or each.fields.get("passed")}
    if {"escrow", "outcome", "payout"} <= of_kind.keys():
        return [of_kind["escrow"], of_kind["outcome"], of_kind["payout"]]
    if "refund" in of_kind:
        why = f"was refunded ({of_kind['refund'].fields['why']})"
    else:
        why = "has not been paid yet" if "escrow" in of_kind else "was not a priced run, or never started"
    raise MoneyError(
        f"{action[:12]} {why}, so it has no completion receipt",
        hint=f"Only a run that passed and was paid has one. `interlock show {action[:12]}` tells its story.",
    )
