"""What every command for a person starts with."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click

from interlock.cli.terminal import complain
from interlock.gate import actions
from interlock.gate.calls.conclude import catch_up
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.stages.landing import recover
from interlock.model.errors import InterlockError


def open_home() -> tuple[Home, Place]:
    """A crash is cleared up by whichever command comes next. One that cannot be is mentioned."""
    place = Place.here()
    home = Home.of(place)
    for error in recover(home).values():
        complain(error)
    catch_up(home)
    return home, place


def complete_ids(*states: str) -> Callable[[click.Context, click.Parameter, str], list[Any]]:
    def complete(ctx: click.Context, parameter: click.Parameter, start: str) -> list[Any]:
        with suppress(InterlockError):
            rows = actions.select(Home.of(Place.here()).store, "1 = 1 ORDER BY serial DESC LIMIT 200")
            return [
                row.id[:12]
                for row in rows
                if row.id.startswith(start) and (not states or row.state in states)
            ]
        return []

    return complete
