"""JSON from another program, which is refused if two readers could take it differently.

Unlike `canonical.decode`, this takes the half of a surrogate pair that JavaScript leaves when it cuts a text.
"""

import json
import math
from typing import Any, NoReturn


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        raise ValueError("an object has the same key twice")
    return value


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def _finite(text: str) -> float:
    # It would be written again as `Infinity`, which is no JSON.
    if math.isinf(number := float(text)):
        raise ValueError("a number is too large")
    return number


_decoder = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_no_constant, parse_float=_finite)


def decode(text: str) -> Any:
    """Raises ValueError."""
    try:
        return _decoder.decode(text)
    except RecursionError:
        raise ValueError("it nests too deeply") from None


def decode_at(text: str, start: int) -> tuple[Any, int]:
    """One value of a text that `decode` has accepted, and where it ends."""
    return _decoder.raw_decode(text, start)
