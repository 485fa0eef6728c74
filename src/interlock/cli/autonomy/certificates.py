"""`interlock autonomy promote`, `list`, `show`, `revoke` and `verify`."""

from collections.abc import Iterator
from typing import Any, BinaryIO

import click
import msgspec

from interlock.autonomy import certificate, certificate_store, grants
from interlock.autonomy.certificate import Certificate
from interlock.autonomy.grants import Issued
from interlock.autonomy.scope import Extent
from interlock.cli.anchors import given_key
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, local_minute, print_json, visible
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import LimitError, VerificationError

_MOST_BYTES = 256 << 20


def _home() -> Home:
    """With the policy in force, so that a change to a rule shows."""
    home, place = open_home()
    policy_for(home, place)
    return home


def _state(issued: Issued) -> str:
    if issued.ended or issued.certificate is None:
        return f"ended: {issued.ended}"
    return f"in force until {local_minute(issued.certificate.expires)}"


def _as_json(issued: Issued) -> dict[str, Any]:
    signed = issued.certificate
    more = {name: getattr(signed, name, None) for name in ("level", "rule_hash", "by", "issued", "expires")}
    plain = {name: getattr(issued, name) for name in ("id", "agent", "rule", "ended")}
    return {**plain, "authorizing": issued.ended is None, **more, "scope": issued.scope.lines()}


def _describe(signed: Certificate, scope: Extent) -> Iterator[str]:
    yield f"Agent:   {signed.agent}"
    yield f"Rule:    {signed.rule} ({signed.rule_hash[:12]})"
    yield f"Level:   {signed.level}"
    yield f"Issued:  {local_minute(signed.issued)}, by {signed.by}"
    yield "Scope:"
    yield from (f"  {line}" for line in scope.lines())


def _print(issued: Issued) -> None:
    click.echo(visible(f"{issued.id}  {_state(issued)}"))
    for line in _describe(issued.certificate, issued.scope) if issued.certificate else ():
        click.echo(visible(line))


@click.command()
@click.option("--agent", required=True, help="Who is to pass the rule.")
@click.option("--rule", required=True, help="The id of an ask rule.")
@json_option
def promote(agent: str, rule: str, as_json: bool) -> None:
    """Let an agent pass an ask rule in the scope it has earned.

    Fails unless `autonomy assess` is authorizing. An undo, a rejection or a failed check in that scope,
    or a change to the rule, revokes the certificate.
    """
    from interlock.autonomy import promotion

    issued = promotion.promote(*open_home(), agent, rule)
    if as_json:
        print_json(_as_json(issued))
    else:
        _print(issued)
        click.echo(f"To take it back: interlock autonomy revoke {issued.id[:12]}")
    raise SystemExit(int(issued.ended is not None))


@click.command("list")
@click.option("--all", "everything", is_flag=True, help="Also those that have ended.")
@json_option
def list_(everything: bool, as_json: bool) -> None:
    """List the certificates in force."""
    issued = grants.listing(_home())
    shown = [each for each in issued if everything or not each.ended]
    if as_json:
        print_json([_as_json(each) for each in shown])
        return
    for each in shown:
        click.echo(visible(f"{each.id[:12]}  {each.agent}  {each.rule}  {_state(each)}"))
    if not shown:
        click.echo("No certificate is in force." + " `--all` says why the others have ended." * bool(issued))


@click.command()
@click.argument("id")
@click.option("--json", "as_json", is_flag=True, help="Print the signed certificate with its assessment.")
def show(id: str, as_json: bool) -> None:
    """Show a certificate, its scope, and whether it still stands."""
    row = certificate_store.find(home := _home(), id)
    if as_json:
        print_json(msgspec.to_builtins(certificate_store.document(home, row)))
    else:
        _print(grants.standing(home, row))


@click.command()
@click.argument("id")
def revoke(id: str) -> None:
    """End a certificate. The agent's next action is asked about again."""
    from interlock.autonomy import promotion

    issued = promotion.revoke(open_home()[0], id)
    click.echo(visible(f"{issued.id[:12]}  {_state(issued)}"))


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--key", metavar="VKEY", help="The ledger's verifier key, or its file. No home is opened.")
@json_option
def verify(file: BinaryIO, key: str | None, as_json: bool) -> None:
    """Verify a certificate that `autonomy show ID --json` has printed.

    With --key this is offline, and cannot know of a revocation. Without, this home's key and ledger are used.
    """
    if len(data := file.read(_MOST_BYTES + 1)) > _MOST_BYTES:
        raise LimitError(f"{file.name} is larger than {_MOST_BYTES >> 20} MB", hint="Give a certificate.")
    home = _home() if key is None else None
    try:
        document = certificate.read_document(data)
        signed = certificate.verify(document, home.ledger.vkey() if home else given_key(key or ""), now_ms())
        id = certificate.id_of(document.note.encode())
        if home:
            rows = certificate_store.select(home, "id = ?", id)
            if why := grants.standing(home, rows[0]).ended if rows else "this home no longer has it":
                raise certificate.CertificateError(f"has ended: {why}", hint="See `interlock autonomy list`.")
    except VerificationError as error:
        if as_json:
            print_json({"authorizing": False, "problem": str(error)})
        raise
    if as_json:
        names = ("agent", "rule", "rule_hash", "level", "expires")
        facts = {name: getattr(signed, name) for name in names}
        print_json({"authorizing": True, "id": id, **facts, "checked_revocation": home is not None})
        return
    click.echo(f"{id}  verifies, and expires on {local_minute(signed.expires)}")
    for line in _describe(signed, msgspec.convert(document.assessment["scope"], Extent)):
        click.echo(visible(line))
    if home is None:
        click.echo("Only its ledger can say whether it has been revoked.")
