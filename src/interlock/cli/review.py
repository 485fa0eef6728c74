"""`interlock pending`, `approve`, `reject`, `network` and `undo`."""

import re
import time
from datetime import datetime

import click
import msgspec

from interlock.cli.history import ballot_as_json, headline, summary
from interlock.cli.session import complete_ids, open_home
from interlock.cli.signer import as_option, check_signer, key_option
from interlock.cli.terminal import json_option, print_json_array, visible
from interlock.gate import approvals
from interlock.gate.access import hosts
from interlock.gate.access.network import reached
from interlock.gate.actions import Row
from interlock.gate.approvals import review
from interlock.gate.approvals.yes import Yes
from interlock.gate.calls import compensate, pins
from interlock.gate.home import Home
from interlock.gate.on_node import copies
from interlock.gate.place import Place
from interlock.gate.reading.explain import count, describe_changes, describe_reached, list_changes
from interlock.gate.reading.history import Story, story
from interlock.gate.records import operator
from interlock.gate.stages import undo as undoing
from interlock.store import has_part

_awaiting_id = click.argument("id", shell_complete=complete_ids("asked", "held"))
_except_option = click.option(
    "--except",
    "excepted",
    multiple=True,
    type=click.Path(),
    help="Leave this path as it is. Can be repeated.",
)


@click.command()
@json_option
def pending(as_json: bool) -> None:
    """List what awaits a person, in every workspace."""
    home, place = open_home()
    rows = review.pending(home)
    stories = (story(home, row) for row in rows)
    if as_json:
        print_json_array(summary(home, each) | ballot_as_json(home, place, each.row) for each in stories)
        return
    for each in stories:
        click.echo(headline(home, each, place.workspace))
        for line in approvals.describe(approvals.state_of(home, each.row, place=place)):
            click.echo(f"{'':14}{visible(line)}")
    if rows:
        click.echo("\nNext: `interlock show ID`, then `approve ID` or `reject ID`.")
    if not (_mention_disputes(home) or rows):
        click.echo("Nothing awaits you.")


def _mention_disputes(home: Home) -> bool:
    # Asked here, so that a home without prices loads nothing about money.
    if not has_part(home.store, "holdbacks"):
        return False
    from interlock.cli.money.disputes import mention_open

    return mention_open(home)


@click.command()
@_awaiting_id
@_except_option
@click.option("--remember", is_flag=True, help="For a host: let the workspace reach it from now on.")
@click.option("--confirm", metavar="NAME", help="The target's name, where a rule's demand asks for it.")
@as_option
@key_option
@click.option("--url", metavar="URL", help="Answer on this gateway. Its token names the approver.")
@click.option("--token-file", type=click.Path(), help="The file with the token for --url.")
@click.option("--ca-file", type=click.Path(), help="The certificates to trust for --url.")
def approve(
    id: str,
    excepted: tuple[str, ...],
    remember: bool,
    confirm: str | None,
    name: str | None,
    key_file: str | None,
    url: str | None,
    token_file: str | None,
    ca_file: str | None,
) -> None:
    """Land a held stage, or say yes to a question.

    \b
      interlock approve 9f2c
      interlock approve 9f2c --except notes/ --except .env
      interlock approve 9f2c --remember
      interlock approve 9f2c --as ann --key ~/.ssh/id_ed25519 --confirm main
    """
    check_signer(name, key_file)
    if (url is None) != (token_file is None) or (ca_file and url is None):
        raise click.UsageError("Give --url and --token-file together.")
    if url is not None and token_file is not None:
        if name is not None:
            raise click.UsageError("With --url, the token names the approver. Drop --as.")
        from interlock.cli.keys_remote import approve_at

        approve_at(url, token_file, ca_file, id, key_file, excepted, remember, confirm)
        return
    home, place = open_home()
    row, evidence = home.find(id), None
    if key_file is not None:
        from interlock.gate import keys

        subject = approvals.subject_of(home, row, excepted, remember, place=place)
        evidence = keys.sign_here(home, row.id, subject, key_file, name)
    counted = review.approve(
        home, place, row.id, excepted, remember=remember, confirm=confirm, evidence=evidence
    )
    short = row.id[:12]
    if not counted.complete:
        _tell_incomplete(short, counted)
    elif counted.report is None:
        click.echo(f"Approved {short}. {_meaning(story(home, row), remember=remember)}")
    else:
        changes = describe_changes(counted.report.changes)
        click.echo(f"Landed {short}: {changes}. To take it back: interlock undo {short}")


def _tell_incomplete(id: str, counted: review.Counted) -> None:
    rest = " ".join(counted.notes) or "Nothing happens until the others have given theirs."
    click.echo(f"Your yes to {id} is recorded. {visible(rest)}")
    for line in approvals.describe(counted.ballot) if counted.ballot.demands else ():
        click.echo(f"  {visible(line)}")


def _meaning(asked: Story, *, remember: bool) -> str:
    host, workspace, action = hosts.asked_about(asked), visible(asked.row.workspace), asked.action
    if pins.RULE in asked.rules:
        return "The new definition is accepted, and the tool will be offered again."
    if host is not None and asked.row.node:
        return (
            f"{'Commands' if remember else 'One more command'} on {asked.row.node} may reach {visible(host)}."
        )
    if host is None:
        what = "call" if action and action.is_call else "command"
        return f"The same {what} may now run, once."
    if remember:
        return f"Commands in {workspace} may reach {host}, until `interlock network --forget {host}`."
    return f"One more command in {workspace} may reach {host}. To keep it, add --remember."


