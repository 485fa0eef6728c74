"""`interlock node trust` and `distrust`."""

import click

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, visible
from interlock.fleet.node import trust as trusted
from interlock.fleet.node.trust import BARE_WORD, ONLY_SIGNED, Entry
from interlock.formats.note import to_base64
from interlock.gate.keys import files
from interlock.model.errors import InterlockError


def _describe(entry: Entry) -> str:
    if entry == BARE_WORD:
        return "the gateway's bare word"
    if entry == ONLY_SIGNED:
        return "only orders that an agent has signed"
    return visible(f"the {entry.kind} {entry.name}  {entry.fingerprint}  {entry.origin}".rstrip())


def _read_list(path: str) -> list[Entry]:
    entries = []
    for line in files.read_text(path).splitlines():
        try:
            entries += [] if line.startswith("#") else [trusted.read_line(line)]
        except (ValueError, StopIteration):
            raise InterlockError(
                f"nothing was trusted, because entry {len(entries) + 1} of {path} cannot be read",
                hint="Write `approver NAME ssh-ed25519 KEY`, `agent NAME ssh-ed25519 KEY` or `gateway`. "
                "`interlock node trust --export` prints such lines.",
            ) from None
    if not entries:
        raise InterlockError(f"{path} names nobody", hint="`interlock node trust --export` prints a list.")
    return entries


@click.command()
@click.argument("name", required=False)
@click.argument("file", required=False, type=click.Path(allow_dash=True))
@click.option("--agent", is_flag=True, help="NAME is an agent, and the key signs its orders.")
@click.option("--gateway", is_flag=True, help="Take a yes with no signature. The gateway can then approve.")
@click.option(
    "--from", "source", metavar="LIST", type=click.Path(), help="Trust all in this file. - is stdin."
)
@click.option("--require-signed", is_flag=True, help="Refuse orders that no trusted agent has signed.")
@click.option("--export", is_flag=True, help="Print this home's list, for --from.")
@json_option
def trust(
    name: str | None,
    file: str | None,
    agent: bool,
    gateway: bool,
    require_signed: bool,
    source: str | None,
    export: bool,
    as_json: bool,
) -> None:
    """On a node: say whose answers it takes, or list them.

    \b
      interlock node trust ann ann.pub
      interlock node trust --agent deployer deployer.pub
      interlock node trust --from trusted.txt

    Give an approver the name that they have on the gateway.
    """
    if (name is None) != (file is None) or (agent and name is None):
        raise click.UsageError("Give a NAME and the FILE with their public key.")
    entries = [BARE_WORD] * gateway + [ONLY_SIGNED] * require_signed + (_read_list(source) if source else [])
    if name is not None and file is not None:
        entries.append(Entry("agent" if agent else "approver", name, to_base64(files.read_public(file)[0])))
    home, place = open_home()
    new = trusted.add(home, place, entries)
    shown = list(dict.fromkeys(entries)) or trusted.listed(home)
    if as_json:
        print_json([{"kind": each.kind, "name": each.name, "key": each.fingerprint} for each in shown])
        return
    for entry in shown:
        verb = "Now trusts" if entry in new else "Trusts"
        click.echo(trusted.line_of(entry) if export else f"{verb} {_describe(entry)}")
    if not shown:
        click.echo("Nobody is trusted. `interlock node trust NAME FILE` adds an approver.", err=True)


@click.command()
@click.argument("who", required=False)
@click.option("--gateway", is_flag=True, help="No longer take a yes with no signature.")
@click.option("--allow-unsigned", is_flag=True, help="Take back --require-signed.")
def distrust(who: str | None, gateway: bool, allow_unsigned: bool) -> None:
    """On a node: stop trusting a name or a key.

    A name stands for all its keys, and a fingerprint for one. An approver's key is revoked for good, with
    its votes and unused approvals.
    """
    if not (who or gateway or allow_unsigned):
        raise click.UsageError("Give a name, a fingerprint or --gateway.")
    home, place = open_home()
    known = trusted.listed(home)
    named = [each for each in known if who and (who.lower() == each.name.lower() or who == each.fingerprint)]
    if who and not named:
        raise InterlockError(f"{who!r} is not trusted here", hint="`interlock node trust` lists who is.")
    for entry in named + [BARE_WORD] * gateway + [ONLY_SIGNED] * allow_unsigned:
        trusted.remove(home, place, entry)
        click.echo(
            "Takes unsigned orders" if entry == ONLY_SIGNED else f"No longer trusts {_describe(entry)}"
        )
