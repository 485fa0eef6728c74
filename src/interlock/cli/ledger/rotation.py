"""`interlock ledger rotate`."""

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import visible
from interlock.gate.records import operator


@click.command()
@click.option("--prepare", is_flag=True, help="Only make the next key, to copy to other gateways' homes.")
@click.option("--to", metavar="ID", help="Rotate to the key that --prepare made.")
def rotate(prepare: bool, to: str | None) -> None:
    """Replace the ledger's signing key, and destroy the old.

    The old key signs the new one in, so old pins, receipts, checkpoints and exports still verify.
    Running processes and nodes follow by themselves.
    """
    if prepare and to is not None:
        raise click.UsageError("Give --prepare first, and --to later.")
    home, _ = open_home()
    if prepare:
        path = home.ledger.prepare_key()
        click.echo(f"Copy {visible(str(path))} into the home of each other gateway, keeping its name.")
        click.echo(f"Then run `interlock ledger rotate --to {path.suffix[1:]}`.")
        return
    home.ledger.rotate(operator(), to and to.strip().lower())
    click.echo(f"The verifier key is now {home.ledger.vkey()}")
    click.echo("Pin it in place of the old one, and make a new backup.")
    if home.store.is_shared and to is None:
        click.echo("Any gateway with a home of its own has stopped until you copy ledger.key there.")
