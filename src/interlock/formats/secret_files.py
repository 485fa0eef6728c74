"""Finds secrets in the way that files and tools print them. No shell reads this text, so a value is whole."""

import re
from collections.abc import Callable, Iterator

from interlock.formats.secret_names import NAME_HINTS, is_secret_name
from interlock.formats.secrets import VERSION, is_code, is_secret_entry

_Span = tuple[int, int]
Finder = Callable[[str], Iterator[_Span]]

_HINT = rf"(?i:{'|'.join(NAME_HINTS)})[\w.-]*"
_NAME = r"(?P<name>[\w.-]{1,200})"
_START = r"(?:^\ufeff?[+-]?|(?<=\0))"
_END = r"(?:[ \t]+#[^\0]*|\s*+)(?=\0|$)"
_QUOTED = r"(?:\"((?:[^\"\\\n]|\\.){1,4096}+)\"|'([^'\n]{1,4096}+)')"
_WORD = r"[^\s\0\"'=>~][^\s\0]{0,1024}+"
_PHRASE = r"(?P<phrase>[^\s\0\"'$#|>][^\s\0]{0,99}+(?: [^\s\0\"'$#=(|&;<>\\-][^\s\0=]{0,99}+){1,24})"
_SETTING = (
    rf"(?:{_START}|(?<=[\s:])){_NAME}(?P<sign> {{0,40}}= {{0,40}})(?:b?{_QUOTED}|(?P<bare>{_WORD})){_END}"
)
_YAML = rf"{_START} *+(?:- )?{_NAME}: (?P<bare>(?![&*!|{{\[]){_WORD})(?<![,;]){_END}"
_PASSPHRASE = rf"{_START} *+(?=\w{{0,99}}(?i:password|passphrase)[=:]){_NAME}(?:=|: ){_PHRASE}{_END}"
_MEMBER = rf"[\"']{_NAME}[\"'] ?: ?{_QUOTED}"
_LISTED = r"\"(?P<name>[A-Z_][A-Z\d_]{0,200})=((?:[^\"\\ ]|\\.){1,4096}+)\""
_DEFINE = rf"\bdefine\( ?[\"']{_NAME}[\"'], ?{_QUOTED}"
_ELEMENT = rf"<{_NAME}>([^<\n]{{1,4096}}+)</"
_PAIR = (
    rf"(?i)\b(?:name|key)\"?[:=] ?\"?{_NAME}\"?,?[\s+-]{{1,80}}\"?value\"?[:=] ?(?:{_QUOTED}|([^\s\"'|>]\S*))"
)
_BLOCK = rf"(?m)^(?P<indent> *+){_NAME}: [|>][+-]?\r?\n(?P=indent) +(?!-----)(\S+)(?=\r?$)"
_REFERENCE = (
    r"\$\{.*\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*|\$[a-z_]+|\{\{.*|\{\w*\}|\[.*\]|<.*>|\*+|%s|null|nil|undefined|"
    + VERSION
)
_PROSE = r"(?i)\b(?:the|is|for|to|of|not|must)\b"

# Each has an RE2 hint, and the value as its last group.
_SHAPES = (
    (r"password ", r"(?:\blogin \S+|^[ \t]*) password (\S+)(?=\s*$| machine | account )"),
    (r"requirepass|masterauth", r"^[ +-]*(?:requirepass|masterauth) \"?([^\s\"]+)"),
    (r"(?i:;\s?pwd=)", r"(?i);\s?pwd=(?![/$])([^\s;\"']+)"),
    (r"PASSWORD '|(?i:identified |with password ')", r"(?:\bPASSWORD|(?i:\bby|with password)) '([^']+)'"),
    (r"\$\w{1,8}\$", r"(?<![\w$])\$(?:[1567y]|2[abxy]|apr1|argon2id?)\$[\w./$=,+]{20,}"),
    (r'"auth": ?"', r'"auth": ?"([A-Za-z0-9+/]{12,}=*)"'),
    (r":\d{4,5}:", r"^(?:[a-z][\w.-]*|\*|[\d.]{7,15}):(?:[56]43\d):[\w*-]+:[\w*.-]+:(\S+)\s*$"),
)

_COLUMN = r"\"?[A-Za-z_][\w.-]{0,60}+(?: \w{1,30}+){0,3}+\"?"
_HEAD = (
    rf"(?m)^\ufeff?(?:{_COLUMN}(?P<comma>[,;\t]){_COLUMN}(?:(?P=comma){_COLUMN})*+"
    rf"|\|? *+{_COLUMN}(?: *+\| *+{_COLUMN})++ *+\|?)\r?\n"
)
TABLE_HINT = rf'(?m)^[\w\x80-\xff ."|,;\t-]*(?:[|,;\t][\w ."-]*{_HINT}"? *\r?$|{_HINT}"? *[|,;\t])'
PAIR_HINT = rf'{_HINT}(?:"?,?[\s+-]+"?(?i:value)|: [|>])'


