"""What stands in a secret's place. A warning is part of the text, so that no view can leave it out."""

import re
from collections.abc import Iterable

REDACTED = "[redacted]"

Hidden = tuple[int, int, bool]
"""A span, and whether its place alone makes it doubtful, as a program's or an operand's does."""

# One word to a shell, since a gateway reads the scrubbed script.
_WARNING = "-hidden-characters-may-be-code]"
_MARK = rf"\[redacted\](?:\[\d+{_WARNING})?"
_ACTIVE = r"[\s;&|<>()`'\"\\${},\[]"
_KEY_LINES = r"(?:[A-Za-z0-9+/=]{40,}+(?:\r?\n|(?:\\r)?\\n|\Z))++"


def warning_for(hidden: str, *, doubted: bool = False) -> str:
    """What follows the mark, if the hidden text could be more than a value."""
    is_active = re.search(_ACTIVE, hidden) and not re.fullmatch(_KEY_LINES, hidden)
    return f"[{len(hidden)}{_WARNING}" if doubted or is_active else ""


def mark_for(hidden: str, *, doubted: bool = False) -> str:
    """Text is scrubbed more than once on its way, and must keep its warning."""
    return hidden if re.fullmatch(_MARK, hidden) else REDACTED + warning_for(hidden, doubted=doubted)


def warnings_in(text: str) -> list[int]:
    """How many characters each warning stands for."""
    return [int(count) for count in re.findall(rf"\[(\d{{1,12}}){_WARNING}", text)]


def merged(spans: Iterable[Hidden]) -> list[Hidden]:
    result: list[Hidden] = []
    for begin, end, doubted in sorted(spans):
        if result and begin <= result[-1][1]:
            result[-1] = result[-1][0], max(end, result[-1][1]), doubted or result[-1][2]
        else:
            result.append((begin, end, doubted))
    return result


def redact(text: str, spans: Iterable[Hidden], *, warns: bool = True) -> str:
    pieces: list[str] = []
    done = 0
    for begin, end, doubted in merged(spans):
        pieces += text[done:begin], mark_for(text[begin:end], doubted=doubted) if warns else REDACTED
        done = end
    return "".join(pieces) + text[done:]
