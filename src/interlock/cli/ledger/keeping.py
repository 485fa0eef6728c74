"""`interlock ledger erase`, `backup` and `restore`."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import click

from interlock.cli.home import complete_ids, open_home
from interlock.cli.terminal import visible
from interlock.fleet import keeping as fleet_keeping
from interlock.gate.home import REPLACED, Home
from interlock.gate.keeping import backup_lapse, backup_restore
from interlock.gate.keeping import erase as erasing
from interlock.gate.keeping.backup import back_up, workshop
from interlock.gate.keeping.backup_lapse import Restoring
from interlock.gate.keeping.erase_seam import Holder
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.records import operator
from interlock.ledger.record import ERASE
from interlock.model.errors import InterlockError
from interlock.store import Store
from interlock.store.database import FILE

_HOLDERS = (
    "a2a.delegations",
    "autonomy.certificate_store",
    "fleet.dispatch.queue",
    "fleet.questions.erasing",
    "fleet.vault.retention",
    "review.panel.sittings",
)
"""Modules with `erasing(home) -> Holder`."""
_SHORTEST_PASSPHRASE = 12

_passphrase_option = click.option(
    "--passphrase-file",
    metavar="FILE",
    type=click.Path(dir_okay=False, exists=True, path_type=Path),
    help="Read the passphrase from FILE, in place of asking.",
)


def _holders(home: Home) -> list[Holder]:
    return [import_module(f"interlock.{name}").erasing(home) for name in _HOLDERS]


@click.command()
@click.argument("id", shell_complete=complete_ids())
@click.option(
    "--save-copies", metavar="DIR", type=click.Path(), help="Put what undo has kept in a new folder."
)
@click.option("--discard-copies", is_flag=True, help="Lose what undo has kept.")
def erase(id: str, save_copies: str | None, discard_copies: bool) -> None:
    """Erase an action's command, paths, output and files for good.

    Its other tries and its undo go with it, since they hold the same. The records stay, and the ledger
    still verifies. The workspace is not touched, and the action can no longer be undone.
    """
    if save_copies is not None and discard_copies:
        raise click.UsageError("Give --save-copies or --discard-copies, not both.")
    home, _ = open_home()
    with workshop(home.path):
        going = erasing.family(home, home.find(id))
        folder = save_copies and os.path.abspath(save_copies)
        erasing.erase(home, going, _holders(home), by=operator(), rescue_to=folder, discard=discard_copies)
    click.echo(
        f"Erased the details of {count(len(going), 'action')}: {' '.join(row.id[:12] for row in going)}"
    )
    if folder and os.path.isdir(folder):
        click.echo(f"What undo had kept is in {visible(folder)}")
    retired = [f"{home.path}/{FILE}"] * home.store.is_shared
    for left in (f"{home.path}/{REPLACED}", *retired, *(home.stage(row.id).rescued for row in going)):
        if os.path.exists(left):
            click.echo(f"Not touched, and yours to delete: {visible(left)}")
    click.echo("Backups made before now still hold them.")


def _passphrase(file: Path | None, *, is_new: bool) -> str:
    if file is not None:
        text = file.read_bytes().decode("utf-8-sig", "surrogateescape")
    elif sys.stdin.isatty():
        text = click.prompt("Passphrase", hide_input=True, confirmation_prompt=is_new, err=True)
    else:
        raise InterlockError("a backup needs a passphrase", hint="Give it with `--passphrase-file FILE`.")
    text = text.strip()
    # Nobody could type it again from a printout, and the backup would be lost.
    unseen = next((at for at, each in enumerate(text, 1) if not each.isprintable()), 0)
    if is_new and (len(text) < _SHORTEST_PASSPHRASE or unseen):
        raise InterlockError(
            f"the passphrase must be one line of UTF-8 with at least {_SHORTEST_PASSPHRASE} characters"
            + f", and its character {unseen} is invisible, a special space or not UTF-8" * bool(unseen),
            hint="`openssl rand -base64 24` makes a good one.",
        )
    return text


@click.command()
@click.argument("file", type=click.Path())
@_passphrase_option
def backup(file: str, passphrase_file: Path | None) -> None:
    """Write an encrypted backup to FILE, while Interlock runs.

    If FILE is a folder, the backup goes in it, named by the time.

    It holds the ledger, keys, secrets, policy, skills, held stages and all that undo needs. Keep the
    passphrase somewhere else: nothing can restore the backup without it.
    """
    passphrase = _passphrase(passphrase_file, is_new=True)
    if os.path.isdir(file) or file.endswith("/"):
        file = os.path.join(file, time.strftime("interlock-%Y%m%dT%H%M%SZ.backup", time.gmtime()))
    verified = back_up(open_home()[0], file, passphrase)
    click.echo(f"Backed up and verified {count(verified.size, 'record')} in {visible(file)}")


def _erase_again(restoring: Restoring) -> Iterator[str]:
    home = restoring.home
    ids = {id for (id,) in restoring.since("ledger_records", "action", f"kind = '{ERASE}'")}
    if erased := erasing.erase_again(home, ids, _holders(home), by=operator()):
        yield f"Erased again the details of {count(erased, 'action')}."


def _keep_idempotency_keys(restoring: Restoring) -> tuple[()]:
    """A request that is sent again must not make a second action."""
    from interlock.server.idempotency import SCHEMA

    restoring.home.store.ensure("idempotency", SCHEMA)
    restoring.carry("idempotency")
    return ()


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, exists=True))
@_passphrase_option
@click.option(
    "--replace", is_flag=True, help="Set aside what is in Interlock's home now. Nothing is deleted."
)
@click.option(
    "--keep-tokens", is_flag=True, help="Keep agents' tokens though nothing says which were revoked."
)
def restore(file: str, passphrase_file: Path | None, replace: bool, keep_tokens: bool) -> None:
    """Make the backup in FILE Interlock's home, halted.

    Open questions, approvals, tasks and sessions end, since they may have been used. Read what it
    reports, then run `interlock resume`.
    """
    from interlock.daemon import control

    place, passphrase = Place.here(), _passphrase(passphrase_file, is_new=False)
    was_shared = Store(Path(place.state)).is_shared
    lapses = (backup_lapse.of_gate, fleet_keeping.lapse, _keep_idempotency_keys, _erase_again)
    done = backup_restore.restore(place, file, passphrase, lapses, replace=replace, keep_tokens=keep_tokens)
    click.echo(f"Restored and verified {count(done.records, 'record')}.")
    if done.set_aside:
        with suppress(OSError):
            control.stop(done.set_aside)
        click.echo(
            f"The former home, with all that happened after the backup, is in {visible(done.set_aside)}"
        )
    for note in done.notes:
        click.echo(visible(note))
    if was_shared:
        fate = "is halted" if done.has_halted else "could not be halted: stop every gateway that uses it"
        click.echo(
            f"The PostgreSQL database {fate}. This home now uses SQLite, and "
            "`interlock database move URL` takes it to an empty database."
        )
    if done.set_aside:
        click.echo("Restart any node, and any gateway with nodes or on PostgreSQL, that used this home.")
    click.echo("Interlock is halted. When you have checked the above, run `interlock resume`.")
