"""`interlock secret`."""

import getpass
import os
import sys

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, say
from interlock.gate.access import secrets


@click.group()
def secret() -> None:
    """Store values that rules grant to commands by name."""


@secret.command("set", context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
@click.argument("name")
@click.pass_context
def set_(ctx: click.Context, name: str) -> None:
    """Store a value, from a hidden prompt or from stdin."""
    if ctx.args:  # Click's own message would repeat them.
        raise click.UsageError("Give the name alone: other programs can read a command's arguments.")
    secrets.check_name(name)
    home, place = open_home()
    if sys.stdin.isatty():
        value = os.fsencode(getpass.getpass(f"Value of {name}: "))
    else:
        value = sys.stdin.buffer.read(2 * secrets.MOST_BYTES)
    secrets.set_secret(home, place, name, value)
    click.echo(f'Stored {name}. A rule grants it with secrets = ["{name}"].')


@secret.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the names."""
    names = sorted(open_home()[0].secrets())
    if as_json:
        print_json([{"name": name} for name in names])
    elif names:
        click.echo("\n".join(names))
    else:
        say("no secret is stored. `interlock secret set NAME` stores one.")


@secret.command()
@click.argument("name")
def remove(name: str) -> None:
    """Forget a value."""
    secrets.remove_secret(*open_home(), name)
    click.echo(f"Removed {name}.")
