"""`interlock node join` and `start`, which run on the node."""

import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from msgspec.structs import replace

from interlock.cli.home import open_home
from interlock.cli.terminal import say, visible
from interlock.fleet.invitation import Invitation, join_address, split_address
from interlock.fleet.link import dialling, membership
from interlock.fleet.link.dialler import Dialler
from interlock.fleet.link.profile import describer
from interlock.fleet.node.answers import Answering
from interlock.fleet.node.serving import JOBS, Node
from interlock.fleet.roster import Profile
from interlock.fleet.vault.retention import keep_sweeping
from interlock.fleet.watch.exchange import Watcher
from interlock.gate.home import Home
from interlock.gate.place import Place

_LONGEST_INVITATION = 1 << 16


def _addresses(ctx: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return list(dict.fromkeys(join_address(*split_address(each)) for each in given))


_gateway_option: Callable[[Any], Any] = click.option(
    "--gateway",
    "addresses",
    multiple=True,
    metavar="HOST:PORT",
    callback=_addresses,
    help="Dial this address from now on. Can be repeated.",
)


_jobs_option: Callable[[Any], Any] = click.option(
    "--jobs", type=click.IntRange(1, 64), default=JOBS, show_default=True, help="How many orders run at once."
)


def _plug_in(dialler: Dialler, jobs: int) -> None:
    """The parts that work over the link."""
    Node(dialler, Watcher(dialler, _say), jobs)
    Answering(dialler)
    dialler.alongside.append(lambda: keep_sweeping(dialler.home))


def _say(*lines: str) -> None:
    with suppress(OSError):  # a log that nobody reads any more is no reason to stop
        say(*map(visible, lines))


async def _serve(place: Place, describe: Callable[[], Profile], jobs: int) -> None:
    dialler = Dialler(place, describe, _say)
    _plug_in(dialler, jobs)
    running = asyncio.ensure_future(dialler.run())
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, running.cancel)
    with suppress(asyncio.CancelledError):
        await running


def _start(
    home: Home, place: Place, addresses: list[str], describe: Callable[[], Profile], jobs: int
) -> None:
    member = membership.load(home)
    if addresses:
        membership.save(home, replace(member, addresses=addresses))
    _say(f"{member.name} serves {place.workspace}")
    if why := place.why_read_only:
        _say(f"that folder {why}, so nothing in it is writable.", "Start the node in a project's folder.")
    if describe().isolation == "none":
        _say("no sandbox can start here, so no command will run.", "`interlock doctor` says why.")
    asyncio.run(_serve(place, describe, jobs))


@click.command()
@click.argument("pieces", metavar="INVITATION", nargs=-1, required=True)
@_gateway_option
@_jobs_option
@click.option("--replace", "replacing", is_flag=True, help="Give up this home's earlier enrolment.")
@click.option("--no-start", is_flag=True, help="Only enrol.")
def join(pieces: tuple[str, ...], addresses: list[str], replacing: bool, no_start: bool, jobs: int) -> None:
    """Enrol with a gateway, then serve this workspace.

    With - for INVITATION, read it from stdin, where other users of this machine cannot see it.
    """
    if (invitation := "".join(pieces)) == "-":
        invitation = sys.stdin.buffer.read(_LONGEST_INVITATION).decode(errors="replace")
    parsed = Invitation.parse(invitation)
    home, place = open_home()
    with membership.sole_process(home):
        # First, so that a faulty policy does not use the invitation up.
        describe = None if no_start else describer(home, place)
        member = asyncio.run(dialling.join(home, parsed, addresses, replacing=replacing))
        _say(f"joined as {member.name}." + " `interlock node start` serves a workspace." * no_start)
        if describe:
            _start(home, place, addresses, describe, jobs)


@click.command()
@_gateway_option
@_jobs_option
def start(addresses: list[str], jobs: int) -> None:
    """Serve this workspace to the gateway that this home has joined."""
    home, place = open_home()
    membership.load(home)
    with membership.sole_process(home):
        _start(home, place, addresses, describer(home, place), jobs)