def _is_secret(found: re.Match[str], value: str) -> bool:
    name, parts = found["name"], found.groupdict()
    is_result = name == "PASS" and "sign" not in parts  # of a test
    if is_result or not is_secret_entry(name, value) or re.fullmatch(_REFERENCE, value):
        return False
    if parts.get("phrase"):
        return not (is_code(value) or re.search(_PROSE, value))
    if parts.get("bare") and not (name.isupper() and parts.get("sign") == "="):
        return not (is_code(value) or (found.string[0].isspace() and re.fullmatch(r"[A-Za-z_]+;?", value)))
    return True


def _named(pattern: str) -> Finder:
    def find(text: str) -> Iterator[_Span]:
        for found in re.finditer(pattern, text):
            if _is_secret(found, found[last := found.lastindex or 0]):
                yield found.span(last)

    return find


def _shaped(pattern: str) -> Finder:
    return lambda text: (found.span(found.lastindex or 0) for found in re.finditer(pattern, text))


def line_finders() -> list[tuple[str, Finder]]:
    """Each after an RE2 pattern that a line holds if there is something to find in it."""
    named = (
        (f"{_HINT} *=", _SETTING),
        (f"{_HINT}: ", _YAML),
        ("(?i:password|passphrase)[=:]", _PASSPHRASE),
        (f"{_HINT}[\"'] ?:", _MEMBER),
        (f'"\\w*{_HINT}=', _LISTED),
        (r"define\(", _DEFINE),
        (f"{_HINT}>", _ELEMENT),
    )
    return [
        *((hint, _named(each)) for hint, each in named),
        *((hint, _shaped(each)) for hint, each in _SHAPES),
    ]


def pairs(text: str) -> Iterator[_Span]:
    """Values that stand apart from their names, at most a line below."""
    yield from _named(_PAIR)(text)
    yield from _named(_BLOCK)(text)


def _cells(text: str, start: int, end: int, mark: str) -> list[_Span]:
    cells = []
    cell = re.compile(rf' *+(?:"((?:[^"]|"")*+)"|([^{mark}]*))[^{mark}]*')
    while start <= end and (found := cell.match(text, start, end)):
        begin = found.start(last := found.lastindex or 0)
        cells.append((begin, begin + len(found[last].rstrip())))
        start = found.end() + 1
    return cells


def _tables(text: str) -> Iterator[tuple[str, list[_Span], int]]:
    """Those with a column of secrets: what a further row needs above it, those cells, and the end."""
    start, heads = 0, re.compile(_HEAD)
    while head := heads.search(text, start):
        start, mark = head.end(), head["comma"] or "|"
        names = [text[begin:end] for begin, end in _cells(text, head.start(), start - 1, mark)]
        if not (columns := [place for place, name in enumerate(names) if is_secret_name(name)]):
            continue
        spans: list[_Span] = []
        is_quoted = False  # within a cell of several lines
        for row in re.compile(r"([^\n]*)(\n|\Z)").finditer(text, start):
            begin, end = row.span(1)
            toggles = mark != "|" and row[1].count('"') % 2 == 1
            if is_quoted and toggles:
                cells = _cells(text, text.find(f'"{mark}', begin, end) + 1 or end, end, mark)[1:]
                spans += (cells[at - len(names)] for at in columns if len(names) - at <= len(cells))
            elif not is_quoted and not re.fullmatch(r"[ |:+=]*-[ |:+=-]*\r?", row[1]):
                cells = _cells(text, begin, end, mark)
                if row[2] and not toggles and len(cells) != len(names):
                    break
                spans += (cells[place] for place in columns if place < len(cells))
            is_quoted ^= toggles
            start = row.end()
        yield head[0] + '"\n' * is_quoted, spans, start


def columns(text: str) -> Iterator[_Span]:
    """In CSV, and in tables as database clients draw them."""
    for _, spans, _ in _tables(text):
        for begin, end in spans:
            value = text[begin:end]
            if is_secret_entry("secret", value) and not re.fullmatch(f"{_REFERENCE}|NULL", value):
                yield begin, end


def open_heading(text: str) -> str:
    """The heading of a table with secrets that runs to the end of the text, if there is one."""
    return next((head for head, _, end in _tables(text) if end == len(text)), "")
