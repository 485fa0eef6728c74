"""`interlock skill export`."""

from pathlib import Path

import click

from interlock import server
from interlock.cli.home import open_home
from interlock.cli.terminal import visible
from interlock.gate.reading.explain import count
from interlock.skills import library, site


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path, file_okay=False))
def export(folder: Path) -> None:
    """Write the catalogue to DIR as a static site.

    It has each skill's pathways, diagrams, code and last test results. DIR must be new, empty or
    an earlier export. Open its index.html in a browser, or publish it under any path.
    """
    home, _ = open_home()
    skills = site.export(home, Path(server.__file__).with_name("web"), folder)
    for each in library.every(home).values():
        if isinstance(each, library.DriftError):
            click.echo(visible(f"Left out: {each}"), err=True)
    for skill in skills:
        if skill.drift:
            click.echo(visible(f"Shown as blocked, without its code: {skill.drift}"), err=True)
    click.echo(f"Exported {count(len(skills), 'skill')} to {visible(str(folder / 'index.html'))}")
