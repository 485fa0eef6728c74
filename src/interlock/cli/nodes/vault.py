"""`interlock node output`."""

import os
import sys

import click

from interlock.cli.home import open_home
from interlock.fleet.vault import recording, retention
from interlock.formats.visible import visible


@click.command()
@click.argument("id")
def output(id: str) -> None:
    """On a node: print what a run wrote, with the real values.

    ID is the start of the run's id, on the gateway or on this node. Its stdout and stderr go to yours.
    """
    home, _ = open_home()
    for kind, data in recording.read(home, recording.find(home, id)):
        if kind == recording.CUT:
            click.echo(f"interlock: only the first {retention.MOST_RUN_BYTES >> 20} MiB were kept.", err=True)
            continue
        stream = sys.stdout if kind == recording.STREAMS["stdout"] else sys.stderr
        # An agent has chosen these bytes, and must not drive the operator's terminal.
        shown = visible(os.fsdecode(data), keep="\n\t").encode() if stream.isatty() else data
        stream.buffer.write(shown)
        stream.buffer.flush()
