"""`interlock autonomy assess`."""

import shlex
from collections.abc import Iterable, Iterator
from typing import get_args

import click
import msgspec

from interlock.autonomy import assess as assessing
from interlock.autonomy.claim import Claim, Level
from interlock.cli.session import open_home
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
        claim = assessing.assess(*open_home(), agent, rule)
    except LedgerError as error:
        claim = assessing.blocked_by(error, Claim(level="blocked", authorizing=False, agent=agent, rule=rule))
    if as_json:
        print_json(msgspec.to_builtins(claim))
        return
    level = paint(claim.level, "green" if claim.authorizing else "yellow", bold=True)
    verdict = "authorizing" if claim.authorizing else "not authorizing"
    click.echo(f"{visible(agent)} on {visible(rule)}: {level} ({verdict})")
    for line in _describe(claim):
        click.echo(visible(line))


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return ["", title, *indented] if indented else []


def _describe(claim: Claim) -> Iterator[str]:
    if claim.level != "blocked":
        yield f"  Approved and successful: {claim.approvals} ({claim.approvals_needed} needed)"
        yield f"  Agreed in shadow: {claim.agreed} of {claim.window}"
    if claim.authorizing:
        names = shlex.join(["--agent", claim.agent, "--rule", claim.rule])
        yield f"  To stop these questions: interlock autonomy promote {names}"
    levels = get_args(Level)
    if claim.missing:
        yield from _section(f"In the way of {levels[levels.index(claim.level) + 1]}:", claim.missing)
    scope = claim.scope.lines()
    more = [f"… and {count(len(scope) - _SCOPE_LINES, 'more line')} in --json"] * (len(scope) > _SCOPE_LINES)
    yield from _section("Scope:", [*scope[:_SCOPE_LINES], *more])
    yield from _section("A person still decides:", (each.description for each in claim.channels))
    yield from _section("Unknown:", (each for each in claim.unknowns if each not in claim.missing))
    latest = [f"{each.action[:12]}, approved by {each.by}" for each in claim.evidence[-_ACTIONS_SHOWN:]]
    title = f"Latest evidence, among {count(claim.size, 'verified record')} (--json has all, with proofs):"
    yield from _section(title, reversed(latest))
