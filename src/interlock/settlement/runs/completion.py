"""The completion receipt: one file that shows a run was quoted, funded, passed and paid."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final, Literal, NamedTuple

import msgspec
from msgspec import Struct

from interlock.formats import canonical
from interlock.formats.money import Amount, coarse
from interlock.ledger import Record, open_signed, verify_receipt
from interlock.ledger.verify import follow_checkpoint, open_key
from interlock.model.errors import VerificationError
from interlock.model.receipt import Receipt
from interlock.settlement import books
from interlock.settlement.books import Posting, Transfer
from interlock.settlement.runs import rules
from interlock.settlement.runs.quote import Quote

if TYPE_CHECKING:
    from cryptography.x509 import Certificate

FORMAT: Final = "interlock-completion/v1"
MAX_BYTES: Final = 16 * 2**20
_HINT: Final = "Ask whoever gave it to you for the file that `interlock money receipt` wrote."


class Proved(Struct, frozen=True, forbid_unknown_fields=True):
    """A `Receipt` without the checkpoint, which all share."""

    record: str
    index: int
    proof: tuple[str, ...]


class Stamp(Struct, frozen=True, forbid_unknown_fields=True):
    reply: bytes
    """The authority's, in DER, over the checkpoint's bytes."""
    root: bytes


class Completion(Struct, frozen=True, forbid_unknown_fields=True):
    format: Literal["interlock-completion/v1"]
    checkpoint: str
    escrow: Proved
    outcome: Proved
    payout: Proved
    stamp: Stamp | None
    seal: str
    """Each part proves itself, but without this a stamp could be dropped or exchanged for a later one."""


class Time(NamedTuple):
    seconds: int
    """Since the epoch."""
    authority: str | None
    """None if it is only the clock of the machine that paid."""
    pinned: bool
    """Whether the caller supplied the authority's root."""


class Completed(NamedTuple):
    quote: Quote
    charged: Amount
    postings: tuple[Posting, ...]
    """The payout's."""
    executor: str
    validator: str
    time: Time

    def as_json(self) -> dict[str, object]:
        quote = self.quote
        return {
            **{name: getattr(quote, name) for name in ("action", "payer", "vendor", "skill", "hash")},
            "charged": self.charged.decimal,
            "currency": coarse(self.charged.currency),
            "postings": {each.account: each.amount.decimal for each in self.postings},
            "executor": self.executor,
            "validator": self.validator,
            "time": self.time._asdict(),
        }


def sealed_text(document: dict[str, object]) -> str:
    return (
        f"{FORMAT}\n{canonical.digest({name: part for name, part in document.items() if name != 'seal'})}\n"
    )


def _refused(problem: str) -> VerificationError:
    return VerificationError(f"the completion receipt {problem}", hint=_HINT)


def verify(saved: bytes, key: str, roots: "Sequence[Certificate] | None" = None) -> Completed:
    """Against the ledger's key or an earlier one. With `roots`, it must be stamped under one of them."""
    if len(saved) > MAX_BYTES:
        raise _refused(f"is larger than {MAX_BYTES >> 20} MiB")
    try:
        document = canonical.decode(saved.decode("utf-8-sig"))
        file, text = msgspec.convert(document, Completion), sealed_text(document)
    except UnicodeDecodeError:
        raise _refused("is not UTF-8 text") from None
    except ValueError as error:
        raise _refused(f"is not well formed: {error}") from error
    if open_signed(file.seal.encode(), key)[0] != text:
        raise _refused("was changed: its seal is over other content")
    keys = follow_checkpoint(file.checkpoint.encode(), open_key(key), "the checkpoint")[1].vkeys
    escrow, outcome, payout = (_record(file, kind, key) for kind in ("escrow", "outcome", "payout"))
    if not escrow.action == outcome.action == payout.action:
        raise _refused("has records of different runs")
    if not escrow.index < min(outcome.index, payout.index):
        raise _refused("has a run that ended before it was funded")
    try:
        put, taken = (msgspec.convert(each.fields[books.FIELD], Transfer) for each in (escrow, payout))
        funded = rules.funded(escrow.action, escrow.fields, put, keys)
        charged = rules.paid(funded, outcome.fields, payout.fields, taken, keys)
    except rules.RuleError as error:
        raise _refused(str(error)) from error
    except (KeyError, ValueError) as error:
        raise _refused(f"has a record that is not well formed: {error}") from error
    signers = payout.fields["executor"], payout.fields["validator"]
    return Completed(funded.quote, charged, taken.postings, *signers, _time(file, payout, roots))


def _record(file: Completion, kind: str, key: str) -> Record:
    part: Proved = getattr(file, kind)
    record = verify_receipt(Receipt(part.record, part.index, part.proof, file.checkpoint), key)
    if record.kind != kind:
        raise _refused(f"has a record of kind {record.kind!r} as its {kind}")
    return record


def _time(file: Completion, payout: Record, roots: "Sequence[Certificate] | None") -> Time:
    if file.stamp is None:
        if roots is not None:
            raise VerificationError(
                "the completion receipt has no authority's time stamp",
                hint="Ask for one that was made with --authority.",
            )
        return Time(payout.time // 1000, None, pinned=False)
    from interlock.ledger import stamping

    trusted = [stamping.read_root(file.stamp.root)] if roots is None else roots
    vouched = stamping.check(file.stamp.reply, file.checkpoint.encode(), trusted)
    return Time(vouched.time, vouched.authority, pinned=roots is not None)
