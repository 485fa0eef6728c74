"""What one action may cost, and how that will be divided. It is signed before any money moves."""

import os
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

import msgspec
from msgspec import Struct

from interlock.formats import canonical
from interlock.formats.money import Amount, coarse, decimals, fine, parse_number
from interlock.gate.actions import now_ms
from interlock.ledger import Ledger
from interlock.ledger.record import TAMPERED_HINT
from interlock.model.errors import VerificationError
from interlock.model.report import Cost, CostItem, CostState
from interlock.model.settings import MoneySettings
from interlock.settlement.runs.split import Share, split
from interlock.skills import declared
from interlock.skills.library import Pinned
from interlock.skills.skill import Ancestor, Metered, Price, Tokens

HEADER = "interlock quote v1"
BYTES_PER_TOKEN = 4
_MILLION = 10**6
_Signed = TypeVar("_Signed")


class Measured(Struct, frozen=True, forbid_unknown_fields=True):
    """By the executor, from outside the sandbox."""

    milliseconds: int = 0
    written: int = 0
    """Bytes of files with new content."""
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


class Quote(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    action: str
    """An action has one quote, so this is the quote's id too."""
    payer: str
    vendor: str
    skill: str
    """SKILL/PATHWAY."""
    hash: str
    steps: tuple[str, ...]
    """With `products`, what a passing run must show."""
    products: tuple[str, ...]
    fee: Amount
    metered: Metered | None
    tokens: Tokens | None
    most: Amount
    """The fee and the caps."""
    ancestors: tuple[Ancestor, ...]
    tax: str
    royalty: str
    holdback: str
    dispute_seconds: int
    expires: int
    task: bool = False
    """Whether a task's budget may have reserved it."""
    node: str = ""
    """For an order. Only its node knows how that has ended, so no lapse of time ends its escrow."""

    @property
    def has_lapsed(self) -> bool:
        return not self.node and self.expires <= now_ms()

    def items(self, measured: Measured | None = None) -> dict[str, Amount]:
        """Without measurements, the most that each can come to. Use is rounded up once for each item."""
        unit, used = self.fee.currency, measured or Measured()
        uses: dict[str, tuple[str, Fraction]] = {}
        if rates := self.metered:
            seconds, megabytes = Fraction(used.milliseconds, 1000), Fraction(used.written, _MILLION)
            due = parse_number(rates.second) * seconds + parse_number(rates.megabyte) * megabytes
            uses["metered"] = rates.cap, due + parse_number(rates.request) * used.requests
        if tokens := self.tokens:
            due = parse_number(tokens.input) * Fraction(used.input_tokens, _MILLION)
            due += parse_number(tokens.output) * Fraction(used.output_tokens, _MILLION)
            uses["tokens"] = tokens.cap, due
        items = {"fee": self.fee}
        for name, (text, due) in uses.items():
            cap, units = Amount.parse(text, unit), -(-due * 10 ** decimals(unit) // 1)
            items[name] = Amount(min(units, cap.units), unit) if measured else cap
        return items

    def charge(self, measured: Measured) -> Amount:
        return Amount(sum(each.units for each in self.items(measured).values()), self.fee.currency)

    def shares(self, charge: Amount) -> list[Share]:
        terms = MoneySettings(
            tax=self.tax, royalty=self.royalty, holdback=self.holdback, dispute_seconds=self.dispute_seconds
        )
        return split(charge.units, self.vendor, self.ancestors, terms)

    def cost(self, state: CostState, measured: Measured | None = None) -> Cost:
        """For people. A payout has measurements."""
        items = tuple(CostItem(name, amount.decimal) for name, amount in self.items(measured).items())
        charged = self.charge(measured) if measured else Amount(0, self.fee.currency)
        return Cost(state, coarse(self.most.currency), self.vendor, self.most.decimal, charged.decimal, items)


def make(
    action: str,
    payer: str,
    pinned: Pinned,
    pathway: str,
    values: Mapping[str, str],
    terms: MoneySettings,
    *,
    task: bool = False,
    node: str = "",
) -> Quote:
    """Of a pathway that has a price. `values` are its inputs, which say which products it owes."""
    chosen, name = pinned.skill.pathways[pathway], f"{pinned.name}/{pathway}"
    price = chosen.price
    assert price is not None
    fee, most = _bounds(price)
    return Quote(
        action=action,
        payer=payer,
        vendor=price.vendor,
        skill=name,
        hash=pinned.hash,
        steps=tuple(step.path for step in chosen.scripts),
        products=tuple(each for each in chosen.produces if declared.path(each, values) is not None),
        fee=fee,
        metered=price.metered,
        tokens=price.tokens,
        most=most,
        ancestors=pinned.skill.ancestors,
        tax=terms.tax,
        royalty=terms.royalty,
        holdback=terms.holdback,
        dispute_seconds=terms.dispute_seconds,
        expires=now_ms() + 1000 * terms.quote_seconds,
        task=task,
        node=node,
    )


@lru_cache(maxsize=256)
def _bounds(price: Price) -> tuple[Amount, Amount]:
    """The fee and the most. They are in credit if the price states anything that a minor unit cannot."""
    currency, parts = price.currency, [part for part in (price.metered, price.tokens) if part]
    texts = (price.amount, *(text for part in parts for text in msgspec.structs.astuple(part)))
    is_whole = all((parse_number(text) * 10 ** decimals(currency)).denominator == 1 for text in texts)
    fee = Amount.parse(price.amount, currency if is_whole else fine(currency))
    return fee, sum((Amount.parse(part.cap, fee.currency) for part in parts), fee)


def tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)


def input_size(workspace: str, pinned: Pinned, pathway: str, values: Mapping[str, str]) -> int:
    """The bytes of a run's inputs. A path stands for the files at it."""
    inputs, size = pinned.skill.pathways[pathway].inputs, 0
    for name, value in values.items():
        if inputs[name].type != "path":
            size += len(os.fsencode(value))
            continue
        top = os.path.join(workspace, value)
        paths = [top]
        for folder, folders, files in os.walk(top):
            folders[:] = set(folders) - {".git"}
            paths += (f"{folder}/{file}" for file in files)
        for path in filter(os.path.isfile, paths):
            with suppress(OSError):
                size += os.path.getsize(path)
    return size


def text_of(header: str, value: object) -> str:
    """What is signed: a line with its purpose, and a line of canonical JSON."""
    return f"{header}\n{canonical.encode(msgspec.to_builtins(value), floats=False).decode()}\n"


def value_in(text: str, header: str, kind: type[_Signed]) -> _Signed:
    first, _, rest = text.partition("\n")
    with suppress(ValueError):
        if first == header:
            return msgspec.json.decode(rest.partition("\n")[0], type=kind)
    raise VerificationError(f"this is no well-formed `{header}`", hint=TAMPERED_HINT)


def sign(ledger: Ledger, quote: Quote) -> dict[str, str]:
    """The fields of a record that carries it."""
    # The key first: after a rotation in between, the note still opens with that one.
    return {"key": ledger.vkey(), "quote": ledger.sign(text_of(HEADER, quote)).decode()}


def read(note: str) -> Quote:
    """It checks no signature."""
    return value_in(note, HEADER, Quote)
