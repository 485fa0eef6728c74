"""Shell patterns. A backslash in one marks the next character as plain text."""

import re
from functools import lru_cache

from interlock.effects.shell import limits
from interlock.model.effect import UNKNOWN_TEXT

_TOKEN = re.compile(r"\\.|\*+|\[[!^]?+(?:\[:\w+:\]|\\.|.)(?:\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_ESCAPED = re.compile(r"\\(.)", re.DOTALL)
_SPECIAL = re.compile(r"[\\*?\[\]()!^-]")
_CLASSES = {
    "alnum": r"a-zA-Z0-9",
    "alpha": r"a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": r"0-9",
    "graph": r"!-~",
    "lower": r"a-z",
    "print": r" -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": r"A-Z",
    "word": r"\w",
    "xdigit": r"0-9a-fA-F",
}


def escape(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", text)


def plain(pattern: str) -> str:
    return _ESCAPED.sub(r"\1", pattern)


def is_wild(pattern: str) -> bool:
    active = _ESCAPED.sub("_", pattern)
    return "*" in active or "?" in active or "(" in active or "]" in active.partition("[")[2]


def is_followed(pattern: str) -> bool:
    """False for a pattern that is partly unknown, very long, or extended as `@(a|b)` is."""
    extended = re.search(r"[?*+@!]\(", _ESCAPED.sub("_", pattern))
    return not extended and UNKNOWN_TEXT not in pattern and len(pattern) <= limits.PATTERN_LENGTH


def matches(pattern: str, text: str) -> bool | None:
    if pattern == "*":
        return True
    if UNKNOWN_TEXT in text or not is_followed(pattern):
        return None
    return _compile(pattern).fullmatch(text) is not None


def substitute(pattern: str, text: str, replacement: str, *, everywhere: bool) -> str:
    """Replace the first longest match, or each one."""
    # A pattern of stars alone would match once more, on nothing, at the end.
    count = 0 if everywhere and pattern.strip("*") else 1
    return _compile(pattern).sub(lambda _: replacement, text, count)


def blurred(pattern: str) -> str:
    """A name that stands for every match."""
    if not is_followed(pattern):
        return UNKNOWN_TEXT
    tokens = _TOKEN.findall(pattern)
    return "".join(UNKNOWN_TEXT if is_wild(token) else plain(token) for token in tokens)


@lru_cache(maxsize=256)
def _compile(pattern: str) -> re.Pattern[str]:
    chunks = [""]
    for token in _TOKEN.findall(pattern):
        if token[0] == "*":
            chunks.append("")
        elif token[0] == "[" and len(token) > 1:
            chunks[-1] += _bracket(token[1:-1])
        else:
            chunks[-1] += "." if token == "?" else re.escape(token[-1])
    # The earliest match of a middle chunk is always good enough, so no star needs to backtrack.
    middle = "".join(f"(?>.*?{chunk})" for chunk in chunks[1:-1])
    return re.compile(chunks[0] + middle + (".*" + chunks[-1] if len(chunks) > 1 else ""), re.DOTALL)


def _bracket(body: str) -> str:
    negated = body[0] in "!^"
    members = ""
    for name, low, high in _MEMBER.findall(body[negated:]):
        if name:
            members += _CLASSES.get(name, "")
        elif low <= (high or low):
            members += f"{re.escape(low)}-{re.escape(high)}" if high else re.escape(low)
    if not members:
        return "." if negated else "(?!)"
    return f"[{'^' * negated}{members}]"
