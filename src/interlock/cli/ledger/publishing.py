"""`interlock ledger export`, `mirror` and `stamp`: evidence that is kept elsewhere."""

from pathlib import Path

import click

from interlock.cli.anchors import authority_roots, ca_option
from interlock.cli.home import open_home
from interlock.cli.terminal import moment, visible
from interlock.gate.reading.explain import count
from interlock.model.errors import InterlockError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
def export(folder: Path) -> None:
    """Write records.jsonl, checkpoint and vkey to DIR.

    An export has no command text and no paths. Keep its checkpoint and vkey somewhere else: with
    them, `verify` also catches a ledger that was signed again or restored from an older copy.
    """
    home, _ = open_home()
    click.echo(f"Exported {count(home.ledger.export(folder), 'record')} to {visible(str(folder))}")


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path())
@click.option("--push", is_flag=True, help="Then push to the remote `origin`, without force.")
def mirror(folder: str, push: bool) -> None:
    """Commit new records to the git repository DIR.

    DIR is made if need be. Like an export, a mirror has no command text and no paths. A ledger that
    was rolled back or forked is refused. `verify DIR` checks the mirror, or a clone of it.
    """
    from interlock.ledger.mirror import write_mirror

    if ":" in folder.partition("/")[0]:  # git's own test for an address
        raise InterlockError(
            "a mirror is a folder, and this is a remote's address",
            hint="Run `git clone ADDRESS DIR`, then `interlock ledger mirror DIR --push`.",
        )
    home, _ = open_home()
    home.ledger.latest()
    with home.store.snapshot() as snapshot:
        size, added = write_mirror(snapshot, Path(folder), push=push)
    click.echo(f"Mirrored {count(size, 'record')} ({added:,} new) to {visible(folder)}")


@click.command()
@click.argument("url")
@ca_option
def stamp(url: str, ca: Path | None) -> None:
    """Have the RFC 3161 authority at URL stamp the ledger.

    It sees only a hash of the latest checkpoint. Without --ca, this machine's roots are trusted.
    """
    roots = authority_roots(ca)
    stamped = open_home()[0].ledger.stamp(url.strip(), roots)
    records = count(stamped.size, "record")
    click.echo(f"Stamped {records} at {moment(stamped.time)}, under {visible(stamped.authority)}")
