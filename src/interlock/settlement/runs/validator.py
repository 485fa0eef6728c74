"""The second opinion on a run. The executor says what happened, and the validator what is owed for it."""

import hashlib
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from interlock.formats.money import Amount
from interlock.formats.note import NoteError, Signer, Verifier
from interlock.gate.home import Home
from interlock.gate.records import pack_skill
from interlock.ledger import Ledger, open_signed
from interlock.ledger.record import TAMPERED_HINT
from interlock.model.errors import VerificationError
from interlock.model.report import SkillResult, StepResult
from interlock.settlement.books import MoneyError
from interlock.settlement.runs import quote as quotes
from interlock.settlement.runs.quote import Measured, Quote, text_of, value_in
from interlock.store.files import write_once

AFFIDAVIT, VALIDATION = "interlock run v1", "interlock validation v1"
_KEY = "validator.key"


class ValidationError(VerificationError):
    """The evidence does not show a run that has earned its pay."""


class Made(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    salted: str


class Ran(Struct, frozen=True, forbid_unknown_fields=True):
    """The `skill` of an outcome's record."""

    name: str
    hash: str
    steps: tuple[StepResult, ...]
    products: tuple[Made, ...]
    failed: str | None

    @classmethod
    def of(cls, result: SkillResult) -> "Ran":
        return msgspec.convert(pack_skill(result), cls)


class Affidavit(Struct, frozen=True, forbid_unknown_fields=True):
    """The executor's word on a run."""

    action: str
    skill: Ran
    measured: Measured


class Validation(Struct, frozen=True, forbid_unknown_fields=True):
    quote: str
    """This and `affidavit` are the SHA-256 of those notes."""
    affidavit: str
    charge: Amount
    examined: bool
    """Whether the validator has read the products itself. It cannot read a node's."""


class Evidence(Struct, frozen=True):
    """Two signed notes, each with its signer's key, as a record's fields have them."""

    quote: str
    key: str
    affidavit: str
    executor: str


def swear(ledger: Ledger, affidavit: Affidavit) -> dict[str, str]:
    """The fields of a record that carries it."""
    return {"executor": ledger.vkey(), "affidavit": ledger.sign(text_of(AFFIDAVIT, affidavit)).decode()}


def validate(home: Home, evidence: Evidence, seen: Ran | None) -> tuple[Quote, Affidavit, dict[str, str]]:
    """With the fields that let it be paid. `seen` has the products as the validator has found them."""
    signer = _signer(home)
    quote, affidavit = _examine(evidence, signer.verifier.vkey)
    if evidence.key not in home.ledger.latest().succession.vkeys:
        raise _refusal("its quote is not this ledger's")
    if seen is not None and seen.products != affidavit.skill.products:
        raise _refusal("its products are not the ones that the executor signed for")
    validation = _validation(evidence, quote, affidavit, examined=seen is not None)
    note = signer.sign(text_of(VALIDATION, validation)).decode()
    return quote, affidavit, {"validation": note, "validator": signer.verifier.vkey}


def check_payout(fields: Mapping[str, Any]) -> tuple[Quote, Affidavit, Amount]:
    """Check the evidence in a payout's fields, and return what it may charge. It needs no home."""
    try:
        evidence = msgspec.convert(fields, Evidence)
        quote, affidavit = _examine(evidence, fields["validator"])
        text = Verifier.parse(fields["validator"]).open(fields["validation"].encode())
    except (KeyError, AttributeError, msgspec.ValidationError, NoteError) as error:
        raise _refusal(f"it lacks a sound signature of the executor or the validator ({error})") from error
    validation = value_in(text, VALIDATION, Validation)
    if validation != _validation(evidence, quote, affidavit, examined=validation.examined):
        raise _refusal("the validator has signed for another run or amount")
    return quote, affidavit, validation.charge


def _examine(evidence: Evidence, validator: str) -> tuple[Quote, Affidavit]:
    quote = value_in(open_signed(evidence.quote.encode(), evidence.key)[0], quotes.HEADER, Quote)
    text, executor = open_signed(evidence.affidavit.encode(), evidence.executor)
    affidavit = value_in(text, AFFIDAVIT, Affidavit)
    # By the keys themselves, since one key can go by two names.
    if validator.split("+", 2)[-1] == executor.split("+", 2)[-1]:
        raise _refusal("its executor and its validator are one key")
    ran = affidavit.skill
    if (affidavit.action, ran.name, ran.hash) != (quote.action, quote.skill, quote.hash):
        raise _refusal("it is not the action and the skill that were quoted")
    if ran.failed or ran.steps != tuple(StepResult(name, 0) for name in quote.steps):
        raise _refusal("not every quoted step and check has succeeded")
    if tuple(each.name for each in ran.products) != quote.products:
        raise _refusal("it has not made the quoted products")
    if min(msgspec.structs.astuple(affidavit.measured)) < 0:
        raise _refusal("a measurement is negative")
    return quote, affidavit


def _validation(evidence: Evidence, quote: Quote, affidavit: Affidavit, *, examined: bool) -> Validation:
    quoted, sworn = (
        hashlib.sha256(note.encode()).hexdigest() for note in (evidence.quote, evidence.affidavit)
    )
    return Validation(quoted, sworn, quote.charge(affidavit.measured), examined)


def _refusal(why: str) -> ValidationError:
    return ValidationError(f"the run cannot be paid for: {why}", hint=TAMPERED_HINT)


def _signer(home: Home) -> Signer:
    """Each payout names its validator, so a key that is lost is simply made anew."""
    path = f"{home.path}/{_KEY}"
    try:
        status = os.stat(path)
    except FileNotFoundError:
        write_once(path, Signer.generate(f"validator/{os.urandom(8).hex()}").private_text().encode())
        status = os.stat(path)
    return _read_key(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1)
def _read_key(path: str, version: object) -> Signer:
    try:
        with open(path, encoding="utf-8-sig") as file:
            return Signer.parse(file.read().strip())
    except ValueError:
        raise MoneyError(
            f"the validator's key {path} is damaged", hint="Delete it. Earlier payouts verify without it."
        ) from None
