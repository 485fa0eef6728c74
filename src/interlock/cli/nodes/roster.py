"""`interlock node invite`, `list`, `label`, `revoke` and `rotate`, which run on the gateway."""

import click
import msgspec

from interlock.cli.amounts import DURATION
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, local_minute, paint, print_json, say, visible
from interlock.fleet import roster, watch
from interlock.fleet.invitation import split_address
from interlock.fleet.roster import Node
from interlock.formats.hosts import is_this_machine
from interlock.gate.actions import now_ms

_COLOURS = {"online": "green", "offline": "yellow", "lapsed": "red", "revoked": "red"}


def _labels(node: Node) -> str:
    return ",".join(f"{key}={value}" for key, value in node.labels.items())


@click.command()
@click.argument("name")
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="Can be repeated.")
@click.option("--expires", "seconds", type=DURATION, default="1h", show_default=True, help="At most 7 days.")
@click.option(
    "--address",
    "addresses",
    multiple=True,
    metavar="HOST:PORT",
    help="Where the node finds a gateway. Can be repeated. [default: those that serve now]",
)
def invite(name: str, labels: tuple[str, ...], seconds: int, addresses: tuple[str, ...]) -> None:
    """Print a one-time invitation for a node called NAME."""
    from interlock.fleet.roster import enrolment

    home, place = open_home()
    invitation = enrolment.invite(
        home, place, name, roster.parse_labels(labels), seconds=seconds, addresses=addresses
    )
    click.echo(invitation.text())
    lines = [
        f"invited {invitation.name}, to {' or '.join(invitation.addresses)}, until "
        f"{local_minute(roster.find(home, name).expires)}. Keep the invitation secret.",
        "On the node, in the folder that it is to serve: interlock node join INVITATION",
    ]
    if all(is_this_machine(split_address(each)[0]) for each in invitation.addresses):
        lines.append("Only this machine can reach that address. For others, serve with --node-host 0.0.0.0.")
    say(*lines)


def _remark(node: Node) -> str:
    if node.state == "invited":
        return f"{'until' if node.expires > now_ms() else 'expired'} {local_minute(node.expires)}"
    if node.state == "online" and node.profile:
        return f"{visible(node.profile.workspace)} ({node.profile.isolation})"
    return f"last seen {local_minute(node.seen)}" if node.seen else "never seen"


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the nodes, with their states and labels."""
    home, _ = open_home()
    nodes = roster.listing(home)
    for peer in watch.listing(home):
        if error := peer.disagreement():
            say(f"work has stopped: {error}", error.hint)
    if as_json:
        print_json(msgspec.to_builtins(nodes))
        return
    if not nodes:
        from interlock.fleet.link import membership

        own = membership.read(home)
        say(
            f"this home is the node {own.name}. The list of nodes is on its gateway."
            if own
            else "there is no node. `interlock node invite NAME` invites one."
        )
    names = max((len(each.name) for each in nodes), default=0)
    labels = max((len(_labels(each)) for each in nodes), default=0)
    for each in nodes:
        state = paint(f"{each.state:7}", _COLOURS.get(each.state))
        click.echo(
            "  ".join(
                filter(None, (each.name.ljust(names), state, _labels(each).ljust(labels), _remark(each)))
            )
        )


@click.command()
@click.argument("name")
@click.argument("labels", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--remove", multiple=True, metavar="KEY", help="Can be repeated.")
def label(name: str, labels: tuple[str, ...], remove: tuple[str, ...]) -> None:
    """Set or remove NAME's labels, and print them."""
    home, place = open_home()
    node = roster.find(home, name)
    if labels or remove:
        node = roster.label(home, place, name, roster.parse_labels(labels), remove)
    click.echo(_labels(node))


@click.command()
@click.argument("name")
def revoke(name: str) -> None:
    """Shut NAME out, and end its connection."""
    click.echo(f"Revoked {roster.revoke(*open_home(), name).name}.")


@click.command()
@click.option(
    "--lost-key", is_flag=True, help="If the old key is gone, start afresh. Every node must join again."
)
def rotate(lost_key: bool) -> None:
    """Replace the certificate authority. Nodes follow by themselves."""
    from interlock.fleet import authority

    home = open_home()[0]
    new = authority.rotate(home, lost_key=lost_key)
    click.echo(f"The authority is now {new.name}.")
    if not new.is_vouched_for:
        say("no node trusts it yet. Revoke and invite each, then run `interlock node join --replace` there.")
    if home.store.is_shared:
        say(f"copy {visible(new.folder)} to each gateway that has a home of its own.")
