"""`interlock approve --url`: an approver on another machine sees an item, signs it and says yes."""

import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

import click
from msgspec import Struct
from msgspec.structs import replace

from interlock.cli.review import screens
from interlock.cli.review.layout import wrap
from interlock.cli.run_remote import gateway_at
from interlock.cli.terminal import paint, visible
from interlock.gate import keys
from interlock.gate.inbox import Counts, Item, Tree
from interlock.gate.keys.files import SigningKey
from interlock.gate.reading.explain import count
from interlock.ledger.evidence import read_statement
from interlock.model.errors import InterlockError
from interlock.model.proposal import Status

_MOST_FILES = 50
_NO_FILES = Tree([], 0, None, Counts())
_LANDING_SECONDS = 300


class _Subject(Struct):
    subject: str


def _show(item: Item, files: Tree, excepted: Sequence[str]) -> None:
    """As `review` does, but not cut to one screen, since there is no key to press for more."""
    width, more = shutil.get_terminal_size().columns, files.total - len(files.entries)
    rows = [*wrap(item.id, width, "Action "), *screens.verdict(item, width)]
    left_out = [os.path.normpath(os.path.join(item.workspace, path)) for path in excepted]
    for part in screens.parts(item, replace(files, next=None), left_out, width):
        rows += part
    if more:
        rows += wrap(f"and {count(more, 'more file')}, which the dashboard lists", width, "    ")
    for row in rows:
        click.echo(paint(row.text, row.colour, bold=row.bold))


def check_asked_for(text: str, action: str, subject: str) -> None:
    """Whatever the gateway sends, the key signs only a yes to the item that was shown."""
    with keys.refusing("gateway's statement"):
        said = read_statement(text)
        if (said.action, said.subject) != (action, subject):
            raise ValueError("it is not about the item that was shown")


def approve_at(
    url: str,
    token_file: str,
    ca_file: str | None,
    id: str,
    key_file: str | None,
    excepted: Sequence[str],
    remember: bool,
    confirm: str | None,
) -> None:
    """At a terminal it asks first, since the approver may be seeing the item for the first time."""
    signer = None if key_file is None else SigningKey(key_file)
    with gateway_at(url, token_file, ca_file) as gateway:
        request, start = gateway.line.request, id.strip().lower()
        item: Item = request("GET", f"/v1/inbox/{quote(start, safe='', errors='replace') or '-'}", None, Item)
        if not (item.id.startswith(start) and item.id.isalnum()):
            raise InterlockError("the gateway has answered with another action", hint="Check the --url.")
        short, inbox = visible(item.id[:12]), f"/v1/inbox/{item.id}"
        if item.ballot is None or item.blocked:
            raise InterlockError(
                item.blocked or f"{short} awaits no answer: its state is {item.state}",
                hint="The dashboard's inbox lists what can be approved.",
            )
        tree = f"{inbox}/tree?flat=true&limit={_MOST_FILES}"
        _show(item, request("GET", tree, None, Tree) if item.has_files else _NO_FILES, excepted)

        subject = item.ballot.subject
        terms: dict[str, Any] = {"except": list(excepted), "remember": remember}
        if excepted or remember:
            subject = request("POST", f"{inbox}/subject", {"shown": subject, **terms}, _Subject).subject
        if sys.stdin.isatty() and confirm is None:
            if item.ballot.confirm:
                confirm = click.prompt(f"To approve, type {visible(item.ballot.confirm)}", err=True)
            else:
                click.confirm("Approve?", abort=True, err=True)
        body = {**terms, "subject": subject, "confirm": confirm}
        if signer is not None:
            intent = {"subject": subject, "kind": "signature"}
            text = request("POST", f"/v1/actions/{item.id}/challenge", intent, keys.Challenge).statement
            check_asked_for(text, item.id, subject)
            body["signature"] = keys.Signature(text, signer.sign(text))
        status: Status = request(
            "POST", f"/v1/actions/{item.id}/approve", body, Status, seconds=_LANDING_SECONDS
        )
    if status.state in ("asked", "held"):
        click.echo(f"Your yes to {short} is recorded. Nothing happens until the others have given theirs.")
    else:
        click.echo(f"{'Landed' if status.state == 'committed' else 'Approved'} {short}.")
