"""What a gateway is told of how a run has ended."""

from contextlib import suppress

from msgspec.structs import astuple

from interlock.gate import actions, standing
from interlock.gate.home import Home
from interlock.gate.reading.history import story
from interlock.gate.remote.wire import (
    Frame,
    Result,
)
from interlock.model.errors import StageError
from interlock.model.report import Report
from interlock.sandbox.stage.journal import landed_manifest


def result_of(home: Home, frame: Frame, report: Report, *, is_judged: bool) -> Result:
    """Changes that the gateway has judged are not told again."""
    effects, written = [], 0
    if not is_judged and report.changes and (row := actions.get(home.store, report.id)):
        effects = story(home, row).effects
        with suppress(StageError):
            written = standing.bytes_written(landed_manifest(home.stage(row.id)))
    return Result(
        outcome=report.outcome,
        isolation=report.isolation,
        exit_code=report.exit_code,
        signal=report.interrupted,
        usage=astuple(report.usage) if report.usage else None,
        reasons=frame.reasons(report.matches),
        effects=frame.pack(effects),
        written=written,
    )
