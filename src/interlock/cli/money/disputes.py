"""`interlock money dispute`, `disputes` and `vote`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.signer import as_option
from interlock.cli.terminal import json_option, local_minute, print_json, visible
from interlock.gate import keys
from interlock.gate.home import Home
from interlock.model.dispute import Disputables, Dispute, Disputes, Outcome
from interlock.model.errors import InterlockError
from interlock.settlement.disputes import cases, holdback
from interlock.settlement.disputes.terms import subject_of

_OUTCOMES: dict[str, Outcome] = {"uphold": "upheld", "reject": "rejected"}
_MOST_RUNS = 10


def _gateway_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--ca-file", type=click.Path(), help="The certificates to trust for --url."),
        click.option("--token-file", type=click.Path(), help="The file with your token for --url."),
        click.option("--url", metavar="URL", help="Use this gateway's books."),
    ):
        command = option(command)
    return command


@contextmanager
def _gateway(
    url: str | None, token_file: str | None, ca_file: str | None
) -> Iterator[Callable[..., Any] | None]:
    """What sends a request to it, if one is named."""
    if (url is None) != (token_file is None) or (ca_file and url is None):
        raise click.UsageError("Give --url and --token-file together.")
    if url is None or token_file is None:
        yield None
        return
    from interlock.cli.run_remote import gateway_at

    with gateway_at(url, token_file, ca_file) as gateway:
        yield gateway.line.request


def _fetch(request: Callable[..., Any], id: str) -> Dispute:
    start = id.strip().lower()
    found: Dispute = request(
        "GET", f"/v1/disputes/{quote(start, '', errors='replace') or '-'}", None, Dispute
    )
    if not (found.id.isalnum() and any(each.startswith(start) for each in (found.id, found.action))):
        raise InterlockError("the gateway has answered with another dispute", hint="Check the --url.")
    return found


def _all(page_before: Callable[[str | None], Disputes]) -> list[Dispute]:
    """The open ones first, then the newest."""
    found = list((page := page_before(None)).disputes)
    while page.next:
        found += (page := page_before(page.next)).disputes
    return sorted(found, key=lambda each: each.state != "open")


def _page_at(before: str | None) -> str:
    return "/v1/disputes" + (f"?before={quote(before, '')}" if before else "")


def _headline(each: Dispute) -> str:
    waits = f", awaits {', '.join(each.waiting_for)}" * bool(each.waiting_for)
    stake = f"{each.holdback} {each.currency}"
    return visible(f"{each.id[:12]}  {each.state:9}{each.payer} against {each.vendor} for {stake}{waits}")


def _print(each: Dispute, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.to_builtins(each))
        return
    money = {
        "open": f"Without {each.quorum} votes for one side, it lapses on {local_minute(each.lapses)}.",
        "upheld": f"{each.payer} has the holdback, and its bond back.",
        "rejected": f"{each.vendor} has the holdback and the bond.",
        "lapsed": f"{each.vendor} has the holdback, and {each.payer} has its bond back.",
    }
    facts = {
        "Run": each.action[:12],
        "Reason": each.reason,
        "Bond": f"{each.bond} {each.currency}",
        "Uphold": ", ".join(each.votes.get("upheld", ())),
        "Reject": ", ".join(each.votes.get("rejected", ())),
    }
    click.echo(_headline(each))
    for name, text in facts.items():
        if text:
            # Indented, so that no line of the payer's can pass for one of ours.
            click.echo(f"{name + ':':9}" + f"\n{'':9}".join(map(visible, text.splitlines())))
    click.echo(visible(money[each.state]))
    if each.state == "open":
        how = f"with `interlock money vote {each.id[:12]} uphold|reject --key FILE`, or "
        click.echo(
            visible(f"Arbiters vote {how * (each.needs != 'passkey')}with a passkey in the dashboard.")
        )


def mention_open(home: Home) -> bool:
    """For `interlock pending`. Whether there are any."""
    holdback.sweep(home)
    if waiting := _all(lambda before: cases.listed(home, "open", before=before)):
        click.echo("\n".join(("Disputes (see `interlock money disputes ID`):", *map(_headline, waiting))))
    return bool(waiting)


@click.command()
@click.argument("run")
@click.option("--reason", required=True, help="What was wrong, for the arbiters.")
@click.option("--agent", metavar="NAME", help="Act as this agent, which must have paid for the run.")
@json_option
@_gateway_options
def dispute(run: str, reason: str, agent: str | None, as_json: bool, **where: str | None) -> None:
    """Dispute a paid run. The payer puts up a bond, and loses it if the arbiters disagree.

    \b
      interlock money dispute 9f2c --reason "The report has last month's figures."
    """
    reason = reason.encode(errors="backslashreplace").decode()  # or no route could send it as JSON
    with _gateway(**where) as request:
        if request is None:
            opened = cases.open(*open_home(), run, reason, by=agent)
        elif agent is not None:
            raise click.UsageError("With --url, the token names the agent. Drop --agent.")
        else:
            opened = request("POST", "/v1/disputes", {"run": run, "reason": reason}, Dispute)
    _print(opened, as_json)


@click.command()
@click.argument("id", required=False)
@json_option
@_gateway_options
def disputes(id: str | None, as_json: bool, **where: str | None) -> None:
    """List the disputes, or show one.

    The list ends with the newest runs that can still be disputed.
    """
    with _gateway(**where) as request:
        if id is not None:
            _print(_fetch(request, id) if request else cases.get(open_home()[0], id), as_json)
            return
        if request is None:
            home, _ = open_home()
            found = _all(lambda before: cases.listed(home, before=before))
            runs = cases.disputable(home, limit=_MOST_RUNS)
        else:
            found = _all(lambda before: request("GET", _page_at(before), None, Disputes))
            runs = request("GET", f"/v1/holdbacks?limit={_MOST_RUNS}", None, Disputables)
    if as_json:
        print_json(msgspec.to_builtins(found))
        return
    click.echo("\n".join(map(_headline, found)) or "There are no disputes.")
    if runs.runs:
        click.echo(f"\n{'The newest runs' if runs.next else 'Runs'} that can be disputed:")
    for run in runs.runs:
        held = f"{run.amount} {run.currency} held back until {local_minute(run.ends)}"
        click.echo(visible(f"{run.action[:12]}  {run.payer} paid {run.vendor}, {held}"))


def _vote_at(request: Callable[..., Any], id: str, outcome: Outcome, key_file: str) -> Dispute:
    from interlock.cli.approve_remote import check_asked_for
    from interlock.gate.keys.files import SigningKey

    signer, id = SigningKey(key_file), _fetch(request, id).id
    leaning = {"outcome": outcome, "kind": "signature"}
    text = request("POST", f"/v1/disputes/{id}/challenge", leaning, keys.Challenge).statement
    check_asked_for(text, id, subject_of(id, outcome))
    body = {"outcome": outcome, "signature": keys.Signature(text, signer.sign(text))}
    after: Dispute = request("POST", f"/v1/disputes/{id}/votes", body, Dispute)
    return after


@click.command()
@click.argument("id")
@click.argument("side", type=click.Choice(list(_OUTCOMES), case_sensitive=False))
@click.option("--key", "key_file", type=click.Path(), required=True, help="Sign with this private key.")
@as_option
@json_option
@_gateway_options
def vote(id: str, side: str, key_file: str, name: str | None, as_json: bool, **where: str | None) -> None:
    """Vote as an arbiter.

    `uphold` is for the payer, and `reject` for the vendor. A vote is final.

    \b
      interlock money vote 41d7 uphold --key ~/.ssh/id_ed25519
    """
    outcome = _OUTCOMES[side]
    with _gateway(**where) as request:
        if request is None:
            home, _ = open_home()
            id = cases.get(home, id).id
            after = cases.vote(
                home, id, outcome, keys.sign_here(home, id, subject_of(id, outcome), key_file, name)
            )
        elif name is not None:
            raise click.UsageError("With --url, the token names the arbiter. Drop --as.")
        else:
            after = _vote_at(request, id, outcome, key_file)
    _print(after, as_json)