@click.command()
@_awaiting_id
@click.option("--note", default="", help="Tell the agent why.")
def reject(id: str, note: str) -> None:
    """Discard a held stage, or refuse a command that was asked about."""
    home, _ = open_home()
    row = review.reject(home, id, note)
    if row.node and home.find(row.id).state == row.state:
        click.echo(f"Your no to {row.id[:12]} is recorded. {row.node} gets it as soon as it is online.")
    else:
        click.echo(f"Rejected {row.id[:12]}. Nothing was changed.")


@click.command()
@click.option("--forget", metavar="HOST", multiple=True, help="Ask about this host again. Can be repeated.")
@click.option("--all", "everywhere", is_flag=True, help="In every workspace, not only this one.")
@json_option
def network(forget: tuple[str, ...], everywhere: bool, as_json: bool) -> None:
    """List or forget the hosts that this workspace remembers."""
    home, place = open_home()
    workspace = None if everywhere else place.workspace
    found = hosts.forget(home, place, workspace, forget) if forget else hosts.remembered(home, workspace)
    if as_json:
        print_json_array(map(msgspec.to_builtins, found))
        return
    for each in found:
        where = f"  in {visible(each.workspace)}" * everywhere
        click.echo(f"{'Forgot ' * bool(forget)}{each.host}{where}")
    if not found:
        click.echo("No host is remembered. `interlock approve ID --remember` adds one.")


@click.command()
@click.argument("id", required=False, shell_complete=complete_ids("committed", "partly-undone"))
@click.option("--since", metavar="ID|TIME", help="Take back everything from this action or time on.")
@_except_option
@click.option("--again", is_flag=True, help="Give another turn to a tool's compensation that did not finish.")
@as_option
@key_option
def undo(
    id: str | None,
    since: str | None,
    excepted: tuple[str, ...],
    again: bool,
    name: str | None,
    key_file: str | None,
) -> None:
    """Take back the last thing that landed here, or the action named.

    \b
      interlock undo                  again and again, to walk back further
      interlock undo 9f2c             this action; the id of an undo redoes
      interlock undo 9f2c --key FILE  what has landed on a node that trusts this key
      interlock undo --since 9f2c     this action and all after it
      interlock undo --since 30m      also 90s, 2h, 1d or 2027-01-02T09:30

    If someone has edited one of the files since, nothing is changed. For a tool call that has a
    compensation, this records a request, which the program that has the tool carries out.
    """
    if id is not None and since is not None:
        raise click.UsageError("Give either an ID or --since.")
    check_signer(name, key_file)
    home, place = open_home()
    if id is not None and (row := copies.find(home, id)).node and copies.of(home, row):
        _undo_on_node(home, place, row, excepted, name, key_file)
        return
    if key_file is not None:
        raise click.UsageError("--key is for the ID of an action that has landed on a node.")
    if id is not None and compensate.state_of(home, row.id):
        if excepted:
            raise click.UsageError("A tool call has no paths to leave out. Drop --except.")
        compensate.request(home, row, operator(), again=again)
        short = row.id[:12]
        click.echo(
            f"Asked {visible(row.agent)} to take back {short}: {visible(story(home, row).command[:100])}\n"
            "It is not undone yet. That happens when its program calls `gate.undo_requested()`, "
            f"and `interlock show {short}` then says undone."
        )
        return
    if again:
        raise click.UsageError("--again needs the ID of a tool call that has a compensation.")
    if since is not None:
        rows = undoing.since(home, place.workspace, _start(home, since))
    else:
        rows = undoing.latest(home, place.workspace) if id is None else undoing.named(home, row.id)
    report = undoing.undo(home, place, rows, excepted)
    command = visible(story(home, rows[0]).command[:100])
    click.echo(
        f"Took back {count(len(rows), 'action')}."
        if len(rows) > 1
        else f"Took back {rows[0].id[:12]}: {command}"
    )
    for line in list_changes(report.changes, 10):
        click.echo(f"  {visible(line)}")
    if hosts := list(dict.fromkeys(host for row in rows for host in reached(home, row.id))):
        click.echo(visible(describe_reached(hosts)))
    if since is not None and (calls := compensate.unused_after(home, rows[0])):
        ids = " ".join(each[:12] for each in calls[:10]) + " …" * (len(calls) > 10)
        click.echo(f"Tool calls are left as they are. Undo each by its id: {ids}")
    click.echo(f"To redo: interlock undo {report.id[:12]}")


def _undo_on_node(
    home: Home, place: Place, row: Row, excepted: tuple[str, ...], name: str | None, key_file: str | None
) -> None:
    from interlock.gate import keys

    by, evidence, short = operator(), None, row.id[:12]
    if key_file is not None and (subject := approvals.subject_of(home, row, excepted, place=place)):
        by = keys.owner(evidence := keys.sign_here(home, row.id, subject, key_file, name))
    counted = undoing.on_node(home, place, row, excepted, Yes(by, None, None, evidence))
    assert counted is not None
    if counted.report is None:
        _tell_incomplete(f"undoing {short}", counted)
        return
    click.echo(f"Took back {short}: {visible(story(home, row).command[:100])}")
    for line in list_changes(counted.report.changes, 10):
        click.echo(f"  {visible(line)}")


def _start(home: Home, text: str) -> Row | int:
    """Up to three digits and a `d` are days. Nobody gives so little of an id on purpose."""
    from interlock.cli.amounts import DURATION

    word = text.strip().lower()
    if re.fullmatch(r"(?![0-9]{1,3}d$)[0-9a-f]+", word):
        return home.find(word)
    if word[-1:].isalpha() and (seconds := DURATION.read(word)) is not None:
        return int(max(0, time.time() - seconds) * 1000)
    try:
        return int(datetime.fromisoformat(text).timestamp() * 1000)
    except ValueError:
        raise click.BadParameter(
            "give an action's id, a span such as 30m, or a time such as 2027-01-02T09:30",
            param_hint="--since",
        ) from None
