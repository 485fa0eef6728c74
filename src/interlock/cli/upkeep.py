"""`interlock gc` and `recover`."""

import os

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import complain, visible
from interlock.gate.home import Home
from interlock.gate.keeping import collect
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.rules.policies import policy_for
from interlock.gate.stages import landing
from interlock.model.settings import UndoSettings
from interlock.sandbox.stage.journal import unfinished


@click.command()
@click.option("--max-days", type=click.IntRange(min=0), help="In place of the policy's [undo] max_days.")
@click.option("--max-megabytes", type=click.IntRange(min=0), help="In place of its max_megabytes.")
def gc(max_days: int | None, max_megabytes: int | None) -> None:
    """Trim the undo store, caches and logs by size and age.

    This also happens by itself. What is removed can no longer be undone; the ledger keeps its records.
    """
    home, place = open_home()
    usual = policy_for(home, place).settings.undo
    limits = UndoSettings(
        usual.max_megabytes if max_megabytes is None else max_megabytes,
        usual.max_days if max_days is None else max_days,
    )
    result = collect.collect(home, place, limits)
    click.echo(
        f"Removed the files of {count(result.actions, 'action')} ({result.bytes / 2**20:,.1f} MB). "
        f"The undo store holds {result.kept_bytes / 2**20:,.1f} MB."
    )
    if result.private:
        click.echo(f"Removed {count(result.private, 'unused item')} of caches, logs and scratch files.")


@click.command()
@click.option("--keep-edits", is_flag=True, help="Leave files that were edited after the crash as they are.")
def recover(keep_edits: bool) -> None:
    """Roll back a landing that a crash interrupted.

    Every command does this by itself, unless a half-landed file has been edited since.
    """
    home = Home.of(Place.here())
    interrupted = unfinished(home.path)
    stuck = landing.recover(home, keep_edits=keep_edits)
    for error in stuck.values():
        complain(error)
    if stuck:
        raise SystemExit(1)
    click.echo(
        f"Recovered {count(len(interrupted), 'landing')}." if interrupted else "Nothing needs recovery."
    )
    for id in interrupted:
        if os.path.isdir(folder := home.stage(id).rescued):
            click.echo(f"The earlier versions of the edited files are in {visible(folder)}")
