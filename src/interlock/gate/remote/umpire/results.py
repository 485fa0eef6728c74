"""Records how a run on another machine has ended."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.structs import replace

from interlock.gate import actions, standing
from interlock.gate.access import network
from interlock.gate.actions import MovedOnError, State
from interlock.gate.records import (
    Also,
    outcome_entry,
    unpack_effects,
)
from interlock.gate.remote.umpire import UNLANDED, Umpire, as_seen
from interlock.gate.remote.wire import Result
from interlock.gate.stages.judge import summarise
from interlock.ledger import Entry
from interlock.model.receipt import Receipt
from interlock.model.report import Report, Usage
from interlock.store import Transaction


class FromNode(Struct, frozen=True):
    """What a node has said of a run, besides the result. Its receipt has been verified."""

    report: Report
    envelope: str
    receipt: Receipt
    also: Also
    beside: Entry | None = None
    """What it means for the money."""


def conclude(umpire: Umpire, id: str, result: Result, from_node: FromNode | None = None) -> None:
    run, action = umpire.run(id, None, "allowed", UNLANDED, "committed")
    home, row = umpire.home, run.row
    effects = umpire.frame.unpack(result.effects)
    is_real = result.outcome == "committed" and bool(effects or result.written)
    pay = is_real and standing.landing(
        home, as_seen(umpire.policy, action), row.id, action, effects, result.written, real=True
    )
    if judged := [record for record in run.records if record.kind == "changes"]:
        effects = effects or unpack_effects((judged[-1].details or {}).get("effects", ()))
    elif row.state == "committed":
        raise MovedOnError(f"{row.id[:12]} has its outcome already", hint="Report each run once.")
    report = Report(
        id=row.id,
        outcome="denied" if result.outcome == "asked" else result.outcome,
        exit_code=result.exit_code,
        isolation=result.isolation,
        matches=umpire.frame.matches(result.reasons),
        changes=summarise(effects, action.workspace),
        interrupted=result.signal,
        usage=result.usage and Usage(*result.usage),
        reached=tuple(network.reached(home, row.id)),
        notes=("It ran on the agent's machine. The isolation and the changes are as that has reported.",),
    )
    fields: dict[str, Any] = {"reported": True}
    details: dict[str, Any] = {}
    if from_node is not None:
        told = from_node.report
        notes = (f"It went to {umpire.node}, whose signed receipt says how it ended.", *told.notes)
        report = replace(report, notes=notes, skill=told.skill, reached=report.reached or told.reached)
        fields |= {
            "node": umpire.node,
            "envelope": from_node.envelope,
            "receipt": to_builtins(from_node.receipt),
        }
        details["there"] = told.id
    state: State = UNLANDED if report.outcome == "held" else report.outcome

    def end(tx: Transaction) -> None:
        # What a command has left running may report again, which takes back nothing that has landed.
        actions.advance(tx, row.id, row.state, "committed" if row.state == "committed" else state)
        if pay:
            pay(tx)
        if from_node is not None:
            from_node.also(tx)

    entry = outcome_entry(row.id, report, also=end, effects=effects, fields=fields, details=details)
    home.ledger.write(entry, from_node.beside if from_node else None)
