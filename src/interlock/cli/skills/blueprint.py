"""`interlock skill check` and `interlock skill draw`."""

from pathlib import Path

import click
import msgspec

from interlock.cli.skills.target import find
from interlock.cli.terminal import json_option, paint, print_json, say, visible
from interlock.model.errors import InterlockError
from interlock.skills import blueprint
from interlock.skills.blueprint import wording
from interlock.skills.reading import prose


@click.command()
@click.argument("target", metavar="SKILL")
@click.option(
    "--tla",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Also write the blueprint there, as a TLA+ module and its configuration.",
)
@json_option
def check(target: str, tla: Path | None, as_json: bool) -> None:
    """Check a skill's format, and explore its blueprint. Runs no step.

    SKILL is a pinned skill's name, or else a folder. Write ./NAME for a folder that is named like one.
    Exits with 1 if the skill is malformed, the blueprint has a fault, or its search is cut short.
    """
    found = find(target)
    skill = found.read()
    warnings = prose.warnings(found.source) if isinstance(found.source, str) else []
    outcome = blueprint.check(skill)
    passed = outcome is None or outcome.passed
    if tla:
        _export(blueprint.tla(skill), tla)
    if as_json:
        explored = msgspec.to_builtins(outcome)
        print_json({"name": skill.name, "passed": passed, "warnings": warnings, "blueprint": explored})
        raise SystemExit(int(not passed))
    lines = [f"warning: {warning}" for warning in warnings]
    summary = "it has no blueprint"
    if skill.blueprint and outcome:
        lines += [*wording.findings(skill.blueprint, outcome), *wording.atoms(outcome)]
        summary = f"its blueprint {wording.verdict(outcome)}"
    word = paint("pass", "green", bold=True) if passed else paint("fail", "red", bold=True)
    click.echo(f"{word}  {visible(skill.name)}: its format is right, and {summary}")
    for line in lines:
        click.echo(f"  {visible(line)}")
    raise SystemExit(int(not passed))


@click.command()
@click.argument("target", metavar="SKILL[/PATHWAY]")
@click.option("--format", type=click.Choice(["svg", "drawio", "mermaid"]), default="svg", show_default=True)
def draw(target: str, format: str) -> None:
    """Draw a skill's blueprint, or else its pathways.

    SKILL is a pinned skill's name, or else a folder. With PATHWAY, its steps are marked.

    \b
      interlock skill draw git-release/tag > release.svg
    """
    found = find(target)
    # Bytes, since XML without a declaration is UTF-8 whatever the locale.
    click.echo(blueprint.draw(found.read(), found.pathway, format).encode(), nl=False)


def _export(files: dict[str, str], folder: Path) -> None:
    """A module that was exported before may have been added to since, so none is replaced."""
    paths = {folder / name: text.encode() for name, text in files.items()}
    try:
        for path, content in paths.items():
            if path.exists() and path.read_bytes() != content:
                raise InterlockError(f"{path} exists, and differs", hint="Remove it, or give another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in paths.items():
            path.write_bytes(content)
    except OSError as error:
        raise InterlockError(
            f"cannot write to {folder}: {error.strerror}", hint="Give another folder."
        ) from None
    say(visible(f"wrote {' and '.join(map(str, paths))}"))
