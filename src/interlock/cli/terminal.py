"""Writes to a terminal so that text from an agent stays text."""

import json
import os
import sys
import time
from collections.abc import Iterable
from typing import Any, TextIO

import click

from interlock.formats.secrets import scrub
from interlock.formats.visible import visible as visible

COLOURS = {
    "allow": "green",
    "ask": "yellow",
    "deny": "red",
    "committed": "green",
    "held": "yellow",
    "asked": "yellow",
    "unknown": "yellow",
    "running": "cyan",
    "denied": "red",
    "rejected": "red",
    "failed": "red",
}
"""Of verdicts, and of the states of actions."""
_LAST_SECOND = 2**37
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def is_plain(stream: TextIO | None = None) -> bool:
    stream = stream or sys.stdout
    return (
        not (stream and stream.isatty())
        or bool(os.environ.get("NO_COLOR"))
        or os.environ.get("TERM") == "dumb"
    )


def paint(text: str, colour: str | None = None, *, bold: bool = False, stream: TextIO | None = None) -> str:
    return text if is_plain(stream) else click.style(text, fg=colour, bold=bold or None)


def local_minute(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(milliseconds / 1000))


def local_second(milliseconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(milliseconds / 1000))


def moment(seconds: int) -> str:
    """For a time that someone else has signed, which may be any number."""
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(max(0, min(seconds, _LAST_SECOND))))


def say(*lines: str) -> None:
    """Interlock's own words, on stderr. The first line says who is speaking."""
    click.echo("\n".join([f"interlock: {lines[0]}", *(f"  {line}" for line in lines[1:])]), err=True)


def complain(error: Exception) -> None:
    cause = str(error)
    if isinstance(error, OSError) and error.strerror and isinstance(error.filename, str):
        cause = f"cannot use {error.filename}: {error.strerror}"
    first, *rest = (
        visible(line) for line in f"{scrub(cause)}\n{getattr(error, 'hint', '')}".strip().split("\n")
    )
    say(f"{paint('error:', 'red', bold=True, stream=sys.stderr)} {first}", *rest)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def print_json_array(items: Iterable[Any]) -> None:
    """One item at a time, so that memory stays flat."""
    separator = "["
    for item in items:
        sys.stdout.write(f"{separator}\n  {json.dumps(item)}")
        separator = ","
    click.echo("[]" if separator == "[" else "\n]")
