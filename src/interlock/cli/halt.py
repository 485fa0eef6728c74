"""`interlock halt` and `resume`."""

import click

from interlock.cli.home import open_home
from interlock.gate.admit import set_halted


@click.command()
def halt() -> None:
    """Deny every action until `resume`.

    A command that is already running goes on, but its changes are held. Undo still works.
    """
    set_halted(*open_home(), halted=True)
    click.echo("Halted. Every action is denied until `interlock resume`.")


@click.command()
def resume() -> None:
    """Let actions run again after `halt`."""
    set_halted(*open_home(), halted=False)
    click.echo("Resumed.")
