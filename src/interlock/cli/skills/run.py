"""`interlock skill run`."""

from typing import Any

import click

from interlock.cli.run import RunCommand, carry_out, run_options, send_to_nodes
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.report import Report
from interlock.skills import library
from interlock.skills.running import run as skills


def _inputs(ctx: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> dict[str, str]:
    inputs: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise click.BadParameter("write KEY=VALUE.")
        if inputs.setdefault(name, value) != value:
            raise click.BadParameter(f"{name[:100]!r} is given two values.")
    return inputs


def _target(ctx: click.Context, parameter: click.Parameter, text: str) -> str:
    if text.startswith((".", "/")):
        raise click.UsageError(
            "Only a pinned skill runs. Pin the folder with `interlock skill add`, then give SKILL/PATHWAY.",
            ctx,
        )
    return text


def _refuse_strays(ctx: click.Context, parameter: click.Parameter, words: tuple[str, ...]) -> None:
    if words and "/" not in ctx.params["target"] and "=" not in words[0]:
        raise click.UsageError("Write the skill and its pathway as one word: SKILL/PATHWAY.", ctx)
    if words:
        name = words[0].partition("=")[0][:100] if "=" in words[0] else "KEY"
        raise click.UsageError(f"A pathway takes its inputs as --set {name}=VALUE.", ctx)


def own_hash(name: str) -> str | None:
    """Of the skill that is pinned here. An agent that works only on nodes need not have it."""
    try:
        return library.find(Home.of(Place.here()), name).hash
    except library.UnknownSkillError:
        return None


@click.command(cls=RunCommand)
@click.argument("target", metavar="SKILL/PATHWAY", callback=_target)
@click.argument("strays", nargs=-1, metavar="", callback=_refuse_strays, expose_value=False)
@click.option("--set", "inputs", multiple=True, callback=_inputs, metavar="KEY=VALUE", help="Give an input.")
@run_options
def run(target: str, inputs: dict[str, str], **options: Any) -> None:
    """Run a pathway. Nothing lands unless its steps and checks pass.

    \b
      interlock skill run lines/count --set FILE=notes.md

    Exits with 0 when it has passed and landed, with a failed step's status, or with 1 for a missing
    product or a failed check. Otherwise with 75 (awaits a person), 77 (denied) or 125 (wrong inputs,
    or Interlock's own failure).
    """
    name, _, pathway = target.partition("/")
    if options["on"]:
        skill = {"skill": name, "pathway": pathway, "inputs": inputs}
        send_to_nodes(skill=skill, **options)

    def start(home: Home, place: Place, agent: str, **how: Any) -> Report:
        pinned = library.find(home, name)
        return skills.run(home, place, agent, pinned, pathway, inputs, **how)

    carry_out(start, **options)
