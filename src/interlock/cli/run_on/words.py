"""How work on nodes went: in words, as a report and as an exit status."""

import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from interlock.cli.run import OWN_FAILURE, exit_status, report_as_json
from interlock.cli.run_on.errand import Errand
from interlock.cli.terminal import say, visible
from interlock.formats.secrets import scrub
from interlock.gate.reading.explain import count, describe_report, how_far
from interlock.model.report import Report

_MOST_NAMES = 20


def describe(errand: Errand) -> list[str]:
    error, report = errand.error, errand.report
    if errand.is_out:
        return [
            f"unknown {errand.id[:12]}. The command may have run, or may still: {str(error).rstrip('.')}.",
            "Do not run it again. With the same --url and --token-file, "
            f"`interlock run --follow {errand.id[:12]}` tells what became of it.",
        ]
    if errand.ending is None:
        hint = getattr(error, "hint", "")
        return (
            [
                f"error: {scrub(str(error))}",
                *[hint] * bool(hint),
                *["The command has not run."] * errand.gives,
            ]
            if error
            else []
        )
    lines = describe_report(report, errand.ending.workspace)
    if report.outcome == "failed" and report.skill is None:
        lines.insert(0, f"failed {report.id[:12]}. {how_far(report)}")
    if report.outcome in ("asked", "held"):
        lines.append(f"That is done on the gateway{f', or on {errand.node}' * bool(errand.ending.action)}.")
    if errand.has_lost_output:
        lines.append(
            f"Some of the output is missing. On {errand.node}, `interlock node output` has all of it."
        )
    return lines


def _of_signal(number: int) -> int:
    return -number if number == signal.SIGINT else 128 + number


def status(errand: Errand) -> int:
    """Negative to die of that signal."""
    if errand.is_out:
        return OWN_FAILURE
    if errand.signal and errand.report.exit_code is None and errand.report.outcome in ("failed", "asked"):
        return _of_signal(errand.signal)
    own = exit_status(errand.report)
    return OWN_FAILURE if own is None or (own == 0 and errand.has_lost_output) else own


def as_json(errand: Errand | None, *, has_started: bool = True) -> dict[str, Any]:
    if errand is None:
        return report_as_json(Report(id="", outcome="failed"))
    told, ending = report_as_json(errand.report), errand.ending
    if errand.is_out or not has_started:
        told["outcome"] = "unknown" if errand.is_out else "skipped"
    if errand.error:
        told["notes"] = [*told["notes"], scrub(str(errand.error))]
    return told | {
        "node": errand.node or None,
        "node_id": (ending and ending.action) or None,
        "receipt": msgspec.to_builtins(ending and ending.receipt),
    }


def _standing(told: dict[str, Any], status: int) -> str:
    if told["outcome"] in ("committed", "previewed"):
        return "ok" if status == 0 else f"exit status {told['exit_code']}"
    return "not started" if told["outcome"] == "skipped" else str(told["outcome"])


def sum_up(
    errands: Sequence[Errand], started: Sequence[Errand], interruption: int, *, is_many: bool
) -> tuple[int, dict[str, Any]]:
    """The status and the report are those of the first node that has failed, and any doubt comes before."""
    began = set(started)
    told = {each: as_json(each, has_started=each in began) for each in errands}
    first = min(started, key=lambda each: (not each.is_out, status(each) == 0), default=errands[0])
    code = status(first)
    if interruption and len(started) < len(errands) and not first.is_out:
        code = _of_signal(interruption)
    if not is_many:
        return code, told[first]
    groups: dict[str, list[str]] = {}
    for each in errands:
        groups.setdefault(_standing(told[each], status(each)), []).append(each.node)
    lines = [
        f"{standing}: {', '.join(names[:_MOST_NAMES])}"
        + f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
        for standing, names in groups.items()
    ]
    if "not started" in groups and not interruption:
        lines.append("It stops at the first failure. --keep-going goes on.")
    with suppress(OSError):
        say(
            f"ok on {len(groups.get('ok', ())):,} of {count(len(errands), 'node')}.",
            *map(visible, lines if code else ()),
        )
    return code, told[first] | {"nodes": list(told.values())}
