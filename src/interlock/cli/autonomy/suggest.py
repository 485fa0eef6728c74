"""`interlock autonomy suggest`."""

import shlex
from collections.abc import Iterator

import click
import msgspec

from interlock.autonomy import suggest as suggesting
from interlock.autonomy.suggest import Source, Suggestions
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, say, visible
from interlock.gate.reading.explain import count
from interlock.model.errors import InterlockError

_SCOPE_LINES = 6


@click.command()
@click.option("--all", "everything", is_flag=True, help=f"Go past the {suggesting.SOURCES} busiest sources.")
@json_option
def suggest(everything: bool, as_json: bool) -> None:
    """Show where the questions come from, and what could be promoted.

    It looks at every workspace, and changes nothing.
    """
    home, place = open_home()
    found = suggesting.suggest(home, place, None if everything else suggesting.SOURCES)
    if found.problem:
        raise InterlockError(found.problem)
    if as_json:
        print_json(msgspec.to_builtins(found))
    elif not found.sources:
        say("Nobody has been asked anything yet, so there is nothing to promote.")
    else:
        click.echo("\n".join(map(visible, _describe(found, place.workspace))))


def _describe(found: Suggestions, here: str) -> Iterator[str]:
    for source in found.sources:
        standing = f"promoted ({source.certificate[:12]})" if source.certificate else source.level
        answers = f"{source.approved:,} approved, {source.rejected:,} rejected"
        asked = f"{count(source.questions, 'question')} ({answers})"
        yield f"{source.agent} on {source.rule}: {asked}, {standing}"
        lines = _offer(source, here) if source.promotable else () if source.certificate else source.missing
        yield from (f"  {line}" for line in lines)
        yield ""
    if found.more:
        yield f"--all shows {count(found.more, 'more source')}."
    if any(source.promotable for source in found.sources):
        yield f"These promotions would have saved {found.saved:,} of {count(found.questions, 'question')}."
    else:
        yield "Nothing can be promoted now."


def _offer(source: Source, here: str) -> Iterator[str]:
    yield f"Promoting would have saved {source.saved:,} of them, with this scope:"
    yield from (f"  {line}" for line in source.scope[:_SCOPE_LINES])
    if (rest := len(source.scope) - _SCOPE_LINES) > 0:
        yield f"  … and {count(rest, 'more line')} in --json"
    if source.wrongly_passed:
        yield f"It also covers {count(source.wrongly_passed, 'question')} that a person rejected."
    command = shlex.join(["interlock", "autonomy", "promote", "--agent", source.agent, "--rule", source.rule])
    yield command if source.workspace == here else f"cd {shlex.quote(source.workspace)} && {command}"
