"""`interlock task`."""

from typing import Any

import click
import msgspec
from msgspec.structs import asdict

from interlock.cli.amounts import COUNT, DURATION, SIZE
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, local_minute, print_json, say, visible
from interlock.gate import tasks
from interlock.gate.tasks.budgets import NAMES, amount
from interlock.model.scope import Scope


@click.group()
def task() -> None:
    """Grant an agent a scope, with budgets and an expiry."""


@task.command()
@click.argument("goal", default="")
@click.option("--agent", metavar="NAME", help="Who gets it. A sub-task is for its parent's agent by default.")
@click.option("--parent", metavar="ID", help="Make it a sub-task, which can only narrow that task.")
@click.option("--effect", "effects", multiple=True, metavar="KIND", help="Grant a kind of effect.")
@click.option(
    "--path", "paths", multiple=True, metavar="PATTERN", help="Grant paths, from the workspace's root."
)
@click.option("--host", "hosts", multiple=True, metavar="PATTERN", help="Grant a host.")
@click.option("--tool", "tools", multiple=True, metavar="PATTERN", help="Grant a tool.")
@click.option("--command", "commands", multiple=True, metavar="WORDS", help="Grant commands that start so.")
@click.option("--expires", type=DURATION, help="How long it lasts, such as 90m or 2d.  [default: 1d]")
@click.option("--actions", type=COUNT, help="Budget of actions that go ahead.")
@click.option("--tool-calls", type=COUNT, help="Budget of tool calls.")
@click.option("--retries", type=COUNT, help="Budget of repeats of a call that has not succeeded.")
@click.option("--time", "seconds", type=DURATION, help="Budget of time with an action under way.")
@click.option("--requests", type=COUNT, help="Budget of outside requests.")
@click.option("--bytes", type=SIZE, help="Budget of bytes written, such as 500kB or 2GiB.")
@click.option("--money", metavar="AMOUNT", help="Budget for priced runs, such as 5.00 or '5.00 EUR'.")
@click.option("--serial", is_flag=True, help="Allow one open decision at a time.")
def create(
    goal: str, agent: str | None, parent: str | None, expires: int | None, serial: bool, **rest: Any
) -> None:
    """Sign a grant, and print its id. Each option that grants can be repeated.

    \b
      id=$(interlock task create "Refund order 7" --agent support \\
        --tool 'refund_*' --tool-calls 3)
      interlock task create "Fix the tests" --agent coder \\
        --path src/ --command pytest --time 20m
    """
    if agent is None and parent is None:
        raise click.UsageError("Say who gets the task with --agent NAME.")
    scope = Scope(**{name: rest.pop(name) for name in Scope.__struct_fields__})
    draft = tasks.Draft(
        agent=agent,
        goal=goal,
        scope=scope,
        money=rest.pop("money"),
        budgets=tasks.Budgets(**rest),
        expires_in=expires,
        serial=serial,
        parent=parent,
    )
    click.echo(tasks.create(*open_home(), draft).id)


@task.command()
@click.argument("id")
@json_option
def show(id: str, as_json: bool) -> None:
    """Show a task and what it has spent. The JSON includes its receipt."""
    home, _ = open_home()
    view = tasks.show(home, id)
    if as_json:
        print_json(msgspec.to_builtins(view) | {"receipt": msgspec.to_builtins(tasks.receipt(home, view.id))})
        return
    grant = view.task
    granted = {name: ", ".join(patterns) for name, patterns in asdict(grant.scope).items() if patterns}
    lines = {
        "task": view.id,
        "state": view.state + ", serial" * grant.serial,
        "goal": grant.goal,
        "agent": grant.agent,
        "given by": grant.by,
        "part of": (grant.parent or "")[:12],
        "workspace": grant.workspace,
        "expires": local_minute(grant.expires),
        **{f"grants {name}": text for name, text in (granted or {"": "nothing"}).items()},
    }
    for label, (name, limit) in zip(NAMES, asdict(grant.budgets).items(), strict=True):
        if limit is not None or view.spent.get(name):
            lines[label] = amount(view.spent[name]) + ("" if limit is None else f" of {limit:,}")
    if grant.money:
        lines["money"] = f"{view.money_spent} of {grant.money}"
    click.echo("\n".join(f"{label:18}{visible(text)}" for label, text in lines.items() if text))


@task.command()
@click.argument("id")
def close(id: str) -> None:
    """End a task and its sub-tasks."""
    click.echo(f"Closed {tasks.close(open_home()[0], id).id[:12]}.")


@task.command("list")
@click.option("--all", "ended", is_flag=True, help="Include those that are closed or expired.")
@json_option
def list_(ended: bool, as_json: bool) -> None:
    """List the open tasks, newest first."""
    views = tasks.listing(open_home()[0], ended=ended)
    if as_json:
        print_json(msgspec.to_builtins(views))
        return
    if not views:
        say(f"there is no {'open ' * (not ended)}task. `interlock task create` grants one.")
    width = max((len(view.task.agent) for view in views), default=0)
    for view in views:
        grant = view.task
        part = f"(part of {grant.parent[:12]}) " if grant.parent else ""
        goal = grant.goal[:60] + "…" * (len(grant.goal) > 60)
        start = f"{view.id[:12]}  {view.state:7}  until {local_minute(grant.expires)}"
        click.echo(visible(f"{start}  {grant.agent:{width}}  {part}{goal}".rstrip()))
