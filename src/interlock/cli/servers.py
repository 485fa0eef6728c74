"""`interlock ps`, `stop` and `output`."""

import os
import shlex
import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

import click

from interlock.cli.history import summary
from interlock.cli.home import complete_ids, open_home
from interlock.cli.terminal import json_option, print_json, say, visible
from interlock.formats.secrets import scrub_words
from interlock.gate.background import control
from interlock.gate.home import Home
from interlock.gate.reading.history import story
from interlock.gate.records import operator_action, record_operator_action
from interlock.model.errors import InterlockError, LedgerError

_LANDING_SECONDS = 60


def _running(home: Home, workspace: str | None) -> list[dict[str, Any]]:
    found = []
    for job in control.jobs(home, workspace):
        if isinstance(processes := job.ask("list"), list):
            told = summary(home, story(home, home.find(job.id)))
            found.append(
                {name: told[name] for name in ("id", "time", "agent", "workspace", "command")}
                | {"foreground": job.in_foreground}
                | {"processes": [{"pid": pid, "argv": scrub_words(words)} for pid, words in processes]}
            )
    return sorted(found, key=lambda each: each["time"])


@click.command()
@click.option("--everywhere", is_flag=True, help="In every workspace, not only this one.")
@json_option
def ps(everywhere: bool, as_json: bool) -> None:
    """List servers and other commands that are still running."""
    home, place = open_home()
    running = _running(home, None if everywhere else place.workspace)
    if notes := control.notes(home, place.workspace, keep=True):
        say(*map(visible, notes))
    if as_json:
        print_json(running)
        return
    for each in running:
        where = "" if each["workspace"] == place.workspace else f"  in {each['workspace']}"
        kind = "foreground" if each["foreground"] else "background"
        click.echo(visible(f"{each['id'][:12]}  {kind}  {each['command'][:100]}{where}"))
        for process in each["processes"]:
            click.echo(visible(f"{process['pid']:>12}  {shlex.join(process['argv'])[:100]}"))
    if not running:
        click.echo("Nothing is running.")


def _one(home: Home, workspace: str, id: str | None) -> str:
    """The action that is meant. With one running in the workspace, it need not be named."""
    if id is not None:
        row = home.find(id)
        return row.follows or row.id
    ids = [each["id"] for each in _running(home, workspace)]
    if len(ids) != 1:
        raise InterlockError(
            f"{'several commands are' if ids else 'nothing is'} running in {workspace}",
            hint="Give an id. `interlock ps` lists what is running, and `interlock log` what has ended.",
        )
    return str(ids[0])


@click.command()
@click.argument("id", required=False, shell_complete=complete_ids("running", "committed"))
@click.option("--all", "everything", is_flag=True, help="All that is running in this workspace.")
@click.option("--everywhere", is_flag=True, help="All that is running in any workspace.")
def stop(id: str | None, everything: bool, everywhere: bool) -> None:
    """End a command's processes, and land their last writes."""
    if id is not None and (everything or everywhere):
        raise click.UsageError("Give either an id or --all.")
    home, place = open_home()
    if everything or everywhere:
        jobs = control.jobs(home, None if everywhere else place.workspace)
    else:
        id = _one(home, place.workspace, id)
        jobs = [job for job in control.jobs(home) if job.id == id]
    if not jobs:
        click.echo("Nothing is running." if id is None else f"Nothing of {id[:12]} is running.")
        return
    try:
        record_operator_action(home, operator_action(place, "stop", of=[job.id for job in jobs]))
    except LedgerError as error:
        # They may be what has filled the disk.
        say(visible(f"this stop is not recorded: {error}"), error.hint)
    for job in jobs:
        note = job.ask("stop")
        deadline = time.monotonic() + _LANDING_SECONDS
        while home.find(job.id).state == "running" and time.monotonic() < deadline:
            time.sleep(0.02)
        if job.ask("list") is not None or job in control.jobs(home):
            raise InterlockError(f"{job.id[:12]} has not stopped", hint="Kill the processes that `ps` lists.")
        click.echo(f"Stopped {job.id[:12]}.")
        if note:
            say(*map(visible, note.split("\n")))


@click.command()
@click.argument("id", required=False, shell_complete=complete_ids("committed"))
@click.option("-n", "--lines", type=click.IntRange(min=0), help="Only this many of the last lines.")
@click.option("-f", "--follow", is_flag=True, help="Go on until the processes end.")
def output(id: str | None, lines: int | None, follow: bool) -> None:
    """Print what a command's background processes have printed."""
    home, place = open_home()
    id = _one(home, place.workspace, id)
    jobs = [job for job in control.jobs(home) if job.id == id and not job.in_foreground]
    is_alive = any(job.ask("catch up") is not None for job in jobs)
    if not os.path.exists(path := control.log_of(home, id)):
        raise InterlockError(
            f"there is no background output of {id[:12]}",
            hint="Only what is printed after a command has returned is kept, until `interlock gc` trims it.",
        )
    with open(path, errors="surrogateescape", newline="") as log, suppress(KeyboardInterrupt):
        for line in log if lines is None else deque(log, lines):
            _show(line)
        while follow and is_alive:
            time.sleep(0.2)
            is_alive = any(job.ask("alive?") is not None for job in jobs)
            if os.path.getsize(path) < os.lseek(log.fileno(), 0, os.SEEK_CUR):
                log.seek(0)
            _show(log.read())


def _show(text: str) -> None:
    """Exact in a pipe. On a terminal, the processes' escape sequences stay text."""
    shown = visible(click.unstyle(text), keep="\n\t\r") if sys.stdout.isatty() else text
    click.echo(os.fsencode(shown), nl=False)
