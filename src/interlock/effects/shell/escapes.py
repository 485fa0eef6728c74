"""Backslash escapes, as `$'…'`, `printf` and `echo -e` read them."""

import re

from interlock.model.effect import UNKNOWN_TEXT

_LETTERS = dict(zip("abeEfnrtv\\", "\a\b\x1b\x1b\f\n\r\t\v\\", strict=True))
_COMMON = r"x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[abeEfnrtv\\]"


def unescape(text: str, *, echo: bool = False) -> str:
    """`echo` wants a zero before an octal number, and leaves escaped quotes alone."""
    own = r"0[0-7]{0,3}|c.*" if echo else r"""[0-7]{1,3}|c.|['"?]"""
    return re.sub(rf"\\({_COMMON}|{own})", _character, text, flags=re.DOTALL)


def _character(match: re.Match[str]) -> str:
    escape = match[1]
    if escape[0] == "c":
        return UNKNOWN_TEXT
    if escape[0] in "xuU01234567":
        code = int(escape, 8) % 256 if escape[0].isdigit() else int(escape[1:], 16)
        # What the others become depends on the locale.
        return chr(code) if code < 128 else UNKNOWN_TEXT
    return _LETTERS.get(escape, escape)
