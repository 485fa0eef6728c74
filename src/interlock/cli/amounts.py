"""Counts, durations and sizes, as people type them."""

import re
from collections.abc import Mapping
from fractions import Fraction

import click

_NUMBER = r"(?:[1-9][0-9]{0,2}(?:[,_][0-9]{3})+|[0-9]+)(?:\.[0-9]+)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER})\s*([a-z]*)\s*")
_LONGEST = 100


class _Amount(click.ParamType[int]):
    """Numbers with units, which add up as in `1h 30m`."""

    def __init__(self, name: str, units: Mapping[str, int], examples: str) -> None:
        self.name, self._units, self._examples = name, units, examples

    def read(self, text: str) -> Fraction | None:
        """The exact sum, if this stripped, lower-case text is one."""
        parts = _PART.findall(text) if len(text) <= _LONGEST else []
        # In `1h30`, the unit of the last number is anyone's guess.
        is_clear = all(unit in self._units and (unit or len(parts) == 1) for _, unit in parts)
        if not (parts and is_clear) or _PART.sub("", text):
            return None
        return Fraction(
            sum(Fraction(re.sub("[,_]", "", number)) * self._units[unit] for number, unit in parts)
        )

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> int:
        text = str(value).strip().lower()[: _LONGEST + 1]
        total = self.read(text)
        if total is not None and (total.denominator == 1 or (total > 1 and text.islower())):
            return int(total)
        raise click.BadParameter(
            f"{text!r} is not a {self.name}. Write it like {self._examples}.", ctx, param
        )


_SECONDS = {
    " s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hrs hour hours": 3600,
    "d day days": 86_400,
    "w wk week weeks": 604_800,
}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    letter + ending: base**power
    for power, letter in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}

COUNT = _Amount("number", {"": 1, "k": 1000}, "25, 1,000 or 5k")
DURATION = _Amount(
    "duration",
    {unit: seconds for units, seconds in _SECONDS.items() for unit in units.split(" ")},
    "90s, 20m, 1h30m or 2 days",
)
SIZE = _Amount("size", _BYTES, "4096, 500kB, 1.5 MB or 2GiB")
