"""`interlock agent`."""

from typing import get_args

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, paint, print_json, say
from interlock.gate.identity import agents

_COLOURS = {"quarantined": "yellow", "revoked": "red"}


@click.group()
def agent() -> None:
    """Register agents and approvers, and manage their tokens."""


@agent.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(get_args(agents.Role), case_sensitive=False),
    default="agent",
    show_default=True,
    help="An agent proposes, an approver answers, an auditor reads, and an admin does all three.",
)
def add(name: str, role: agents.Role) -> None:
    """Register NAME, and print its bearer token."""
    click.echo(agents.add(*open_home(), name, role))
    say(f"added {name} with the role {role}. Its token cannot be shown again.")


@agent.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List names, roles and states."""
    known = agents.registered(open_home()[0])
    if as_json:
        print_json(msgspec.to_builtins(known))
        return
    if not known:
        say("no agent is registered. `interlock agent add NAME` adds one.")
    width = max((len(each.name) for each in known), default=0)
    for each in known:
        click.echo(f"{each.name:{width}}  {each.role:8}  {paint(each.state, _COLOURS.get(each.state))}")


@agent.command()
@click.argument("name")
@click.option(
    "--grace",
    type=click.IntRange(0, agents.LONGEST_GRACE_SECONDS),
    default=0,
    metavar="SECONDS",
    help="Let the old token work for this long.",
)
def rotate(name: str, grace: int) -> None:
    """Replace NAME's token, and print the new one."""
    click.echo(agents.rotate(*open_home(), name, grace))
    say(f"the old token of {name} {f'works for {grace} more seconds' if grace else 'no longer works'}.")


@agent.command()
@click.argument("name")
def revoke(name: str) -> None:
    """End NAME's tokens, and deny it everything."""
    agents.revoke(*open_home(), name)
    click.echo(f"Revoked {name}. Its open questions and unused approvals are withdrawn.")


@agent.command()
@click.argument("name")
def release(name: str) -> None:
    """End NAME's quarantine."""
    agents.release(*open_home(), name)
    click.echo(f"Released {name}.")
