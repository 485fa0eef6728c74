"""`interlock skill catalogue`."""

import click
import msgspec

from interlock.cli.home import open_home
from interlock.cli.run_remote import gateway_at
from interlock.cli.terminal import print_json, visible
from interlock.skills import catalogue as skills


@click.command()
@click.option("--url", metavar="URL", required=True, help="The gateway.")
@click.option("--token-file", type=click.Path(), required=True, help="The file with the token for --url.")
@click.option("--ca-file", type=click.Path(), help="The certificates to trust for --url.")
@click.option("--json", "as_json", is_flag=True, help="Print an array of objects.")
def catalogue(url: str, token_file: str, ca_file: str | None, as_json: bool) -> None:
    """Compare your skills with a gateway's.

    Exits with 1 unless each of yours is verified, which a run through that gateway needs.
    """
    with gateway_at(url, token_file, ca_file) as gateway:
        theirs = gateway.line.request("GET", "/v1/skills", None, skills.Catalogue)
    found = skills.compare(skills.catalogue(open_home()[0]), theirs)
    if as_json:
        print_json(msgspec.to_builtins(found))
    elif not found:
        click.echo("Neither side has a skill. Pin one on both with `interlock skill add`.")
    else:
        width = max(len(each.name) for each in found)
        for each in found:
            status = f"{each.status} ({each.side})" if each.side else each.status
            click.echo(visible(f"{each.name:{width}}  {status:17}  {each.problem}".rstrip()))
    if any(each.hash and each.status != "verified" for each in found):
        raise SystemExit(1)
