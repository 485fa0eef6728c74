"""`interlock daemon`."""

import click

from interlock.daemon import control
from interlock.gate.place import Place


@click.group()
def daemon() -> None:
    """Stop the background process that keeps commands quick.

    It starts when it is needed, and leaves after half an hour without work. Set INTERLOCK_NO_DAEMON=1 to
    do without it.
    """


@daemon.command()
def stop() -> None:
    """End the daemon. Commands that it is running go on to their end."""
    click.echo("Stopped the daemon." if control.stop(Place.here().state) else "No daemon is running.")
