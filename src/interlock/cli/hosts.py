"""`interlock hook`, `shell`, `install` and `uninstall`."""

import json
import os
import sys

import click

from interlock.cli.run import OWN_FAILURE, exit_status
from interlock.cli.terminal import complain, say, visible
from interlock.formats.secrets import scrub
from interlock.gate.place import Place
from interlock.gate.reading.explain import describe_report
from interlock.hooks import wrapper
from interlock.hooks.answer import Ruling, decide, hear_outcome
from interlock.hooks.dialects import CLAUDE_CODE, DIALECTS, spoken
from interlock.hooks.dialects.base import Dialect
from interlock.hooks.payload import Fields
from interlock.model.errors import InterlockError

_BLOCK = 2
_host_argument = click.argument("host", type=click.Choice(list(DIALECTS)), metavar="HOST")
_HOSTS = f"HOST is one of: {', '.join(DIALECTS)}."


@click.command(hidden=True)
@_host_argument
def hook(host: str) -> None:
    """Answer one hook call from an agent host.

    The host runs this, with the call as JSON on stdin. Whatever goes wrong, the call is blocked.
    """
    dialect, environment = DIALECTS[host], dict(os.environ)
    try:
        payload = Fields.read(sys.stdin.buffer)
        dialect = spoken(host, payload)
        if dialect.name != host and _has_its_own_hook(dialect):
            return
        call = dialect.call(payload, environment)
        if call.event != "before":
            try:
                hear_outcome(dialect, call, payload, environment)
            except (InterlockError, OSError) as error:
                complain(error)  # Blocking now would only hide the tool's result.
            return
        ruling = decide(dialect, call, payload, environment)
    except Exception as error:
        cause = (
            str(error) if isinstance(error, InterlockError | OSError) else f"a fault in Interlock, {error!r}"
        )
        ruling = Ruling(
            "deny", tuple(scrub(f"blocked: {cause}\n{getattr(error, 'hint', '')}").strip().split("\n"))
        )
    _reply(dialect, ruling)


def _has_its_own_hook(dialect: Dialect) -> bool:
    """Two hooks on one call would each want an approval of their own."""
    from interlock.hooks.protection import is_installed

    return dialect.name == "cursor" and is_installed(dialect.name, Place.here())


def _reply(dialect: Dialect, ruling: Ruling) -> None:
    reason = "interlock: " + "\n  ".join(map(visible, ruling.lines))
    if ruling.kind == "staged":
        reply = CLAUDE_CODE.deciding("allow", "Interlock runs this on a stage, and decides there.")
    elif ruling.kind == "pass":
        reply = dialect.passing()
    elif ruling.kind == "deny" or (reply := dialect.asking(reason)) is None:
        click.echo(reason, err=True)
        if reply := dialect.denying(reason):
            click.echo(json.dumps(reply))
        raise SystemExit(_BLOCK)
    if reply:
        click.echo(json.dumps(reply))


@click.command(hidden=True)
@click.argument("line")
def shell(line: str) -> None:
    """Run one line from Claude Code's shell tool on a stage.

    `interlock install claude-code` sets the host up to run this. It exits as `run` does.
    """
    try:
        place = wrapper.session_place(Place.here())
        if (status := wrapper.manage_servers(place, line)) is not None:
            raise SystemExit(status)
        report = wrapper.run(place, line)
    except (InterlockError, OSError) as error:
        complain(error)
        raise SystemExit(OWN_FAILURE) from None
    if lines := describe_report(report, place.workspace):
        say(*map(visible, lines))
    raise SystemExit(exit_status(report))


@click.command(epilog=_HOSTS)
@_host_argument
@click.option("--hook-only", is_flag=True, help="Do not run Claude Code's shell on a stage.")
@click.option(
    "--mcp/--no-mcp", default=None, help="Put the relay in front of the host's MCP servers, or take it away."
)
def install(host: str, hook_only: bool, mcp: bool | None) -> None:
    """Add Interlock to your settings for an agent host."""
    from interlock.hooks import install as installer

    for line in installer.install(host, Place.here(), hook_only=hook_only, mcp=mcp):
        click.echo(visible(line, keep="\n"))


@click.command(epilog=_HOSTS)
@_host_argument
def uninstall(host: str) -> None:
    """Remove Interlock from your settings for an agent host."""
    from interlock.hooks import install as installer

    for line in installer.uninstall(host, Place.here()):
        click.echo(visible(line))
