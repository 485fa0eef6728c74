"""`interlock node find`."""

import random
import re
from contextlib import closing

import click

from interlock.cli.home import open_home
from interlock.cli.skills.run import own_hash
from interlock.cli.terminal import print_json, visible
from interlock.fleet.dispatch.wire import Targets, Wish


@click.command()
@click.option(
    "--skill", metavar="NAME[@HASH]", help="It must have this skill, with the hash that is pinned here."
)
@click.option("--on", multiple=True, metavar="NODES", help="Look only among these names or labels.")
@click.option("--all", "every", is_flag=True, help="Print each node that fits.")
@click.option("--url", metavar="URL", help="Ask this gateway, as an agent.")
@click.option("--token-file", type=click.Path(), help="The file with the token for --url.")
@click.option("--ca-file", type=click.Path(), help="The certificates to trust for --url.")
@click.option("--json", "as_json", is_flag=True, help="Print an object with `nodes` and `hash`.")
def find(
    skill: str | None,
    on: tuple[str, ...],
    every: bool,
    url: str | None,
    token_file: str | None,
    ca_file: str | None,
    as_json: bool,
) -> None:
    """Print the name of a node that is online and has a skill.

    Without a fleet, the answer is `gateway` if that has the skill. Exits with 1 if nothing fits.
    """
    if (url is None) != (token_file is None):
        raise click.UsageError("Give --url and --token-file together.")
    name, at, hash = (skill or "").strip().partition("@")
    name, hash = name.partition("/")[0], hash.lower()
    if skill is not None and (not name or (at and not re.fullmatch("[0-9a-f]{64}", hash))):
        raise click.UsageError("Give --skill a name, or NAME@HASH with all 64 digits.")
    wish = Wish(on=on, skill=name or None, hash=hash or (name and own_hash(name)) or None, able=True)
    if url is not None and token_file is not None:
        from interlock.cli.run_remote import line_to

        with closing(line_to(url, token_file, ca_file)) as line:
            found: Targets = line.request("POST", "/v1/orders/targets", wish, Targets)
    else:
        from interlock.fleet.dispatch.choosing import targets

        found = targets(open_home()[0], None, wish)
    names = [each.name for each in found.nodes]
    names = names if every else [random.choice(names)]
    if as_json:
        print_json({"nodes": names, "hash": found.hash})
    else:
        click.echo("\n".join(map(visible, names)))
