"""`interlock ledger verify`."""

from pathlib import Path

import click
import msgspec

from interlock.cli.anchors import authority_roots, ca_option, given_key, read_anchor
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, moment, print_json, visible
from interlock.gate.home import Home
from interlock.gate.reading.explain import count
from interlock.ledger import Verified, verify_export

_WITNESSES_SHOWN = 10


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
    earlier, roots = read_anchor(since) if since else None, authority_roots(ca) if ca else None
    kept = key and given_key(key), earlier, list(map(given_key, witness)), roots
    if folder is None:
        home, _ = open_home()
        verified = _with_disagreements(home, home.ledger.verify(*kept))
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
