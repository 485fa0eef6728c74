"""`interlock skill new` and `interlock skill show`."""

import os
import shlex

import click
import msgspec
from msgspec.structs import replace

from interlock.cli.skills.target import find
from interlock.cli.terminal import json_option, paint, print_json, say, visible
from interlock.skills.describe import facts, lineage
from interlock.skills.inputs import schema


@click.command()
@click.argument("folder", metavar="DIR")
def new(folder: str) -> None:
    """Write a small skill to start from. It is named after DIR."""
    from interlock.skills import reading, scaffold
    from interlock.skills.reading import prose

    lines = [f"Wrote {path}" for path in scaffold.write(folder)]
    path = shlex.quote(os.path.join(".", folder) if folder.startswith("-") else folder)
    lines += ["", "Edit it, then pin it and run its cases:", f"  interlock skill add {path}"]
    click.echo("\n".join(map(visible, [*lines, f"  interlock skill test {reading.name_of(folder)}"])))
    for warning in prose.warnings(folder):
        say(f"warning: {visible(warning)}")


@click.command()
@click.argument("target", metavar="SKILL[/PATHWAY]")
@json_option
def show(target: str, as_json: bool) -> None:
    """Describe a skill: what each pathway takes, runs and may touch.

    SKILL is a pinned skill's name, or else a folder. Write ./NAME for a folder that is named like one.
    """
    found = find(target)
    skill, source = found.read(), found.source
    if found.pathway:
        skill = replace(skill, pathways={found.pathway: skill.pathway(found.pathway)})
    about: dict[str, str | list[str]] = (
        {"folder": os.path.abspath(source)}
        if isinstance(source, str)
        else {"hash": source.hash, "origin": source.origin, "signers": list(source.signers)}
    )
    if as_json:
        pathways = {
            name: {**msgspec.to_builtins(pathway), "input_schema": schema(pathway)}
            for name, pathway in skill.pathways.items()
        }
        print_json({**msgspec.to_builtins(skill), "pathways": pathways, **about})
        return
    click.echo(paint(visible(skill.name), bold=True))
    if skill.description:
        click.echo(f"  {visible(skill.description)}")
    for label, value in (about | lineage(skill)).items():
        _row(label, [value] if isinstance(value, str) else value)
    if skill.blueprint:
        _row("blueprint", [", ".join(skill.blueprint.states)])
    for name, pathway in skill.pathways.items():
        click.echo(f"\n{paint(visible(f'{skill.name}/{name}'), bold=True)}")
        if pathway.summary:
            click.echo(f"  {visible(pathway.summary)}")
        for label, lines in facts(pathway).items():
            _row(label, lines)


def _row(label: str, lines: list[str]) -> None:
    for number, line in enumerate(lines):
        click.echo(f"  {'' if number else label:<12}{visible(line)}".rstrip())
