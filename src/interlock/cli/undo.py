"""`interlock undo`."""

import re
import time
from datetime import datetime

import click

from interlock.cli.amounts import DURATION
from interlock.cli.answers import except_option, tell_incomplete
from interlock.cli.home import complete_ids, open_home
from interlock.cli.signer import as_option, check_signer, key_option
from interlock.cli.terminal import visible
from interlock.gate import approvals
from interlock.gate.access.network import reached
from interlock.gate.actions import Row
from interlock.gate.approvals.yes import Yes
from interlock.gate.calls import compensate
from interlock.gate.home import Home
from interlock.gate.on_node import copies
from interlock.gate.place import Place
from interlock.gate.reading.explain import count, describe_reached, list_changes
from interlock.gate.reading.history import story
from interlock.gate.records import operator
from interlock.gate.stages import undo as undoing
from interlock.model.report import Changes


@click.command()
@click.argument("id", required=False, shell_complete=complete_ids("committed", "partly-undone"))
@click.option("--since", metavar="ID|TIME", help="Take back everything from this action or time on.")
@except_option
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
      interlock undo 9f2c --key FILE  on a node that trusts this key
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
    _list(report.changes)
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
        tell_incomplete(f"undoing {short}", counted)
        return
    click.echo(f"Took back {short}: {visible(story(home, row).command[:100])}")
    _list(counted.report.changes)


def _list(changes: Changes) -> None:
    for line in list_changes(changes, 10):
        click.echo(f"  {visible(line)}")


def _start(home: Home, text: str) -> Row | int:
    """Up to three digits and a `d` are days. Nobody gives so little of an id on purpose."""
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
