"""`interlock review`."""

import os
import sys

import click

from interlock.cli.home import open_home
from interlock.cli.signer import as_option, check_signer, key_option
from interlock.gate.home import Home
from interlock.model.errors import InterlockError

_NO_ACTION = "0" * 64


@click.command()
@as_option
@key_option
def review(name: str | None, key_file: str | None) -> None:
    """Go through what awaits you, one key for each answer.

    \b
      a  approve          d  the diff, by file        n, p  next, previous
      r  reject           f  the files, by folder     v     all of a long item
      m  remember a rule  x  there: leave a path out  q     back, or quit
    """
    check_signer(name, key_file)
    if sys.platform == "win32" or os.environ.get("TERM") == "dumb" or not (os.isatty(0) and os.isatty(1)):
        raise InterlockError(
            "`interlock review` needs a Unix terminal that can move its cursor",
            hint="Use `interlock pending`, then `show ID`, and `approve ID` or `reject ID`.",
        )
    from interlock.cli.review.console import Console
    from interlock.cli.review.loop import Loop

    home, place = open_home()
    owner = None if key_file is None else _owner(home, key_file, name)
    with Console() as console:
        Loop(console, home, place, owner, key_file).run()


def _owner(home: Home, key_file: str, name: str | None) -> str:
    """Proved by a signature over no action, since a rejection in their name is not signed."""
    from interlock.gate import keys

    return keys.owner(keys.sign_here(home, _NO_ACTION, _NO_ACTION, key_file, name))
