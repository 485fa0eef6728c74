"""`interlock skill import`."""

import os
import re
from collections import Counter

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, visible
from interlock.skills.chip.importing import Imported, import_chip

_WORDS = {
    "absent": "is listed, but its folder is absent",
    "unlisted": "is not listed in the chip's index.json, and was left out",
}


def _digest(ctx: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is None:
        return None
    if not re.fullmatch("[0-9a-f]{64}", text := text.strip().lower()):
        raise click.BadParameter("give all 64 hexadecimal digits")
    return text


@click.command("import")
@click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@click.option("--chip-sha", metavar="HASH", callback=_digest, help="Import nothing unless the chip has this.")
@click.option(
    "--only", metavar="NAME", multiple=True, help="Add only these, such as general:fs or 'general:*'."
)
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="A host that their pathways may reach.")
@json_option
def import_(
    folder: str, chip_sha: str | None, only: tuple[str, ...], hosts: tuple[str, ...], as_json: bool
) -> None:
    """Verify a skillChip, and add its skills as namespace:skill."""
    home, place = open_home()
    imported = import_chip(home, place, os.path.abspath(folder), chip_sha=chip_sha, only=only, hosts=hosts)
    if as_json:
        print_json(msgspec.to_builtins(imported))
    else:
        for line in _lines(imported, was_expected=chip_sha is not None):
            click.echo(visible(line))
    if any(each.status == "bad" for each in imported.skills):
        raise SystemExit(1)


def _lines(imported: Imported, *, was_expected: bool) -> list[str]:
    lines = [f"{each.name} {_WORDS[each.status]}" for each in imported.skills if each.status in _WORDS]
    lines += [f"{each.name}: {note}" for each in imported.skills for note in each.notes]
    for each in imported.skills:
        if each.status == "bad":
            first, *rest = f"{each.problem}\n{each.hint}".strip().split("\n")
            lines += [f"{each.name} is bad: {first}", *(f"  {line}" for line in rest)]
    counts = Counter(each.status for each in imported.skills)
    pathways = sum(each.pathways for each in imported.skills)
    others = "".join(f", {count} {status}" for status, count in counts.items() if status != "imported")
    source = (
        "as expected" if was_expected else "a chip is not signed: pass a hash that you trust as --chip-sha"
    )
    return [
        *lines,
        f"Skills: {counts['imported']} imported{others}. Pathways: {pathways}.",
        f"chip_sha {imported.chip_sha} ({source})",
    ]
