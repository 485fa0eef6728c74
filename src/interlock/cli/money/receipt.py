"""`interlock money receipt` and `verify-receipt`."""

from pathlib import Path
from typing import BinaryIO

import click

from interlock.cli.anchors import authority_roots, ca_option, given_key
from interlock.cli.home import open_home
from interlock.cli.terminal import json_option, moment, print_json, say, visible
from interlock.model.errors import InterlockError
from interlock.settlement.runs import completion
from interlock.settlement.runs.completion import Time
from interlock.settlement.runs.completion_issue import issue


def _whose_clock(time: Time) -> str:
    if time.authority is None:
        return (
            f"Paid at {moment(time.seconds)} by the ledger's own clock. No authority vouches for that time."
        )
    doubt = "" if time.pinned else " That root came with the receipt: insist on yours with --ca."
    return f"Paid by {moment(time.seconds)}, as stamped under {visible(time.authority)}.{doubt}"


@click.command()
@click.argument("id")
@click.option("--output", "-o", metavar="FILE", type=click.Path(path_type=Path), help="A new file to write.")
@click.option("--authority", metavar="URL", help="An RFC 3161 authority to stamp it. It sees only a hash.")
@ca_option
def receipt(id: str, output: Path | None, authority: str | None, ca: Path | None) -> None:
    """Print the completion receipt of a paid run.

    It has the quote, the run's receipt, both signatures and the postings, and verifies offline.
    """
    if ca and authority is None:
        raise click.UsageError("--ca needs --authority.")
    stamper = None if authority is None else (authority.strip(), authority_roots(ca))
    home, _ = open_home()
    key = home.ledger.vkey()
    saved = issue(home, home.find(id).id, stamper)
    if output is None:
        click.echo(saved, nl=False)
    else:
        try:
            with output.open("xb") as file:
                file.write(saved)
        except FileExistsError:
            raise InterlockError(f"{output} exists", hint="Remove it, or name another file.") from None
    time = completion.verify(saved, key, stamper and stamper[1]).time
    say(_whose_clock(time), f"To check it: interlock money verify-receipt FILE --key {key}")


@click.command("verify-receipt")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--key", required=True, metavar="VKEY", help="The ledger's verifier key, or a file that holds it."
)
@ca_option
@json_option
def verify_receipt(file: BinaryIO, key: str, ca: Path | None, as_json: bool) -> None:
    """Check a completion receipt, offline.

    Get the key from a source that you trust, and not with the receipt. With --ca, it must have a time stamp
    under that root.
    """
    roots = authority_roots(ca) if ca else None
    done = completion.verify(file.read(completion.MAX_BYTES + 1), given_key(key), roots)
    if as_json:
        print_json(done.as_json())
        return
    quote = done.quote
    click.echo(visible(f"Verified: {quote.payer} paid {done.charged} for {quote.skill} of {quote.vendor}."))
    click.echo(visible(f"The run {quote.action[:12]} passed, with the skill's hash {quote.hash}."))
    for posting in done.postings:
        if posting.units > 0:
            click.echo(f"  {posting.amount!s:>14}  {visible(posting.account)}")
    click.echo(_whose_clock(done.time))
