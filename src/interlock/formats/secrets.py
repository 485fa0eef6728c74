"""Replaces secrets of known shapes in text.

Time is linear: each pattern starts at a literal or at the start of a run of its own characters, and a scan
never returns to text that it has consumed. Patterns are compiled on first use, since most text needs none.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate

from interlock.formats.hints import Hints
from interlock.formats.secret_marks import REDACTED as REDACTED
from interlock.formats.secret_marks import Hidden, redact
from interlock.formats.secret_names import NAME_HINTS, is_secret_name

KEY_LINE = 40
"""The fewest characters in a full line of a private key."""

_Span = tuple[int, int]
_compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)

# Each vendor's literal prefixes, and the pattern of what follows them.
_VENDORS: tuple[tuple[tuple[str, ...], str], ...] = (
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\w{20,}"),
    (("glpat-", "glrt-", "gldt-", "glptt-", "dckr_pat_", "GOCSPX-", "ya29."), r"[\w.-]{20,}"),
    (("xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-"), r"\d[\w-]{9,}"),
    (("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),
    (("AIza",), r"[\w-]{35,}"),
    (("sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-"), r"[\w-]{20,}"),
    (
        ("sk-", "ilk_", "xai-", "gsk_", "hf_", "npm_", "r8_", "pplx-", "dop_v1_", "shpat_"),
        r"[A-Za-z0-9]{30,}",
    ),
    (("sk_live_", "sk_test_", "rk_live_", "rk_test_", "whsec_"), r"[A-Za-z0-9]{16,}"),
    # A private key's first line in base64, as Kubernetes keeps it: plain, RSA, EC and OpenSSH.
    (
        ("LS0tLS1CRUdJTiB",),
        r"(?:QUklWQVRF|SU0EgUFJJ|FQyBQUklW|PUEVOU1NI)[A-Za-z0-9+/]{20,}=*",
    ),
    (("pypi-AgE", "hvs.", "iln_", "AGE-SECRET-KEY-1"), r"[\w-]{24,}"),
    (("SG.",), r"[\w-]{22}\.[\w-]{43}"),
    (("eyJ",), r"[\w-]{8,}\.[\w-]{2,}\.[\w.-]*"),
)
# Programs that take a secret in an option whose name does not say so.
_PROGRAMS = {
    "curl": r"\s(?:-[a-zA-Z]*[uU]\s?|--(?:proxy-)?user[ =])[\"']?[^\s:]*:",
    "mysql": r"\s-p",
    "mariadb": r"\s-p",
    "sshpass": r"(?<=sshpass)\s+-p\s?",
    "login": r"\s-p\s",
    "redis-cli": r"\s(?:-a|--pass)\s",
    "openssl": r"\spass:",
}
_REST_OF_COMMAND = r"(?:[^\n\\;&|\"']+|\\[\s\S]|\"[^\"]*\"?|'[^']*'?)*"
_HEADER = (
    r"(?i)(?:authorization\\?[\"']?\]?[ \t]*[:=][ \t]*(?:\\?[\"'])?(?:(?:basic|bearer|token|apikey|bot) +)?"
    r"(?!(?:basic|bearer|token|apikey|bot)\b)(?=[\w.~+/=-]{4})"
    r"|\bbearer (?=[\w.~+/=-]{20}))([\w.~+/=:-]+)"
)
_COOKIE = r"(?i)\bcookie: *([\w.-]+=[^\s\"';$`]+(?:; ?[\w.-]+=[^\s\"';$`]*)*)"
_URL = (
    r"://[^\s/:\"']*:(?![$<{\[])([^\s/\"']+)@|://([0-9a-f]{32,})@"
    # A password in base64 often has a slash. Digits there are a port, and one letter is a drive.
    r"|://(?:[\w.-]{2,64})?:(?!\d*/@|\d+/)([\w+/=%.~-]{8,200})@"
)
_WEBHOOK = r"(?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks)/([\w/-]{20,})"
_SIGNED_URL = r"(?i)[?&](?:sig|x-amz-signature|x-goog-signature|key)=([\w%+/=-]{20,})"
# It takes in the closing line, which would otherwise pass for the start of another key.
_PEM = r"(?s)PRIVATE KEY(?: BLOCK)?-----(.*?)(?:-----(?:END [A-Z0-9 ]{0,40}PRIVATE KEY)?|\Z)"
_PEM_BODY = (
    r"(?<!\\)[A-Za-z0-9+/=]{40,}(?:(?:\s|\\[rn])+[A-Za-z0-9+/=]{40,})*"
    r"|(?<![A-Za-z0-9+/=])[A-Za-z0-9+/=]{4,39}(?=(?:[\s\"'+,]|\\[rn])*\Z|\r?\n[^\n]{1,200}\Z)"
)
_AFTER_WORD = r"\S[ \t]+[\"']?\Z"
# What `tail` shows of a key.
_PEM_END = (
    r"(?m)^((?:[A-Za-z0-9+/]{40,80}\r?\n){1,200}+(?:[A-Za-z0-9+/=]{1,80}\r?\n)?)"
    r"-----END [A-Z0-9 ]*PRIVATE KEY"
)
VERSION = r"[~^]?\d{1,3}\.\d{1,3}\.\d{1,3}"
_ASSIGNMENT = r"(?<![\w.-])([\w.-]+)(?:\\?[\"']\]?)?([ \t]*(?::=|=>|=(?![=~])|:(?![:/]))[ \t]*)"
_OPTION = r"(?:(?<![\w-])--(?=\w)|\bset[ \t]+(?://\S{1,200}:)?)([\w.-]+)[ \t]+(?!-)"
# Values end before a substitution, so that scrubbing does not hide a command from whoever reads the text.
_VALUE = (
    r"\\\"((?:[^\\\n`$]|\$(?!\())*)"
    r"|\"((?:[^\"\\\n`$]|\\.|\$(?!\())*)"
    r"|'([^'\n]*)"
    r"|((?:[^\s\0\"'`;&|<>\\$]|\\[^\n\"]|\$(?!\())*)"
)
_NO_VALUE = (
    r"\\?[\"'](?:[\s,;)]|\$\{?[A-Za-z_]\w*\}?\\?[\"']|\$?\{\{|\{\w*\}\\?[\"']|\[redacted\]|<[\w -]{1,40}>)"
    r"|\"\$[{(]|[$<\[{(]|(?:\\?[\"'])?(?i:true|false|null|none|nil|undefined|yes|no|on|off|[01]|%s|\*+)"
    r"(?![^\s\"'\\,;)}])"
)
_CODE = (
    r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(?:\.[A-Za-z_]+)+(?![^\s,;)])|[A-Za-z_]+(?:\)|,(?!\S))"
    r"|(?:str|string|String|bytes|int|bool|Token)\b(?![^\s,;)])|[bfr][\"']"
)
_PROSE = r"[A-Za-z_]+[ \t]+[^\s#]"


def _groups(pattern: str, text: str) -> Iterator[_Span]:
    for found in _compiled(pattern).finditer(text):
        yield found.span(found.lastindex or 0)


def _value(text: str, start: int) -> _Span | None:
    """The literal at `start`, without its quotes. A reference, a placeholder or a switch is none."""
    if _compiled(_NO_VALUE).match(text, start):
        return None
    found = _compiled(_VALUE).match(text, start)
    assert found and found.lastindex, "the last alternative matches anywhere"
    begin, end = found.span(found.lastindex)
    if begin == start:
        end = begin + len(text[begin:end].rstrip(",)}"))
    return (begin, end) if end > begin else None


def _values_after(pattern: str, text: str, wanted: Callable[[re.Match[str]], bool] = bool) -> Iterator[_Span]:
    start = 0
    while found := _compiled(pattern).search(text, start):
        start = found.end()
        if wanted(found) and (span := _value(text, start)):
            yield span
            start = span[1]


def _is_no_setting(found: re.Match[str]) -> bool:
    """A place in a file, a test's result or a package's version."""
    text, before = found.string, found.string[max(0, found.start() - 2) : found.start()]
    if found[0] == f"{found[1]}:" and (
        before.endswith("/") or ("." in found[1] and _compiled(r"\d{1,5}\b").match(text, found.end()))
    ):
        return True
    if found[1] == "PASS" and (before in ("", "# ") or before.endswith("\n")):
        return True
    return _compiled(rf"\"?{VERSION}(?![^\s\",])").match(text, found.end()) is not None


def _assigns_secret(found: re.Match[str]) -> bool:
    name, sign = found.groups()
    if not is_secret_name(name):
        return False
    if sign == "=" and (name.isupper() or name.startswith("-")):
        return True
    text, start = found.string, found.end()
    if sign.startswith(":") and _is_no_setting(found):
        return False
    if sign.startswith("=") and sign != "=":  # `TOKEN= make` clears the variable
        return text.startswith(("'", '"'), start)
    owner, _, attribute = name.rpartition(".")
    if _compiled(_CODE).match(text, start) or (
        owner in ("self", "this") and text.startswith(attribute, start)
    ):
        return False
    return sign == "=" or not _compiled(_PROSE).match(text, start)


def _assignments(text: str) -> Iterator[_Span]:
    return _values_after(_ASSIGNMENT, text, _assigns_secret)


def _options(text: str) -> Iterator[_Span]:
    return _values_after(_OPTION, text, lambda found: is_secret_name(found[1]))


def _program_options(text: str) -> Iterator[_Span]:
    for program, option in _PROGRAMS.items():
        if program in text:
            for command in _compiled(rf"\b{program}{_REST_OF_COMMAND}").finditer(text):
                for begin, end in _values_after(option, command[0]):
                    yield command.start() + begin, command.start() + end


def private_keys(text: str) -> Iterator[_Span]:
    for begin, end in _groups(_PEM, text):
        yield from (found.span() for found in _compiled(_PEM_BODY).finditer(text, begin, end))


def url_passwords(text: str) -> Iterator[_Span]:
    return _groups(_URL, text)


def ends_of_keys(text: str) -> Iterator[_Span]:
    for found in _compiled(_PEM_END).finditer(text):
        yield found.start(), found.start() + len(found[1].rstrip())


def is_code(value: str) -> bool:
    return _compiled(_CODE).match(value) is not None


def _shape(pattern: str) -> Callable[[str], Iterator[_Span]]:
    return lambda text: _groups(pattern, text)


def _vendor(prefixes: tuple[str, ...], rest: str) -> Callable[[str], Iterator[_Span]]:
    # It can also follow an escape in a string or a URL, or the minus of a diff.
    start = r"(?<![\w-])|(?<=\\[nt])|(?<=%3[AD])|(?<=%2[02])|(?<=-)(?<![\w-]-)"
    return _shape(rf"(?a)(?:{start})(?:{'|'.join(map(re.escape, prefixes))}){rest}")


# Each finder runs only on text that holds one of its hints, in lower case.
_FINDERS: tuple[tuple[tuple[str, ...], Callable[[str], Iterator[_Span]]], ...] = (
    *((tuple(map(str.lower, prefixes)), _vendor(prefixes, rest)) for prefixes, rest in _VENDORS),
    (("authorization", "bearer "), _shape(_HEADER)),
    (("cookie:",), _shape(_COOKIE)),
    (("@",), url_passwords),
    (("hooks.slack.", "/webhooks/"), _shape(_WEBHOOK)),
    (("sig=", "signature=", "key="), _shape(_SIGNED_URL)),
    (("private key",), private_keys),
    (NAME_HINTS, _assignments),
    (NAME_HINTS, _options),
    (tuple(_PROGRAMS), _program_options),
)


def line_finders() -> list[tuple[str, Callable[[str], Iterator[_Span]]]]:
    """For output: each finder that needs one line only, after an RE2 pattern that such a line holds."""
    name = rf"(?i:{'|'.join(NAME_HINTS)})[\w.-]*"
    # Logs are full of these finders' hints, so they get closer ones.
    closer = {
        _assignments: rf"{name}(?:\\?[\"']\]?)?[ \t]*[:=]",
        _options: rf"(?:--|set[ \t]+)\S*{name}[ \t]",
        _program_options: rf"(?:{'|'.join(_PROGRAMS)})[^\n]*[ \t](?:-|pass:)",
    }
    plain = (
        (r"://[^\s/]*(?:@|:[^\s@]*@)" if hints == ("@",) else f"(?i:{'|'.join(map(re.escape, hints))})", find)
        for hints, find in _FINDERS
        if find not in (*closer, private_keys)
    )
    return [*plain, *((hint, find) for find, hint in closer.items())]


_HINTS = Hints(lambda: (re.escape(hint) for hints, _ in _FINDERS for hint in hints))
_known: dict[str, frozenset[str]] = {}


def learn(source: str, values: Sequence[bytes], *, as_given: bool = False) -> None:
    """From now on, scrub these values too, in place of those that `source` gave before."""
    if not values:
        _known.pop(source, None)
        return
    from interlock.formats.secret_forms import forms_of

    forms = values if as_given else (form for value in values for form in forms_of(value))
    _known[source] = frozenset(map(os.fsdecode, forms))


def _known_spans(text: str) -> Iterator[_Span]:
    for forms in tuple(_known.values()):
        for form in forms:
            end = 0
            while (begin := text.find(form, end)) >= 0:
                yield begin, (end := begin + len(form))


def conceal(text: str, *, warns: bool = False) -> str:
    """Scrub the learnt values alone."""
    return redact(text, _learnt(text), warns=warns) if _known else text


def may_hold_secret(text: str) -> bool:
    """A quick test. If it says no, nothing would be scrubbed from any part of `text`."""
    return _HINTS.may_be_in(text.lower()) or (bool(_known) and any(_known_spans(text)))


def shaped(text: str) -> list[_Span]:
    """What is a secret by its shape or by the name before it."""
    if not _HINTS.may_be_in(lowered := text.lower()):
        return []
    finders = {find for hints, find in _FINDERS for hint in hints if hint in lowered}
    return [span for find in finders for span in find(text)]


def is_token(word: str) -> bool:
    """Whether it is a secret with no name before it."""
    return (0, len(word)) in shaped(word)


def _hidden(text: str) -> list[Hidden]:
    spans = shaped(text)
    hidden = [(*span, False) for span in spans] + _learnt(text)
    if spans and "PRIVATE KEY" in text:
        # Any last word passes for a key's short last line, and after other words it may be an operand.
        for begin, end in private_keys(text):
            if end - begin < KEY_LINE and _compiled(_AFTER_WORD).search(text, max(0, begin - 200), begin):
                hidden.append((begin, end, True))
    return hidden


def _learnt(text: str) -> list[Hidden]:
    return [(*span, False) for span in _known_spans(text)] if _known else []


def scrub(text: str) -> str:
    """Return `text` with each secret of a known shape replaced by `[redacted]`."""
    return redact(text, hidden) if (hidden := _hidden(text)) else text


def scrub_script(text: str) -> str:
    """Scrub what a shell will read, and leave its commands in sight."""
    return redact(text, hidden) if (hidden := _hidden_in_script(text)) else text


def _hidden_in_script(text: str) -> list[Hidden]:
    if not shaped(text):
        return _learnt(text)
    from interlock.formats.secret_scripts import hidden_in_script

    return [*hidden_in_script(text), *_learnt(text)]


def scrub_words(argv: Sequence[str]) -> list[str]:
    """Scrub an argument list, where an option and its secret may be two words."""
    if not may_hold_secret(" ".join(argv)):
        return list(argv)
    from interlock.formats.secret_shell import operands_among, scripts_among

    scripts, operands = scripts_among(argv), None
    spans = [(_hidden_in_script if place in scripts else _hidden)(word) for place, word in enumerate(argv)]
    # No shell reads these words, so their spaces, quotes and operators are ordinary characters of a value.
    plain = [
        "~" if place in scripts else _compiled(r"[\s\"'`;&|<>\\$(){]").sub("~", word) or "~"
        for place, word in enumerate(argv)
    ]
    starts = [0, *accumulate(len(word) + 1 for word in plain)]
    line = " ".join(plain)
    for begin, _ in (*_options(line), *_program_options(line)):
        place = bisect_right(starts, begin) - 1
        if argv[place] and place not in scripts:
            offset, operands = begin - starts[place], operands or operands_among(argv)
            spans[place].append((offset, len(argv[place]), not offset and place in operands))
    for place, word in enumerate(argv):
        is_script = place in scripts or (place > 0 and _compiled(r"-[a-z]*c").fullmatch(argv[place - 1]))
        name, _, value = word.partition("=")
        if not is_script and is_secret_entry(name, value):
            spans[place].append((len(name) + 1, len(word), False))
    return [redact(word, found) if found else word for word, found in zip(argv, spans, strict=True)]


def is_secret_entry(name: str, value: str) -> bool:
    """Whether the name alone marks `value` as a secret, as in a mapping's `"password": "x"`."""
    return (
        _compiled(r"[\w.-]+").fullmatch(name) is not None
        and (is_secret_name(name) or name.lower() in ("authorization", "proxy-authorization", "cookie"))
        and value.lower() not in ("", "0", "1", "true", "false", "yes", "no", "on", "off", "none")
    )


def is_secret_variable(name: str, value: str) -> bool:
    """Whether an environment variable bears a secret, by its name or by the shape of its value."""
    if name in ("PATH", "HOME", "PWD", "OLDPWD", "LS_COLORS"):
        return False
    names_a_file = name.upper().endswith(("CREDENTIALS", "SSH_KEY")) and value.startswith(("/", "~/", "./"))
    return (is_secret_entry(name, value) and not names_a_file) or bool(_hidden(value))
