"""`interlock network`."""

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, print_json_array, visible
from interlock.gate.access import hosts


@click.command()
@click.option("--forget", metavar="HOST", multiple=True, help="Ask about this host again. Can be repeated.")
@click.option("--everywhere", is_flag=True, help="In every workspace, not only this one.")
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
