"""`interlock database`."""

import os

import click

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading import listing
from interlock.model.errors import InterlockError
from interlock.store import address
from interlock.store.database import FILE

_url = click.argument("url", envvar="INTERLOCK_DATABASE")


def use_database(url: str) -> bool:
    """Say what has changed, and return whether anything has."""
    from interlock.gate.keeping.relocate import relocate

    place = Place.here()
    Home.require_reach(place)
    outcome, there = relocate(place.state, url)
    if outcome == "moved":
        size = listing.ledger_size(Home.of(place))
        click.echo(f"Moved the ledger to {there}. Records: {size}.", err=True)
        if size:
            click.echo(f"{place.state}/{FILE} is no longer used. Delete it once you have a backup.", err=True)
    elif outcome == "joined":
        click.echo(f"This home now shares the ledger in {there}.", err=True)
    return outcome != "unchanged"


@click.group()
def database() -> None:
    """Keep the ledger in PostgreSQL, where several gateways can share it.

    A URL is postgresql://USER@HOST:PORT/NAME. Give the password in PGPASSWORD or ~/.pgpass, or the whole URL
    in INTERLOCK_DATABASE: other users of the machine can see a command's words.
    """


@database.command()
@_url
def move(url: str) -> None:
    """Move this home's ledger to an empty database.

    It is verified first. Gateways may keep running.
    """
    place = Place.here()
    if not (home := Home.of(place)).store.is_shared:
        home.ledger.verify()
    if not use_database(url):
        click.echo("The ledger is there already.", err=True)


@database.command()
@_url
def use(url: str) -> None:
    """Share the ledger that is in a database.

    Or give this home's database a new address or password.
    """
    if not use_database(url):
        click.echo("This home uses that database.", err=True)


@database.command("share-policy")
def share_policy() -> None:
    """Put this home's policy.toml in force.

    This is for one that has missed another home's edit.
    """
    from interlock.gate.rules.policies import policy_for
    from interlock.gate.rules.shared_policy import keep_in_step

    if not (home := Home.of(place := Place.here())).store.is_shared:
        raise InterlockError("this home shares no database", hint="Its policy.toml is in force already.")
    policy_for(home, place, f"{home.path}/policy.toml")
    keep_in_step(home, overrule=True)
    click.echo("This home's policy is in force. Other homes decide nothing until they have a copy.", err=True)


@database.command()
def status() -> None:
    """Say where the ledger is kept, and how many records it has."""
    home = Home.of(Place.here())
    if where := address.read(home.store.home):
        from interlock.store.postgres.server import describe

        click.echo(f"PostgreSQL: {describe(where.settings)}")
    else:
        click.echo(f"SQLite: {os.path.join(home.path, FILE)}")
    click.echo(f"Records: {listing.ledger_size(home)}")
