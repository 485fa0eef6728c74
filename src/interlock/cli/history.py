"""`interlock log`, and an action as every list gives it."""

from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import (
    COLOURS,
    json_option,
    local_second,
    paint,
    print_json_array,
    say,
    visible,
)
from interlock.fleet.standing import standing
from interlock.gate import approvals
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import Story, stories
from interlock.gate.records import operator


def headline(home: Home, each: Story, here: str) -> str:
    row = each.row
    state: str = standing(home, row, row.state)[0]
    command = visible(each.command[:300])
    command = command if len(command) <= 70 else command[:69] + "…"
    rules = f"  [{', '.join(each.rules)}]" if each.verdict != "allow" else ""
    # A failing command's changes land too, so its state alone would read as success.
    status = each.outcome and each.outcome.fields["exit_code"]
    failure = f"  (exit {status})" if status and state != "failed" else ""
    who = "" if row.agent == "local" or row.agent == operator() else f"  by {row.agent}"
    where = "" if row.workspace == here else f"  in {row.workspace}"
    state = paint(state.ljust(9), COLOURS.get(state))
    notes = visible(failure + rules + who + where)
    return f"{row.id[:12]}  {local_second(row.created)}  {state}  {command}{notes}"


def summary(home: Home, each: Story) -> dict[str, Any]:
    row, state = each.row, standing(home, each.row, each.row.state)[0]
    return {
        "id": row.id,
        "time": datetime.fromtimestamp(row.created / 1000, UTC).isoformat(timespec="milliseconds"),
        "agent": row.agent,
        "workspace": row.workspace,
        "command": each.command,
        "verdict": each.verdict,
        "rules": each.rules,
        "state": state,
        "outcome": state if state == "unknown" else each.outcome_name,
        **({"certificates": cited} if (cited := each.certificates) else {}),
    }


def ballot_as_json(home: Home, place: Place, row: Row) -> dict[str, Any]:
    if not row.is_pending:
        return {}
    return {"ballot": msgspec.to_builtins(approvals.state_of(home, row, place=place))}


@click.command()
@click.option(
    "-n", "--limit", type=click.IntRange(min=0), help="At most this many. [default: 20; with --json, all]"
)
@click.option("--here", is_flag=True, help="Only this workspace.")
@json_option
def log(limit: int | None, here: bool, as_json: bool) -> None:
    """List past actions, newest first."""
    home, place = open_home()
    found = stories(home, place.workspace if here else None)
    if as_json:
        print_json_array(summary(home, each) for each in islice(found, limit))
        return
    each = None
    for each in islice(found, 20 if limit is None else limit):
        click.echo(headline(home, each, place.workspace))
    if each is None and limit != 0:
        say(f"no action is recorded in {visible(place.workspace if here else home.path)}.")
    elif limit is None and next(found, None):
        click.echo("Older actions: interlock log -n 100", err=True)
