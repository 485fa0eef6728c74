"""`interlock show`."""

import os
from collections.abc import Iterator
from itertools import islice

import click
import msgspec

from interlock.cli.history import ballot_as_json, summary
from interlock.cli.home import complete_ids, open_home
from interlock.cli.run import report_as_json
from interlock.cli.terminal import (
    COLOURS,
    is_plain,
    json_option,
    local_second,
    paint,
    print_json,
    visible,
)
from interlock.fleet.standing import standing
from interlock.gate import approvals
from interlock.gate.access.network import Connection, connections
from interlock.gate.home import Home
from interlock.gate.inbox.opinions import describe_panel
from interlock.gate.on_node import copies
from interlock.gate.reading.diff import diff
from interlock.gate.reading.explain import describe_changes, describe_cost, describe_matches, list_changes
from interlock.gate.reading.history import Story, story
from interlock.gate.receipts import receipt_of
from interlock.gate.records import pack_effects
from interlock.ledger import Record
from interlock.model.approval import OPERATOR
from interlock.model.report import Usage

_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_MOST_PATHS = 30
_MOST_DIFF_LINES = 600
_LINES_A_WRITE = 200


@click.command()
@click.argument("id", shell_complete=complete_ids())
@click.option("--all", "everything", is_flag=True, help="List every path, and the whole diff.")
@click.option("--reveal", is_flag=True, help="Do not mask secrets in the diff.")
@json_option
def show(id: str, everything: bool, reveal: bool, as_json: bool) -> None:
    """Show an action: its decision, the reasons and the diff."""
    home, place = open_home()
    each = story(home, copies.find(home, id))
    lines, waiting = diff(home, each.row, reveal=reveal), []
    if copy := copies.of(home, each.row):
        from interlock.gate.inbox.picture import Picture, stored
        from interlock.gate.on_node.answers import describe

        picture = stored(home, each.row) or Picture()
        lines, waiting = picture.lines(), list(describe(home, copy))
        if reveal or not picture.is_whole:
            waiting.append(
                f"The whole diff stays on {copy.node}: run `interlock show {copy.theirs[:12]}` there."
            )
    if each.action and (given := (each.action.args or {}).get("stdin text")):
        waiting.append(f"Its input: {given}")
    # A node has no cost to show, since its gateway pays for what lands.
    is_paid = each.cost.state == "paid" if each.cost else each.outcome_name == "committed"
    if is_paid and os.path.exists(kept := home.stage(each.row.id).output):
        waiting.append(f"What it printed is in {kept}")
    if as_json:
        reasons = [
            {
                "rule": match.rule,
                "verdict": match.verdict,
                "reason": match.reason,
                "effects": pack_effects(match.effects),
            }
            for match in each.matches
        ]
        receipt = msgspec.to_builtins(receipt_of(home, each.row.id))
        more = {"reasons": reasons, "diff": "".join(f"{line}\n" for line in lines), "receipt": receipt}
        print_json(
            report_as_json(each.report) | summary(home, each) | more | ballot_as_json(home, place, each.row)
        )
        return
    _print(_describe(home, each, most=1 << 62 if everything else _MOST_PATHS))
    _print(_painted(islice(lines, None if everything else _MOST_DIFF_LINES)))
    if next(lines, None) is not None:
        click.echo(f"\nThe diff goes on. To see all of it: interlock show {each.row.id[:12]} --all")
    for line in waiting:
        click.echo(f"\n{visible(line)}")
    if each.row.is_pending:
        for line in _next_steps(each.row.id[:12], approvals.state_of(home, each.row, place=place)):
            click.echo(line)


def _print(lines: Iterator[str]) -> None:
    while batch := list(islice(lines, _LINES_A_WRITE)):
        click.echo("\n".join(batch))


def _painted(diff_lines: Iterator[str]) -> Iterator[str]:
    plain = is_plain()
    for line in diff_lines:
        text, header = visible(line, keep="\t"), line.startswith("diff ")
        yield "\n" * header + (text if plain else paint(text, _DIFF_COLOURS.get(line[:1]), bold=header))


