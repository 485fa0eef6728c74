"""`interlock mcp policy` and `interlock mcp guide`."""

import click

from interlock.cli.terminal import say, visible
from interlock.gate.calls import pins
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.rules import user_policy
from interlock.gate.rules.policies import policy_for
from interlock.mcp.draft import draft, is_nameable
from interlock.model.errors import InterlockError


@click.command()
def guide() -> None:
    """Print the guide for agents: what each refusal means, and what to do next."""
    from interlock.mcp import own

    click.echo(own.guide(), nl=False)


@click.command()
@click.argument("name")
@click.option("--add", is_flag=True, help="Also add the draft to your policy.")
@click.option("--upstream", metavar="URL", help="Ask this server on streamable HTTP, in place of COMMAND.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="As for the relay.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED, metavar="[-- COMMAND...]")
def policy(
    name: str, add: bool, upstream: str | None, headers: tuple[str, ...], command: tuple[str, ...]
) -> None:
    """Draft rules from the tools of the MCP server NAME: allow what only reads, ask about the rest.

    \b
      interlock mcp policy files                        from the tools that the relay has seen
      interlock mcp policy files -- npx some-server .   start the server and ask it
      interlock mcp policy files --add                  once you have read the draft
    """
    if not is_nameable(name):
        raise click.UsageError("NAME must be printable, and start with neither ! nor a space.")
    if (command and upstream) or (headers and not upstream):
        raise click.UsageError("Give either a command, or --upstream with its headers.")
    home = Home.of(place := Place.here())
    if command or upstream:
        from interlock.mcp.upstream import fill_headers, list_tools

        tools = list_tools(upstream or command, fill_headers(place, headers))
    elif not (tools := pins.definitions(home, name)):
        raise InterlockError(
            f"the relay has seen no tools of a server named {name}",
            hint=f"Check the name and start your host once, or run `interlock mcp policy {name} -- COMMAND`.",
        )
    path = user_policy.path_of(home)
    drafted = draft(name, tools, [rule for rule in policy_for(home, place).rules if rule.source == path])
    summary = f"allow {count(drafted.allowed, 'tool')}, and ask about {drafted.asked:,}"
    click.echo(drafted.text, nl=False)
    if not (drafted.allowed or drafted.asked):
        say("There is no rule to add.")
    elif add:
        user_policy.append(home, place, drafted.text)
        say(visible(f"Added these rules to {path}. They {summary}."))
    else:
        say(f"These rules would {summary}. Read them, then adopt them with --add.")
