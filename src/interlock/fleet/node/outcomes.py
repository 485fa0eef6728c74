"""An order's outcome: scrubbed, recorded, and read back for as long as a gateway may ask."""

import signal
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from interlock.fleet.messages import Outcome, signed_part
from interlock.fleet.node import register
from interlock.fleet.node.register import Taken
from interlock.fleet.node.worker import Done, failure
from interlock.fleet.vault import Vault
from interlock.gate import actions
from interlock.gate.access import network
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import story
from interlock.gate.records import pack_skill
from interlock.gate.remote.result import result_of
from interlock.gate.remote.wire import Effects, Frame, clean
from interlock.gate.stages.landing import recover
from interlock.ledger import Ledger, open_signed
from interlock.model.report import Changes

_MOST_PATHS = 2000
"""In each list, so that an outcome fits in one message."""


def vault_of(home: Home, taken: Taken) -> Vault:
    return Vault(home, taken.agent, taken.task, taken.run)


def scrubber_of(home: Home, action: str) -> Vault:
    """For what else leaves the node about an action, with the placeholders that its agent knows."""
    row = home.find(action)
    orders = register.select(register.tables(home), "action = ?", row.follows or row.id)
    return Vault(home, row.agent, orders[0].task if orders else None, row.id)


def stored(home: Home, taken: Taken) -> Taken | None:
    return next(iter(register.select(home.store, "nonce = ?", taken.nonce)), None)


def recovered(home: Home, taken: Taken) -> Done | None:
    """From the ledger, after a worker or the node has died. None while some process is still at it."""
    recover(home)
    if (row := actions.get(home.store, taken.action)) is None:
        return failure("The node stopped before the command began. It has not run.")
    if row.state == "running":
        return None
    past = story(home, row)
    first = (past.outcome or past.records[0]).fields.get("same_as", row.id)
    report = replace(past.report, id=first)
    if report.outcome == "failed" and report.exit_code is None:
        # Without a status it would pass for a command that has not run, and so be ordered again.
        report = replace(
            report,
            exit_code=128 + signal.SIGKILL,
            reached=tuple(network.reached(home, row.id)),
            notes=(*report.notes, "How far the command got is not known. Check before you run it again."),
        )
    return Done(report)


def record(
    home: Home,
    place: Place,
    taken: Taken,
    life: int,
    done: Done,
    vault: Vault,
    notes: Sequence[str] = (),
    chunks: int = 0,
) -> Outcome:
    """It also spends the nonce of an order that has ended before any decision."""
    report, taken = done.report, stored(home, taken) or taken
    if taken.action:
        vault.belongs_to(taken.action)
    result = result_of(home, Frame(place.workspace, place.user_home), report, is_judged=done.is_judged)
    reasons = tuple(replace(each, effects=_fewer(each.effects)) for each in result.reasons)
    if max(map(len, astuple(report.changes))) > _MOST_PATHS:
        notes = (*notes, f"Only the first {_MOST_PATHS:,} paths of each kind are listed.")
    skill = report.skill and replace(
        report.skill, products=tuple(replace(each, path=clean(each.path)) for each in report.skill.products)
    )
    told: dict[str, Any] = {
        "result": replace(result, reasons=reasons, effects=_fewer(result.effects)),
        "changes": Changes(*(paths[:_MOST_PATHS] for paths in astuple(report.changes))),
        "hosts": report.reached[:_MOST_PATHS],
        "notes": (*report.notes, *notes),
    }
    told = {name: vault.value(each) for name, each in told.items()}
    told["changes"] = Changes(*(list(map(clean, paths)) for paths in astuple(told["changes"])))
    told["notes"] = tuple(map(clean, (*told["notes"], *vault.notes())))
    told["skill"] = skill and replace(
        skill, products=tuple(replace(each, path=vault.text(each.path)) for each in skill.products)
    )
    fields = {
        "result": signed_part(result),
        "envelope": taken.envelope,
        "run": taken.run,
        "id": report.id if actions.get(home.store, report.id) else "",
        "question": done.question if report.outcome == "held" else None,
        "chunks": chunks,
    } | ({"skill": pack_skill(skill)} if skill else {})
    index = home.ledger.append(
        "order",
        taken.action or taken.run,
        fields,
        {"told": msgspec.to_builtins(told)},
        also=lambda tx: register.spend(tx, replace(taken, ended=1), life),
    )
    return _outcome(home, index, fields, told)


def _fewer(groups: tuple[Effects, ...]) -> tuple[Effects, ...]:
    return tuple(replace(each, paths=each.paths[:_MOST_PATHS]) for each in groups[:_MOST_PATHS])


def read(home: Home, taken: Taken) -> Outcome:
    """Of an order that has ended. If its details were erased, the rest is still true."""
    records = home.ledger.of_action(taken.action or taken.run)
    found = next(each for each in records if each.kind == "order" and each.fields["run"] == taken.run)
    bare = {"result": found.fields["result"]}
    return _outcome(home, found.index, found.fields, found.details["told"] if found.details else bare)


def _outcome(home: Home, index: int, fields: dict[str, Any], told: dict[str, Any]) -> Outcome:
    names = {name: fields[name] for name in ("run", "id", "question", "chunks")}
    # The receipt first, so that the affidavit opens with any key that the receipt does.
    names["receipt"] = home.ledger.receipt(index)
    if "skill" in fields and fields["id"]:
        names["affidavit"] = _affidavit_of(home.ledger, fields["id"])
    return msgspec.convert(told | names, Outcome)


def _affidavit_of(ledger: Ledger, id: str) -> str:
    """Under the present key, since a gateway believes none that has been retired."""
    for record in ledger.of_action(id):
        if record.kind == "affidavit":
            first = ledger.latest().succession.vkeys[0]
            return ledger.sign(open_signed(record.fields["affidavit"].encode(), first)[0]).decode()
    return ""