def _next_steps(id: str, ballot: approvals.Ballot) -> Iterator[str]:
    if lines := approvals.describe(ballot):
        yield paint("\nApproval", bold=True)
        yield from (f"  {visible(line)}" for line in lines)
    is_signed = ballot.needs or (ballot.waiting_for and OPERATOR not in ballot.waiting_for)
    options = " --as NAME --key FILE" * bool(is_signed) + f" --confirm {ballot.confirm}" * ballot.must_confirm
    yes = "approve in `interlock ui`," if ballot.needs == "passkey" else f"`interlock approve {id}{options}`"
    yield f"\nNext: {yes} or `interlock reject {id}`"


def _describe_usage(usage: Usage) -> str:
    """A small command's memory cannot be told from its keeper's, and is recorded as 0."""
    sizes = {"memory": usage.peak_memory_bytes >> 20, "stage": usage.stage_bytes >> 20}
    times = f"{usage.milliseconds / 1000:,.2f} s", f"{usage.cpu_milliseconds / 1000:,.2f} s of CPU"
    return ", ".join([*times, *(f"{size:,} MB of {name}" for name, size in sizes.items() if size)])


def _describe_connection(connection: Connection) -> str:
    return f"{connection.host}:{connection.port}{' (refused)' * (connection.verdict != 'allow')}"


def _describe_answer(record: Record) -> str:
    text = f"{record.fields.get('verb', record.kind)} by {record.fields['by']} at {local_second(record.time)}"
    if evidence := record.fields.get("evidence") or record.fields.get("signed"):
        text += f", with a {evidence['kind']}"
    return f"{text}: {note}" if (note := (record.details or {}).get("note")) else text


def _folder(each: Story) -> str:
    row, cwd = each.row, each.action.cwd if each.action else each.row.workspace
    return f"the workspace of {row.node}{cwd.removeprefix(row.workspace)}" if row.node else cwd


def _describe(home: Home, each: Story, most: int) -> Iterator[str]:
    row, report, action = each.row, each.report, each.action
    state, remark = standing(home, each.row, each.row.state)
    yield f"{paint(row.id, bold=True)}  {paint(state, COLOURS.get(state), bold=True)}"
    facts = {
        "Command": visible(each.command, keep="\n\t").replace("\n", "\n         | "),
        "Agent": visible(row.agent),
        "Folder": visible(_folder(each)),
        "Time": local_second(row.created),
        "Ran": report.exit_code is not None
        and f"exit status {report.exit_code}, isolation {report.isolation}",
        "Skill": action and action.skill,
        "Steps": (skill := report.skill)
        and visible(", ".join(f"{step.name} ({step.exit_code})" for step in skill.steps)),
        "Made": skill
        and "\n         ".join(
            visible(f"{made.digest}  {made.path} (salt {made.salt})" if made.digest else made.name)
            for made in skill.products
        ),
        "Passed": skill and ("yes" if report.passed else "no"),
        "Cost": report.cost and visible(describe_cost(report.cost)),
        "Used": report.usage and _describe_usage(report.usage),
        "Hosts": visible(", ".join(dict.fromkeys(map(_describe_connection, connections(each.records))))),
        "Earned": visible(
            ", ".join(f"{rule}, by the certificate {id[:12]}" for rule, id in each.certificates.items())
        ),
        "Undone": row.undone_by and f"by {row.undone_by[:12]}",
    }
    answers = []
    for record in each.records:
        if record.kind in ("vote", "approval", "rejection", "answer"):
            answers.append(visible(_describe_answer(record)))
            facts["Answer"] = "\n         ".join(answers)
        elif other := record.fields.get("same_as") or record.fields.get("approval"):
            facts["See"] = other[:12]
        if granted := record.fields.get("granted"):
            facts["Granted"] = visible(", ".join(granted))
    yield from (f"{name + ':':9}{value}" for name, value in facts.items() if value)
    yield from map(visible, filter(None, (remark, *report.notes)))
    if reasons := [match for match in each.matches if match.verdict != "allow"]:
        yield paint("\nWhy", bold=True)
        yield from (f"  {visible(line)}" for line in describe_matches(reasons, row.workspace, most // 3))
    if said := describe_panel(each):
        yield paint("\nPanel", bold=True)
        yield from (f"  {visible(line)}" for line in said)
    if report.exit_code is not None or report.changes:
        applied = "" if report.outcome == "committed" else " (not applied)"
        yield paint(f"\nChanges{applied}: {describe_changes(report.changes)}", bold=True)
        yield from (f"  {visible(line)}" for line in list_changes(report.changes, most))
