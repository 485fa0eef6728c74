"""`interlock notify`."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, paint, print_json, say, visible
from interlock.gate.outbox import waking
from interlock.gate.outbox.queue import State, UndeliveredError
from interlock.gate.reading.explain import count
from interlock.model.errors import InterlockError

if TYPE_CHECKING:
    from interlock.notify.receivers import Receivers
    from interlock.policy.receivers import Receiver

_COLOURS = {"waiting": "yellow", "failed": "red", "sent": "green"}
_MOST_SHOWN = 20
_SETTING_UP = 'Add [[notify]] and kind = "desktop", "slack" or "webhook" to {}/policy.toml.'


@click.group()
def notify() -> None:
    """Try and inspect the notifications that your policy asks for.

    \b
      [[notify]]            # in policy.toml, in Interlock's home
      kind = "desktop"      # or "slack" or "webhook"
    """


def _open(id: str | None, *, needed: bool = True) -> "tuple[Receivers, list[Receiver]]":
    from interlock.notify.receivers import Receivers

    receivers = Receivers(open_home()[0])
    configured = receivers.configured()
    if needed and not configured:
        raise InterlockError("no notifications are set up", hint=_SETTING_UP.format(receivers.home.path))
    chosen = [each for each in configured if id in (None, each.id)]
    if configured and not chosen:
        ids = ", ".join(each.id for each in configured)
        raise InterlockError(f"no receiver has the id {id!r}", hint=f"Use one of: {ids}.")
    return receivers, chosen


@notify.command()
@click.argument("receiver", required=False)
def test(receiver: str | None) -> None:
    """Send a test message now, to each receiver or to one."""
    import asyncio

    from interlock.notify.notices import trial

    receivers, chosen = _open(receiver)
    for name in (
        "SSL_CERT_FILE",
        "SSL_CERT_DIR",
    ):  # OpenSSL reads these itself, and the deliverer has neither
        os.environ.pop(name, None)

    async def try_one(each: "Receiver") -> bool:
        receivers.reopen(each)
        try:
            await receivers.send(each, f"msg_{os.urandom(16).hex()}", trial(receivers.home))
        except UndeliveredError as error:
            click.echo(f"{each.id}: {paint('failed', 'red')}: {visible(str(error))}")
            return False
        click.echo(f"{each.id}: {paint('sent', 'green')}")
        return True

    async def try_all() -> bool:
        return all(await asyncio.gather(*map(try_one, chosen)))

    raise SystemExit(0 if asyncio.run(try_all()) else 1)


@notify.command("list")
@click.argument("receiver", required=False)
@click.option("--all", "everything", is_flag=True, help="Also what was sent, or was no longer needed.")
@json_option
def list_(receiver: str | None, everything: bool, as_json: bool) -> None:
    """Show what waits, and what failed and why."""
    from interlock.notify.receivers import channel_of, event_in

    receivers, chosen = _open(receiver, needed=False)
    states: list[State] = ["failed", "waiting", "dropped", "sent"]
    with suppress(OSError):
        if said := Path(waking.Post(receivers.home.path).log).read_text(errors="replace").strip():
            say(f"the last deliverer failed: {visible(said.splitlines()[-1])}")
    while receivers.collect(chosen):
        pass
    found: dict[str, list[dict[str, Any]]] = {
        each.id: [
            {"receiver": each.id, "type": event_in(message).type, "action": event_in(message).action}
            | {
                name: getattr(message, name)
                for name in ("id", "state", "attempts", "created", "due", "problem")
            }
            for state in states[: None if everything else 2]
            for message in receivers.outbox.messages(channel_of(each.id), state)[::-1]
        ]
        for each in chosen
    }
    if any(item["state"] == "waiting" for items in found.values() for item in items):
        waking.wake(receivers.home.path)
    if as_json:
        print_json([item for items in found.values() for item in items])
        return
    if not chosen:
        click.echo(f"No notifications are set up. {_SETTING_UP.format(visible(receivers.home.path))}")
    for each in chosen:
        items = found[each.id]
        heading = f"{paint(each.id, bold=True)} ({each.kind}; {', '.join(each.events)})"
        click.echo(heading if items else f"{heading}: nothing waits, and nothing failed")
        shown = items if everything else items[:_MOST_SHOWN]
        for item in shown:
            click.echo(_describe(item))
        if len(items) > len(shown):
            click.echo(f"  and {len(items) - len(shown):,} more, which --all shows")
    if any(item["state"] == "failed" for items in found.values() for item in items):
        click.echo("`interlock notify retry` tries again what failed.")


def _describe(item: dict[str, Any]) -> str:
    state = item["state"]
    when = f"{datetime.fromtimestamp(item['due'] / 1000):%b %d %H:%M:%S}"
    text = f"{'due' if state == 'waiting' else 'at'} {when}"
    text += f", after {count(item['attempts'], 'attempt')}" * bool(item["attempts"])
    text += f": {visible(item['problem'])}" * bool(item["problem"])
    return f"  {paint(state.ljust(8), _COLOURS.get(state))}{item['action'][:12]}  {item['type']}  {text}"


@notify.command()
@click.argument("receiver", required=False)
def retry(receiver: str | None) -> None:
    """Try again now what failed or waits, for each receiver or for one."""
    from interlock.notify.receivers import channel_of

    receivers, chosen = _open(receiver)
    # The one that runs may have been started in a sandbox with no network.
    waking.Post(receivers.home.path).stop()
    for each in chosen:
        receivers.reopen(each)
    number = sum(receivers.outbox.retry(channel_of(each.id)) for each in chosen)
    waking.wake(receivers.home.path)
    click.echo(
        f"Trying {count(number, 'message')} again." if number else "Nothing waits, and nothing failed."
    )
