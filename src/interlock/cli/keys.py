"""`interlock key`."""

import os
from datetime import datetime

import click
import msgspec

from interlock.cli.amounts import DURATION
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, paint, print_json, say, visible
from interlock.formats import sshsig
from interlock.gate import keys
from interlock.gate.identity import agents
from interlock.gate.keys import files
from interlock.gate.reading.explain import count


@click.group()
def key() -> None:
    """Enrol approvers' passkeys and signing keys."""


@key.command()
@click.argument("name")
@click.option("--print", "print_only", is_flag=True, help="Only print the link, to pass it on.")
@click.option(
    "--expires",
    "seconds",
    type=DURATION,
    default=keys.INVITATION_SECONDS,
    help="From a minute to a day.  [default: 15m]",
)
def invite(name: str, print_only: bool, seconds: int) -> None:
    """Open a one-time link that enrols a passkey for NAME.

    A new NAME is registered as an approver. Whoever opens the link first gets to approve as NAME.
    """
    from interlock.cli import ui

    if not 60 <= seconds <= 86_400:
        raise click.BadParameter("a link lasts from a minute to a day.", param_hint="--expires")
    agents.check_name(name)
    home, place = open_home()
    link = keys.invite(home, place, name, ui.dashboard(home), seconds)
    ui.show(home, link, print_only)
    say(f"the link enrols one passkey for {name}, within {count(seconds // 60, 'minute')}.")


def _tell(added: keys.Key, private: str) -> None:
    click.echo(
        f"Added the signing key {added.id[:12]} ({added.shown().fingerprint}) for {added.owner}.\n"
        f"To approve with it: interlock approve ID --key {visible(private)}"
    )


@key.command()
@click.argument("name")
@click.argument("file", type=click.Path(allow_dash=True))
@click.option("--label", help="What to call it in lists. The default is the key's comment.")
def add(name: str, file: str, label: str | None) -> None:
    """Enrol the Ed25519 public key in FILE for NAME.

    \b
      interlock key add ann ~/.ssh/id_ed25519.pub

    A new NAME is registered as an approver.
    """
    blob, comment = files.read_public(file)
    added = keys.add(*open_home(), name, blob, comment if label is None else label)
    _tell(added, beside if (beside := file.removesuffix(".pub")) != file else "PRIVATE_KEY_FILE")


@key.command()
@click.argument("name")
@click.option("--out", metavar="FILE", type=click.Path(), help="The default is ~/.ssh/interlock_NAME.")
@click.option("--no-add", is_flag=True, help="Only print the public key, for a gateway on another machine.")
def new(name: str, out: str | None, no_add: bool) -> None:
    """Make a signing key for NAME, and enrol it."""
    agents.check_name(name)
    path = out or os.path.expanduser(f"~/.ssh/interlock_{name}")
    if no_add:
        click.echo(f"{sshsig.line_of(files.create(path, name))} {name}")
    else:
        home, place = open_home()
        agents.make_approver(home, place, name)
        _tell(keys.add(home, place, name, files.create(path, name)), path)
    say(f"whoever can read {visible(path)} can sign. `ssh-keygen -p -f FILE` gives it a passphrase.")


@key.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the keys and their owners."""
    known = [each.shown() for each in keys.listed(open_home()[0])]
    if as_json:
        print_json(msgspec.to_builtins(known))
        return
    if not known:
        say("no key is enrolled. `interlock key invite NAME` enrols a passkey, and `key add` an SSH key.")
    width = max((len(each.owner) for each in known), default=0)
    for each in known:
        state = paint("revoked", "red") if each.revoked else "active "
        day = datetime.fromtimestamp(each.created / 1000).date()
        rest = visible(f"{each.origin or each.fingerprint}  {each.label}".strip())
        click.echo(f"{each.id[:12]}  {each.owner:{width}}  {each.kind:9}  {state}  {day}  {rest}")


@key.command()
@click.argument("id")
def revoke(id: str) -> None:
    """End a key for good. ID may also be its SHA256: fingerprint."""
    home, _ = open_home()
    id, owner = keys.find(home, id)
    keys.revoke(home, id)
    click.echo(f"Revoked the key {id[:12]} of {visible(owner)}.")
