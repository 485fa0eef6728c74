"""`interlock check`."""

import json
import sys
from collections.abc import Iterator, Sequence

import click
import msgspec

from interlock.cli.terminal import COLOURS, json_option, paint, print_json, visible
from interlock.formats import canonical
from interlock.gate.calls import propose
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_effect, describe_matches
from interlock.gate.records import pack_effects
from interlock.gate.rules.policies import policy_for
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError

_EXIT_CODES = {"allow": 0, "ask": 75, "deny": 77}
_MOST_LINE_BYTES = 8 << 20


class _Line(msgspec.Struct):
    command: str


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("stray", nargs=-1, metavar="")
@click.option("-c", "script", metavar="SCRIPT", help="Judge this bash text.")
@click.option("--batch", is_flag=True, help='Judge each line of stdin: {"command": "..."}.')
@click.option("--explain", is_flag=True, help="List every effect that was found.")
@click.option(
    "--agent", default="local", envvar="INTERLOCK_AGENT", show_default=True, help="Who would run it."
)
@json_option
def check(
    stray: tuple[str, ...], script: str | None, batch: bool, explain: bool, agent: str, as_json: bool
) -> None:
    """Judge a command as it would run unconfined, without running it.

    \b
      interlock check -c 'git reset --hard'
      interlock check --explain -c 'find . -name "*.log" | xargs rm'

    With -c, exits with 0 (allow), 75 (ask) or 77 (deny).
    """
    if stray and stray[0].startswith("-"):
        raise click.NoSuchOption(stray[0])
    if stray or (script is not None) == batch:
        raise click.UsageError("Give either -c 'SCRIPT', in quotes, or --batch.")
    place = Place.here()
    home = Home.of(place)

    def judge(text: str) -> tuple[Decision, Sequence[Effect]]:
        action = Action(agent=agent, workspace=place.workspace, cwd=place.cwd, script=text)
        return propose.check(home, place, policy_for(home, place), action, is_advice=True)

    def answer(decision: Decision, effects: Sequence[Effect]) -> dict[str, object]:
        more = (
            {"reasons": [match.reason for match in decision.matches], "effects": pack_effects(effects)}
            if explain
            else {}
        )
        cited = {"certificates": dict(decision.certificates)} if decision.certificates else {}
        return {"verdict": decision.verdict, "rules": decision.rules, **cited, **more}

    if script is None:
        policy_for(home, place)
        bad = False
        for number, line in _lines():
            try:
                result = answer(*judge(msgspec.convert(canonical.decode(line), _Line).command))
            except (ValueError, msgspec.ValidationError, InterlockError) as error:
                # One answer for each line, so that a caller can still match them up.
                result, bad = {"verdict": "deny", "rules": [], "error": f"line {number}: {error}"}, True
            click.echo(json.dumps(result))
        raise SystemExit(int(bad))
    decision, effects = judge(script)
    if as_json:
        print_json(answer(decision, effects))
    else:
        _print(decision, effects if explain else (), place.workspace)
    raise SystemExit(_EXIT_CODES[decision.verdict])


def _lines() -> Iterator[tuple[int, bytes]]:
    read = sys.stdin.buffer.readline
    for number, line in enumerate(iter(lambda: read(_MOST_LINE_BYTES), b""), 1):
        if len(line) == _MOST_LINE_BYTES:
            raise InterlockError(
                f"line {number} is longer than {_MOST_LINE_BYTES >> 20} MB", hint="Give one command a line."
            )
        if line := line.removeprefix(b"\xef\xbb\xbf").strip():
            yield number, line


def _print(decision: Decision, effects: Sequence[Effect], workspace: str) -> None:
    click.echo(paint(decision.verdict, COLOURS[decision.verdict], bold=True))
    if decision.verdict != "allow":
        for line in describe_matches(decision.matches, workspace, 10):
            click.echo(f"  {visible(line)}")
    for rule, id in decision.certificates:
        click.echo(f"  {visible(rule)}: the certificate {id[:12]} answers for this.")
    if effects:
        click.echo("Effects:")
    for effect in effects:
        traits = f"  [{', '.join(sorted(effect.traits))}]" if effect.traits else ""
        click.echo(f"  {effect.kind:19} {visible(describe_effect(effect, workspace))}{traits}")
