"""Cuts an action or an effect into tokens, and says of each whether it could ever stand for others.

Whatever is not known to be a number, a serial, a file's name or prose is fixed. The tokens, joined, are
what a person reads, and two things that differ never have the same tokens.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from interlock.gate.running.versions import INTERPRETER
from interlock.model.action import Action
from interlock.model.effect import Effect

Kind = Literal["fixed", "number", "serial", "name", "prose"]


class Token(NamedTuple):
    kind: Kind
    text: str


Row = tuple[Token, ...]

_LEXEME = re.compile(r"""'[^']*'|"[^"]*"|[^\s'";&|<>()]+|.""", re.DOTALL)
_PLAIN = re.compile(r"\w[\w.+-]{0,254}", re.ASCII)
_QUANTITY = re.compile(r"((?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,18})?)([A-Za-z]{0,3})")
_VERSION = re.compile(r"v?[0-9]+(\.[0-9]+){1,2}")
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?=[0-9]*[a-f])(?=[a-f]*[0-9])[0-9a-f]{7,}\b")
_DIGITS = re.compile("[0-9]+")
_DATA = re.compile(r"txt|log|md|rst|[ct]sv|jsonl?|html|pdf|png|jpe?g|svg|out|tmp|bak|zip|t?gz|docx|xlsx")
"""A file with any other suffix may be a program, or a host."""
_DESTINATION = re.compile(
    r"^-[hHpP]$|^-*(to|db)$|host|server|node|port\b|url|addr|cluster|context|account|database|namespace"
    r"|region|env|user|role|mode|command|cmd|program|tool"
    r"|recipient|receiver|payee|beneficiary|destination|iban|phone|tenant|owner",
    re.IGNORECASE,
)
"""Options and arguments whose value says where, as whom or with what. Its neighbour is another thing."""
_NUMBERS_ARE_NAMES = frozenset({"chmod", "chown", "chgrp", "kill", "umask"})
_TAKE_PROSE = frozenset({"git", "gh", "glab"})
_PROSE_OPTIONS = frozenset({"-m", "-am", "--message", "--title", "--body", "--notes", "--description"})
_PROSE_KEYS = frozenset(
    {"body", "comment", "content", "description", "message", "new_string", "old_string", "subject", "title"}
)
_STRUCTURED = re.compile(r"""\s*(\{|<[?\w]|\[\s*["{\[\d])""")
_PATH_KEYS = frozenset({"file_path", "notebook_path"})
_WRITES = frozenset({"file.create", "file.modify", "file.delete"})


def shape_of(text: str) -> str:
    """`build-17` and `build-204` are both `build-<digits>`."""
    return _DIGITS.sub("<digits>", _ID.sub("<id>", text))


def of_action(action: Action) -> Row:
    tokens: list[Token] = []
    if action.tool is not None:
        tokens.append(_fixed(f"tool {shlex.quote(action.tool)} "))
    if action.args:
        tokens += (*_value(action.args, ""), _fixed(" "))
    if action.argv:
        tokens += (_fixed("run "), *_argv(action.argv))
    if action.script is not None:
        tokens += (_fixed("$ "), *_script(action.script))
    return _merged(tokens)


def of_effect(effect: Effect) -> Row:
    tokens = [_fixed(effect.kind)]
    if effect.path is not None:
        folder, slash, name = effect.path.rpartition("/")
        tokens.append(_fixed(f" {shlex.quote(folder + slash)}"))
        tokens += _last_part(name, any_suffix=effect.kind in _WRITES, quote=True)
    for label, value in (("host", effect.host), ("tool", effect.tool)):
        if value is not None:
            tokens.append(_fixed(f" {label} {shlex.quote(value)}"))
    if effect.target is not None:
        tokens += (_fixed(" on "), *_argument(effect.target, ""))
    if notes := [*sorted(effect.traits), *(() if effect.reversible else ("cannot be undone",))]:
        tokens.append(_fixed(f" ({', '.join(notes)})"))
    if effect.argv:
        tokens += (_fixed(": "), *_argv(effect.argv))
    return _merged(tokens)


def _fixed(text: str) -> Token:
    return Token("fixed", text)


def _merged(tokens: Iterable[Token]) -> Row:
    row: list[Token] = []
    for is_fixed, run in groupby(tokens, lambda token: token.kind == "fixed"):
        alike = list(run)
        row += [_fixed("".join(token.text for token in alike))] if is_fixed else alike
    return tuple(row)


