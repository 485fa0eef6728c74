"""`interlock pending`, `approve` and `reject`."""

import click

from interlock.cli.history import ballot_as_json, headline, summary
from interlock.cli.home import complete_ids, open_home
from interlock.cli.signer import as_option, check_signer, key_option
from interlock.cli.terminal import json_option, print_json_array, visible
from interlock.gate import approvals
from interlock.gate.access import hosts
from interlock.gate.approvals import review
from interlock.gate.calls import pins
from interlock.gate.home import Home
from interlock.gate.reading.explain import describe_changes
from interlock.gate.reading.history import Story, story
from interlock.store import has_part

_awaiting_id = click.argument("id", shell_complete=complete_ids("asked", "held"))
except_option = click.option(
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
@except_option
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
        from interlock.cli.approve_remote import approve_at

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
        tell_incomplete(short, counted)
    elif counted.report is None:
        click.echo(f"Approved {short}. {_meaning(story(home, row), remember=remember)}")
    else:
        changes = describe_changes(counted.report.changes)
        click.echo(f"Landed {short}: {changes}. To take it back: interlock undo {short}")


def tell_incomplete(id: str, counted: review.Counted) -> None:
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
    """Discard a held stage, or say no to a question."""
    home, _ = open_home()
    row = review.reject(home, id, note)
    if row.node and home.find(row.id).state == row.state:
        click.echo(f"Your no to {row.id[:12]} is recorded. {row.node} gets it as soon as it is online.")
    else:
        click.echo(f"Rejected {row.id[:12]}. Nothing was changed.")
