"""`interlock autonomy assess`."""

import shlex
from collections.abc import Iterable, Iterator
from typing import get_args

import click
import msgspec

from interlock.autonomy import assess as assessing
from interlock.autonomy.assessment import Assessment, Level
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, paint, print_json, visible
from interlock.gate.reading.explain import count
from interlock.model.errors import LedgerError

_SCOPE_LINES = 20
_ACTIONS_SHOWN = 3


@click.command()
@click.option("--agent", required=True, metavar="NAME", help="Whose record to assess.")
@click.option("--rule", required=True, metavar="ID", help="The ask rule that it would pass.")
@json_option
def assess(agent: str, rule: str, as_json: bool) -> None:
    """Say whether an agent has earned the right to pass an ask rule.

    The answer comes from the verified ledger, and changes nothing. Of the levels blocked, provisional,
    partial, known-interface and complete, the last two can be promoted.

    \b
      interlock autonomy assess --agent builder --rule reports
    """
    try:
        assessment = assessing.assess(*open_home(), agent, rule)
    except LedgerError as error:
        assessment = assessing.blocked_by(
            error, Assessment(level="blocked", authorizing=False, agent=agent, rule=rule)
        )
    if as_json:
        print_json(msgspec.to_builtins(assessment))
        return
    level = paint(assessment.level, "green" if assessment.authorizing else "yellow", bold=True)
    verdict = "authorizing" if assessment.authorizing else "not authorizing"
    click.echo(f"{visible(agent)} on {visible(rule)}: {level} ({verdict})")
    for line in _describe(assessment):
        click.echo(visible(line))


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return ["", title, *indented] if indented else []


def _describe(assessment: Assessment) -> Iterator[str]:
    if assessment.level != "blocked":
        yield f"  Approved and successful: {assessment.approvals} ({assessment.approvals_needed} needed)"
        yield f"  Agreed in shadow: {assessment.agreed} of {assessment.window}"
    if assessment.authorizing:
        names = shlex.join(["--agent", assessment.agent, "--rule", assessment.rule])
        yield f"  To stop these questions: interlock autonomy promote {names}"
    levels = get_args(Level)
    if assessment.missing:
        yield from _section(
            f"In the way of {levels[levels.index(assessment.level) + 1]}:", assessment.missing
        )
    scope = assessment.scope.lines()
    more = [f"… and {count(len(scope) - _SCOPE_LINES, 'more line')} in --json"] * (len(scope) > _SCOPE_LINES)
    yield from _section("Scope:", [*scope[:_SCOPE_LINES], *more])
    yield from _section("A person still decides:", (each.description for each in assessment.channels))
    yield from _section("Unknown:", (each for each in assessment.unknowns if each not in assessment.missing))
    latest = [f"{each.action[:12]}, approved by {each.by}" for each in assessment.evidence[-_ACTIONS_SHOWN:]]
    title = (
        f"Latest evidence, among {count(assessment.size, 'verified record')} (--json has all, with proofs):"
    )
    yield from _section(title, reversed(latest))
