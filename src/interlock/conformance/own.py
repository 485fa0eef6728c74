"""Interlock's own answers. Each comes from the code that the gate and the auditor's commands use."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import msgspec
from msgspec import Struct

from interlock.autonomy import certificate
from interlock.conformance.suites import Answer
from interlock.formats import canonical
from interlock.ledger import Verified, verify_export, verify_receipt
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.errors import PolicyError, VerificationError
from interlock.model.receipt import Receipt
from interlock.model.scope import Scope
from interlock.policy import Source, covering, load

Output = dict[str, Any]


class _Step(Struct, forbid_unknown_fields=True):
    action: Action
    effects: list[Effect]


class _Decision(_Step, forbid_unknown_fields=True):
    home: str
    policy: str
    project: str | None = None
    trusted: bool = False
    tasks: list[Scope] = []
    earlier: list[_Step] = []


def _canonical(given: dict[str, Any]) -> Output:
    value = canonical.decode(given["json"])
    return {"canonical": canonical.encode(value).decode(), "sha256": canonical.digest(value)}


def _decision(given: dict[str, Any]) -> Output:
    case = msgspec.convert(given, _Decision)
    workspace = case.action.workspace
    policy = load(
        Source("policy.toml", case.policy.encode()),
        None if case.project is None else Source("interlock.toml", case.project.encode()),
        trusted=case.trusted,
        workspace=workspace,
        home=case.home,
        # What shell text would do depends on the machine, so no vector has any as a rule's example.
        predict=lambda text: (),
    )
    decision = policy.decide(
        case.action,
        case.effects,
        covers=[covering(scope, workspace, case.home) for scope in case.tasks],
        past={mark for step in case.earlier for mark in policy.marks(step.action, step.effects)},
    )
    return {"verdict": decision.verdict, "rules": decision.rules}


def _verified(given: dict[str, Any]) -> Verified:
    with tempfile.TemporaryDirectory(prefix="interlock-conformance-") as name:
        folder = Path(name)
        (folder / "records.jsonl").write_bytes(given["records"].encode())
        (folder / "checkpoint").write_bytes(given["checkpoint"].encode())
        return verify_export(folder, given["key"], given["since"].encode() if "since" in given else None)


def _ledger(given: dict[str, Any]) -> Output:
    verified = _verified(given)
    return {"size": verified.size, "root": verified.root}


def _approvals(given: dict[str, Any]) -> Output:
    verified = _verified(given)
    signed: Counter[str] = Counter()
    for key in verified.signed_approvals:
        signed[key.approver] += key.approvals
    return {"signed": dict(signed), "unsigned": verified.unsigned_approvals}


def _receipt(given: dict[str, Any]) -> Output:
    record = verify_receipt(msgspec.convert(given["receipt"], Receipt), given["key"])
    return {"index": record.index, "kind": record.kind, "action": record.action}


def _certificate(given: dict[str, Any]) -> Output:
    document = certificate.read_document(given["document"].encode())
    signed = certificate.verify(document, given["key"], given["time"])
    shown = {name: getattr(signed, name) for name in ("agent", "rule", "level", "expires")}
    return {"id": certificate.id_of(document.note.encode()), **shown}


def _completion(given: dict[str, Any]) -> Output:
    from interlock.settlement.runs import completion

    shown = completion.verify(given["document"].encode(), given["key"]).as_json()
    return {name: shown[name] for name in ("action", "payer", "vendor", "skill", "charged", "currency")}


_ANSWERS: Final[dict[str, Callable[[dict[str, Any]], Output]]] = {
    "canonical": _canonical,
    "decisions": _decision,
    "ledgers": _ledger,
    "receipts": _receipt,
    "approvals": _approvals,
    "certificates": _certificate,
    "completions": _completion,
}


def answer(suite: str, given: dict[str, Any]) -> Answer:
    try:
        return Answer({"valid": True, **_ANSWERS[suite](given)})
    except (canonical.CanonicalError, PolicyError, VerificationError) as refusal:
        return Answer({"valid": False}, str(refusal))
    except Exception as crash:
        # A crash is no refusal, or broken code would pass every vector that expects one.
        return Answer(None, repr(crash))