def _last_part(text: str, *, any_suffix: bool = False, quote: bool = False) -> list[Token]:
    if not _PLAIN.fullmatch(text):
        return [_fixed(shlex.quote(text) if quote and text else text)]
    if quantity := _QUANTITY.fullmatch(text):
        return [Token("number", quantity[1]), _fixed(quantity[2])]
    stem, dot, suffix = text.partition(".")
    if _VERSION.fullmatch(text) or (not dot and shape_of(text) != text):
        return [Token("serial", text)]
    if dot and (any_suffix or _DATA.fullmatch(suffix.rpartition(".")[2])):
        return [Token("name", stem), _fixed(dot + suffix)]
    return [_fixed(text)]


def _word(text: str, label: str, *, any_suffix: bool = False) -> list[Token]:
    """`label` is the option or key before it. Only what follows the last `/` or `=` can vary."""
    cut = max(text.rfind("/"), text.rfind("=")) + 1
    head = text[:cut]
    if head.endswith("="):
        label = head[:-1]
    if head.endswith("//") or (not head.endswith("/") and _DESTINATION.search(label)):
        return [_fixed(text)]
    return [_fixed(head), *_last_part(text[cut:], any_suffix=any_suffix)]


def _argument(text: str, before: str) -> list[Token]:
    quoted = shlex.quote(text)
    return _word(text, before if before.startswith("-") else "") if quoted == text else [_fixed(quoted)]


def _is_name(program: str, before: str, text: str) -> bool:
    """Whether the word is a mode, a process or a script, which only looks like a number or a serial."""
    name = program.rpartition("/")[2]
    if name in _NUMBERS_ARE_NAMES:
        return text.isdigit()
    return bool(INTERPRETER.fullmatch(name)) and (
        before == program or bool(re.fullmatch("-[a-z]+|<", before))
    )


def _is_counter(program: str, text: str) -> bool:
    """A number that is only printed measures nothing, so it has no range to keep to."""
    return program in ("echo", "printf") and bool(re.fullmatch(r"[\w -]*", text)) and shape_of(text) != text


def _argv(argv: Sequence[str]) -> Iterator[Token]:
    program = argv[0]
    yield _fixed(shlex.quote(program))
    for before, text in pairwise(argv):
        yield _fixed(" ")
        if program in _TAKE_PROSE and before in _PROSE_OPTIONS:
            yield Token("prose", shlex.quote(text))
        elif _is_name(program, before, text):
            yield _fixed(shlex.quote(text))
        elif _is_counter(program, text):
            yield Token("serial", shlex.quote(text))
        else:
            yield from _argument(text, before)


def _script(script: str) -> Iterator[Token]:
    program = before = ""
    # After an escape, a comment, an expansion or a here-document, only bash knows what a quote means.
    quotes_are_plain = True
    for text in _LEXEME.findall(script):
        is_quoted = len(text) > 1 and text[0] in "'\""
        if not (is_quoted and text[0] == "'") and re.search(r"[\\`$]" if is_quoted else r"[\\`$#<]", text):
            quotes_are_plain = False
        if text in ("\n", ";", "&", "|", "(", ")"):
            program = before = ""
            yield _fixed(text)
        elif text.isspace():
            yield _fixed(text)
        elif not program:
            program = before = text
            yield _fixed(text)
        elif is_quoted and quotes_are_plain and program in _TAKE_PROSE and before in _PROSE_OPTIONS:
            before = ""
            yield Token("prose", text)
        else:
            inner, quote = (text[1:-1], text[0]) if is_quoted else (text, "")
            yield _fixed(quote)
            if _is_counter(program, inner):
                yield Token("serial", inner)
            elif " " in inner or _is_name(program, before, inner):
                yield _fixed(inner)
            else:
                yield from _word(inner, before if before.startswith("-") else "")
            yield _fixed(quote)
            before = text


def _is_prose(text: str, key: str) -> bool:
    """A body in JSON or XML is a request, and says what is done."""
    return key in _PROSE_KEYS and not (key in ("body", "message") and _STRUCTURED.match(text))


def _value(value: object, key: str) -> Iterator[Token]:
    if isinstance(value, dict):
        yield _fixed("{")
        for place, name in enumerate(sorted(value)):
            yield _fixed(f"{', ' if place else ''}{json.dumps(name)}: ")
            yield from _value(value[name], name)
        yield _fixed("}")
    elif isinstance(value, list | tuple):
        yield _fixed("[")
        for place, item in enumerate(value):
            yield _fixed(", " if place else "")
            yield from _value(item, key)
        yield _fixed("]")
    elif isinstance(value, str) and _is_prose(value, key):
        yield Token("prose", json.dumps(value))
    elif isinstance(value, str) and (" " not in value or key in _PATH_KEYS):
        yield _fixed('"')
        yield from _word(json.dumps(value)[1:-1], key, any_suffix=key in _PATH_KEYS)
        yield _fixed('"')
    else:
        text = json.dumps(value)
        yield (
            Token("number", text)
            if _QUANTITY.fullmatch(text) and not _DESTINATION.search(key)
            else _fixed(text)
        )
