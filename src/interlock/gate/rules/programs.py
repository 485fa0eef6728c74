"""The user's own program tables, from `programs/*.toml` in Interlock's home."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from interlock.effects.predict import Context, predict
from interlock.effects.programs import checks
from interlock.effects.programs.table import Clause, Example, Program, extended, find_program, with_likeness
from interlock.effects.shell.elsewhere import OtherFiles
from interlock.effects.shell.external import HANDLERS
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.policy.source import Source, Spot, read_toml

_HOME, _WORKSPACE = "/home/user", "/home/user/project"
"""Examples are judged in an empty project, so that they hold in every workspace."""


@lru_cache(maxsize=4)
def load_programs(sources: tuple[Source, ...]) -> Mapping[str, Program]:
    """Each entry, added to the built-in or earlier one of its name. Raises `PolicyError`."""
    programs: dict[str, Program] = {}
    stated = []
    for source in sources:
        for name, table in read_toml(source).items():
            spot = Spot(source, (name,))
            entry = _convert(spot, table)
            try:
                whole = with_likeness(entry, lambda other: find_program(other, programs))
            except LookupError as error:
                raise spot.error(f"`like` names no entry: {error}", "Correct the name.") from None
            whole = extended(find_program(name, programs) or Program(), whole)
            for mistake in checks.mistakes(whole, list(HANDLERS), name):
                raise spot.error(f"in {name!r}, {mistake}", "Correct the entry.")
            programs.update(dict.fromkeys((name, *entry.aliases), whole))
            stated.append((spot, name, entry))

    def effects(script: str) -> Sequence[Effect]:
        context = Context(
            _WORKSPACE, _WORKSPACE, _HOME, {"HOME": _HOME}, OtherFiles(_WORKSPACE), programs=programs
        )
        return predict(Action(agent="", workspace=_WORKSPACE, cwd=_WORKSPACE, script=script), context).effects

    for spot, name, entry in stated:
        for failure in checks.failed_examples(name, entry, effects, _WORKSPACE, _HOME):
            raise spot.error(f"in {name!r}, {failure}", "Correct the entry or the example.")
    return programs


def _convert(spot: Spot, table: Any) -> Program:
    """The inner tables come first, so that a misspelt key in one is told its nearest right key."""
    inner = table if isinstance(table, dict) else {}
    for key, shape in (("does", Clause), ("examples", Example)):
        for each in inner[key] if isinstance(inner.get(key), list) else ():
            spot.at(key).convert(each, shape)
    for name, each in inner["subcommands"].items() if isinstance(inner.get("subcommands"), dict) else ():
        _convert(spot.at("subcommands", name), each)
    return spot.convert(table, Program)
