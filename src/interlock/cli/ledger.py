"""`interlock ledger`."""

import os
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from interlock.cli.lazy import LazyGroup
from interlock.cli.session import open_home
from interlock.cli.terminal import json_option, print_json, visible
from interlock.formats.note import MAX_BYTES
from interlock.gate.home import Home
from interlock.gate.reading.explain import count
from interlock.gate.records import operator
from interlock.ledger import Verified, verify_export
from interlock.model.errors import InterlockError

if TYPE_CHECKING:
    from cryptography.x509 import Certificate


_MODULES = {
    **dict.fromkeys(("verify", "export", "mirror", "stamp", "rotate"), "ledger"),
    **dict.fromkeys(("witnesses", "accept"), "ledger_witnesses"),
    **dict.fromkeys(("erase", "backup", "restore"), "ledger_keeping"),
}
_WITNESSES_SHOWN = 10
_LAST_SECOND = 2**37
ca_option = click.option(
    "--ca",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The time-stamp authority's root certificate.",
)


@click.group(cls=LazyGroup, modules=_MODULES)
def ledger() -> None:
    """Verify, copy and look after the signed ledger."""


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
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@click.option("--key", metavar="VKEY", help="The verifier key to insist on, or a file that holds it.")
@click.option("--since", metavar="CHECKPOINT_FILE", type=click.Path(path_type=Path), help="Must extend this.")
@click.option("--witness", metavar="VKEY", multiple=True, help="Must have cosigned. A key, or its file.")
@ca_option
@json_option
def verify(
    folder: Path | None,
    key: str | None,
    since: Path | None,
    witness: tuple[str, ...],
    ca: Path | None,
    as_json: bool,
) -> None:
    """Verify the live ledger, or the export or mirror in DIR.

    That includes approvers' signatures, witnesses' cosignatures and time stamps.

    \b
      interlock ledger verify
      interlock ledger verify --key safe/vkey --since safe/checkpoint
    """
    earlier, roots = _read(since) if since else None, authority_roots(ca) if ca else None
    kept = key and given_key(key), earlier, list(map(given_key, witness)), roots
    if folder is None:
        from interlock.autonomy.record import TERMS

        home, _ = open_home()
        verified = _with_disagreements(home, home.ledger.verify(*kept, terms=TERMS))
    else:
        verified = verify_export(folder, *kept)
    if as_json:
        print_json(msgspec.to_builtins(verified))
        return
    click.echo(f"Verified {count(verified.size, 'record')}. Root: {verified.root}")
    if signed := verified.signed_approvals:
        total = count(sum(each.approvals for each in signed), "signed approval")
        click.echo(f"Checked {total}, and found {verified.unsigned_approvals:,} with no signature.")
        for each in signed:
            click.echo(f"  {each.approvals:,} by {visible(each.approver)} ({each.kind} {each.key[:12]})")
    _report_others(verified)
    for note in verified.notes:
        click.echo(note)


def _with_disagreements(home: Home, verified: Verified) -> Verified:
    """An older copy is sound in itself, so only its witnesses can tell."""
    if next(home.ledger.newest("watch"), None) is None:
        return verified
    from interlock.fleet import watch

    notes = list(verified.notes)
    for peer in watch.listing(home):
        if error := peer.disagreement():
            if peer.is_proven:  # a bare word must not make a sound ledger fail
                raise error
            notes.append(f"Work has stopped, because {error}. {error.hint}")
    return msgspec.structs.replace(verified, notes=tuple(notes))


def _report_others(verified: Verified) -> None:
    if rotations := len(verified.keys) - 1:
        click.echo(f"Followed {count(rotations, 'rotation')} of the key, to {verified.keys[-1]}")
    if witnessed := sorted(verified.cosignatures, key=lambda each: (not each.pinned, -each.size)):
        click.echo(f"Checked {count(len(witnessed), 'cosignature')}.")
    for each in witnessed[:_WITNESSES_SHOWN]:
        click.echo(f"  {count(each.size, 'record')} by {visible(each.witness)} at {moment(each.time)}")
    if len(witnessed) > _WITNESSES_SHOWN:
        click.echo("  --json lists the rest.")
    if verified.stamps:
        last = verified.stamps[-1]
        click.echo(f"Checked {count(len(verified.stamps), 'time stamp')}. The latest:")
        click.echo(f"  {count(last.size, 'record')} by {visible(last.authority)} at {moment(last.time)}")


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


def moment(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(max(0, min(seconds, _LAST_SECOND))))


def given_key(given: str) -> str:
    return _read(Path(given)).decode(errors="replace") if os.path.isfile(given) else given


def authority_roots(ca: Path | None) -> "list[Certificate]":
    """Those in the file, or else this machine's."""
    import ssl

    from interlock.ledger.stamping import read_roots

    if not (roots := ca or ssl.get_default_verify_paths().cafile):
        raise InterlockError("this machine has no file of roots", hint="Give the authority's with --ca.")
    return read_roots(_read(Path(roots)))


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)
