"""`interlock node place`."""

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json, say
from interlock.fleet import roster
from interlock.fleet.dispatch import choosing
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.on_node import placement
from interlock.gate.on_node.placement import EVERY_AGENT, Choice, ForAgent, ForNode


def _describe(choice: Choice) -> str:
    if isinstance(choice, ForNode):
        return f"The node {choice.name} takes work from {', '.join(choice.agents) or 'every agent'}."
    who = "An agent with no choice of its own" if choice.name == EVERY_AGENT else f"The agent {choice.name}"
    nodes = " or ".join(choice.on) or "nodes"
    return f"{who} may work {'on its own side, and' if choice.own_side else 'only'} on {nodes}."


def _registered(home: Home, name: str) -> str:
    """A misspelt name would leave the agent that was meant as free as before."""
    if name not in {each.name for each in agents.registered(home)}:
        raise agents.UnknownAgentError(
            f"no agent is named {name!r}", hint="`interlock agent list` has the names."
        )
    return name


@click.command()
@click.argument("agent", required=False)
@click.option("--nodes-only/--own-side", default=None, help="Whether it may also work on its own machine.")
@click.option(
    "--on", multiple=True, metavar="NODES", help="The only nodes for it, by names or labels, or `all`."
)
@click.option("--node", metavar="NAME", help="Choose for this node instead.")
@click.option(
    "--for", "users", multiple=True, metavar="AGENT", help="The only agents whose work --node takes."
)
@click.option("--reset", is_flag=True, help="Forget the choice for AGENT or --node.")
@json_option
def place(
    agent: str | None,
    nodes_only: bool | None,
    on: tuple[str, ...],
    node: str | None,
    users: tuple[str, ...],
    reset: bool,
    as_json: bool,
) -> None:
    """Choose where an agent's work may run. Without arguments, list the choices.

    \b
      interlock node place builder --nodes-only --on role=ci
      interlock node place '*' --nodes-only    each with no choice of its own
      interlock node place --node db1 --for dba
    """
    for_agent = nodes_only is not None or bool(on)
    is_sound = (agent is not None or not for_agent) and (node is not None or not users)
    if not is_sound or None not in (agent, node) or (reset and (for_agent or users or not (agent or node))):
        raise click.UsageError(
            "Give AGENT with --nodes-only, --own-side, --on or --reset; or --node with --for or --reset."
        )
    home, here = open_home()
    choice: Choice | None = None
    if node is not None:
        choice = placement.of_node(home, roster.find(home, node).name)
        if names := [each.strip() for each in ",".join(users).split(",") if users]:
            choice = ForNode(choice.name, tuple(_registered(home, each) for each in names))
    elif agent is not None:
        before = placement.of_agent(home, agent if agent == EVERY_AGENT else _registered(home, agent))
        for selector in on:
            choosing.parse(selector)
        own_side = before.own_side if nodes_only is None else not nodes_only
        choice = ForAgent(agent, own_side, on or before.on)
    if choice is not None and (for_agent or users or reset):
        placement.choose(home, here, choice, forget=reset)
    if choice is None:
        shown = list(placement.choices(home).values())
    elif isinstance(choice, ForNode):
        shown = [placement.of_node(home, choice.name)]
    else:
        shown = [msgspec.structs.replace(placement.of_agent(home, choice.name), name=choice.name)]
    if as_json:
        print_json(msgspec.to_builtins(shown))
    elif shown:
        click.echo("\n".join(map(_describe, shown)))
    else:
        say("no choice has been made: each agent may work on its own side, and on any node.")
