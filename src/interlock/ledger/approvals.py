"""Checks each approval's evidence against the keys that the records before it enrolled."""

from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from interlock.ledger.evidence import (
    ENROLMENT,
    OPINION,
    REVOCATION,
    Enrolment,
    Opinion,
    check_covers,
    check_signed,
    read_statement,
)
from interlock.ledger.record import Envelope, bad_record
from interlock.model.approval import Demand, is_member
from interlock.model.errors import VerificationError
from interlock.model.evidence import Evidence, KeyKind

_KINDS = frozenset(("approval", "vote", OPINION, ENROLMENT, REVOCATION))


class _Approval(Struct):
    by: Any = None
    subject: Any = None
    needs: KeyKind | None = None
    evidence: Evidence | None = None
    carried: Evidence | None = None
    panels: dict[str, Demand] = {}


class _Question(Struct):
    demands: dict[str, Demand] = {}


def _demands_a_key(envelope: Envelope) -> bool:
    with suppress(ValueError, RecursionError):
        demands = msgspec.json.decode(envelope.fields, type=_Question).demands.values()
        return any(demand.passkey or demand.signature for demand in demands)
    return False


class Approvals:
    """Takes a ledger's records in order."""

    def __init__(self, vkeys: list[str]) -> None:
        self.unsigned = 0
        self.failure: VerificationError | None = None
        """Kept for the end, because a record that was merely changed is better named as that."""
        self._vkeys = vkeys
        self._keys: dict[str, Enrolment] = {}
        self._revoked: set[str] = set()
        self._nonces: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._demanding: set[str] = set()
        self._short: list[int] = []
        self._members: dict[tuple[str, str], set[str]] = {}

    def add(self, envelopes: list[Envelope]) -> None:
        # One search of all the bytes, because decoding each record's fields would slow every audit.
        if b"demands" in b"".join([envelope.fields for envelope in envelopes]):
            self._demanding.update(envelope.action for envelope in envelopes if _demands_a_key(envelope))
        for envelope in [envelope for envelope in envelopes if envelope.kind in _KINDS]:
            if self.failure:
                return
            try:
                self._add(envelope)
            except (ValueError, RecursionError) as error:
                self.failure = bad_record(envelope.index, f"is not a valid {envelope.kind}: {error}")

    def signed(self) -> list[tuple[Enrolment, int]]:
        return [(self._keys[id], count) for id, count in self._counts.items()]

    def notes(self) -> list[str]:
        """A policy can change between a question and its answer, so this is no failure."""
        if not self._short:
            return []
        records = ", ".join(map(str, self._short[:10])) + ", …" * (len(self._short) > 10)
        return [
            f"Approvals with no signature, although their question demanded one: record {records}. "
            "Unless the rule was relaxed meanwhile, they are forged."
        ]

    def _add(self, envelope: Envelope) -> None:
        if envelope.kind == REVOCATION:
            self._revoked.add(envelope.action)
        elif envelope.kind == ENROLMENT:
            key = msgspec.json.decode(envelope.fields, type=Enrolment)
            if key.id != envelope.action or key.id in self._keys:
                raise ValueError("its key has another id, or was enrolled before")
            self._keys[key.id] = key
        elif envelope.kind == OPINION:
            if (opinion := msgspec.json.decode(envelope.fields, type=Opinion)).answer != "none":
                opinion.check(envelope.action, self._key_of(opinion.key, opinion.by))
        else:
            self._check(envelope, approval := msgspec.json.decode(envelope.fields, type=_Approval))
            if is_member(str(approval.by)):
                self._count_member(envelope, approval)

    def _count_member(self, envelope: Envelope, approval: _Approval) -> None:
        if not (approval.panels and (approval.evidence or approval.carried)):
            raise ValueError("it is a model's, and lacks its panel or its signature")
        voters = self._members.setdefault((envelope.action, str(approval.subject)), set())
        voters.add(approval.by)
        for name, panel in approval.panels.items() if envelope.kind == "approval" else ():
            if len(voters.intersection(panel.approvers)) < max(panel.quorum, 1):
                raise ValueError(f"too few members of the panel {name} have signed")

    def _key_of(self, id: str, by: object) -> Enrolment:
        if (key := self._keys.get(id)) is None or key.owner != by:
            raise ValueError("its key was not enrolled for its approver")
        if id in self._revoked:
            raise ValueError("its key had been revoked")
        return key

    def _check(self, envelope: Envelope, approval: _Approval) -> None:
        evidence = approval.evidence
        if approval.needs and (evidence is None or evidence.kind not in ("passkey", approval.needs)):
            raise ValueError(f"it lacks the {approval.needs} that its rule demands")
        if evidence is None:
            self.unsigned += 1
            self._short += [envelope.index] * (envelope.action in self._demanding)
            return
        statement = read_statement(evidence.statement)
        check_signed(evidence, self._key_of(evidence.key, approval.by))
        check_covers(
            statement,
            ledger=statement.ledger if statement.ledger in self._vkeys else self._vkeys[-1],
            action=envelope.action,
            subject=approval.subject,
            approver=approval.by,
            time=envelope.time,
        )
        if statement.nonce in self._nonces:
            raise ValueError("its statement had been used before")
        self._nonces.add(statement.nonce)
        self._counts[evidence.key] += 1
