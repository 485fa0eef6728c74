"""`interlock skill test`."""

from collections import Counter
from collections.abc import Iterator

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.skills.target import find
from interlock.cli.terminal import json_option, paint, print_json, visible
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.errors import InterlockError
from interlock.skills import cases, library
from interlock.skills.results import Result

_COLOURS = {"pass": "green", "fail": "red", "skip": "yellow"}


@click.command()
@click.argument("target", required=False, metavar="SKILL[/PATHWAY]")
@click.option("--all", "everything", is_flag=True, help="Test every pinned skill.")
@json_option
def test(target: str | None, everything: bool, as_json: bool) -> None:
    """Run a skill's own cases, each in a scratch workspace.

    SKILL is a pinned skill's name, or a folder. Where it could be either, it is the pinned skill: write
    ./SKILL for the folder. Cases get no network and no secret. Exits with 1 if one fails.
    """
    if everything == (target is not None):
        raise click.UsageError("Give either SKILL or --all.")
    home, place = open_home()
    found = []
    for result in _one(home, place, target) if target is not None else _all(home, place):
        found.append(result)
        if not as_json:
            _show(result)
    counts = Counter(result.result for result in found)
    if as_json:
        print_json(msgspec.to_builtins(found))
    else:
        click.echo(f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} skipped.")
    raise SystemExit(1 if counts["fail"] else 0)


def _all(home: Home, place: Place) -> Iterator[Result]:
    if not (skills := library.every(home)):
        raise InterlockError("no skill is pinned", hint="Pin one with `interlock skill add`.")
    return cases.test_all(home, place, skills)


def _one(home: Home, place: Place, target: str) -> Iterator[Result]:
    found = find(target)
    if isinstance(found.source, str):
        found.read()  # so that a folder of something else is refused before it is copied
        return cases.test_folder(home, place, found.source, found.pathway)
    return cases.test(home, place, found.source, found.pathway)


def _show(result: Result) -> None:
    title = f"{result.skill}/{result.pathway}" + f": {result.case}" * bool(result.case)
    click.echo(f"{paint(result.result, _COLOURS[result.result])}  {visible(title)}")
    printed = [f"| {line}" for line in result.output.splitlines()] if result.result == "fail" else []
    for line in (*result.reason.splitlines(), *printed):
        click.echo("      " + visible(line, keep="\t"))
