"""`interlock ledger witnesses` and `accept`."""

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, moment, paint, print_json, visible
from interlock.fleet import watch
from interlock.fleet.watch import acceptance
from interlock.gate.reading.explain import count
from interlock.model.errors import InterlockError


@click.command()
@json_option
def witnesses(as_json: bool) -> None:
    """List the ledgers that watch this one.

    They are a gateway's nodes, or a node's gateway. Exits with 1 if any disagrees.
    """
    home, _ = open_home()
    peers = watch.listing(home)
    cosigned = {each.cosignature.witness: each for each in watch.independent(home)}
    if as_json:
        print_json(
            [
                {
                    "peer": peer.peer,
                    "key": peer.key,
                    "seen": peer.seen.size,
                    "cosigned": cosigned[peer.peer].signed.size if peer.peer in cosigned else None,
                    "disagreement": (error := peer.disagreement()) and str(error),
                }
                for peer in peers
            ]
        )
    elif not peers:
        click.echo("No other ledger watches this one. A gateway and its nodes do so once they connect.")
    for peer in () if as_json else peers:
        if error := peer.disagreement():
            click.echo(f"{peer.peer}  {paint('STOPPED', 'red', bold=True)}: {visible(str(error))}")
            click.echo(f"  {visible(error.hint)}")
            continue
        line = f"{peer.peer}  agrees. We cosigned {count(peer.seen.size, 'record')} of its ledger"
        if its := cosigned.get(peer.peer):
            line += f", and it {its.signed.size:,} of ours at {moment(its.time)}"
        click.echo(f"{line}.")
    raise SystemExit(int(any(peer.disagreement() for peer in peers)))


@click.command()
@click.argument("name", metavar="[PEER]", required=False)
@click.option(
    "--key", "key_file", type=click.Path(), help="On a restored gateway: an approver's private key."
)
def accept(name: str | None, key_file: str | None) -> None:
    """Go on with a peer that was restored on purpose.

    PEER is a node's name, or `gateway`. Leave it out if only one has raised the alarm. What its ledger
    has lost stays lost, and the record of the alarm keeps both checkpoints.

    With --key, a restored gateway is accepted on every node that trusts that approver.
    """
    if name is not None and key_file is not None:
        raise click.UsageError("--key is for this gateway's own ledger, so leave out PEER.")
    home, _ = open_home()
    if key_file is not None:
        acceptance.sign(home, key_file)
        click.echo("Signed. For a week, each node that trusts this approver's key takes it when it connects.")
        click.echo("`interlock ledger witnesses` shows those that still disagree.")
        return
    peers = [peer for peer in watch.listing(home) if name is None or peer.peer == name.strip().lower()]
    alarmed = [peer for peer in peers if peer.alarm]
    if len(alarmed) > 1:
        raise InterlockError(
            f"{len(alarmed):,} ledgers have raised the alarm",
            hint="Name one. `interlock ledger witnesses` lists them.",
        )
    if not alarmed:
        disputes = (error for peer in peers if (error := peer.disagreement()))
        raise next(disputes, None) or InterlockError(
            "there is no such alarm to accept", hint="`interlock ledger witnesses` lists the peers."
        )
    old, new = alarmed[0], watch.accept(home, alarmed[0])
    click.echo(f"Accepted {new.peer} at {count(new.seen.size, 'record')}. It had {old.seen.size:,}.")
    if new.key != old.key:
        click.echo(f"Its key is now {new.key}. If that one was retired, run `interlock ledger rotate` there.")
