"""Replaces personal data in text: e-mail addresses, and phone, card, account and social security numbers."""

import re
from collections.abc import Iterator, Sequence

from interlock.formats.hints import Hints
from interlock.formats.secrets import REDACTED

_HINT = r"@|\+\d|[2-6]\d{14}|\d{3}\)?[ .-]\d{2,6}[ .-]\d{4}|[A-Z][A-Z]\d\d ?(?:[A-Z]|\d){4}"
_HINTS = Hints(lambda: [_HINT.replace(r"\d", r"[0-9\x{80}-\x{10ffff}]")])  # other scripts have digits too
# After one of these programs, `name@host` is a login.
_LOGIN = r"(?<![\w.-])(?:ssh|scp|sftp|rsync|mosh|autossh|ssh-copy-id|sshfs)(?![\w.-])"
_ADDRESS = (
    r"(?<![\w.%+/@-])(?!git@)[\w.%+-]{1,64}"
    r"(?=@(?!\d+x\.|v?\d+\.[\dx])(?:[\w-]{1,63}\.){1,8}([A-Za-z]{2,24})(?![\w/@-]|[.:][\w/~]))"
)
_WHOLE_ADDRESS = (
    r"(?<![\w.%+@-])(?!git@)(?!(?<=\\)[nrt])[\w.%+-]{1,64}@(?!\d+x\.|v?\d+\.[\dx])"
    r"(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}(?![A-Za-z0-9@])"
    r"|(?<=\\[nrt])[\w.%+-]{1,64}@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}(?![A-Za-z0-9@])"
)
_IN_URL = r"(?<=[=/])[\w.+-](?:[\w.+-]|%2B){0,63}%40(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}(?![\w.:@])"
_ALGORITHMS = ("@openssh.com", "@libssh.org")
_NOT_DOMAINS = frozenset(
    "service socket timer target png jpg jpeg svg webp gif js mjs ts css json yaml yml toml txt log "
    "html patch tgz gz lock conf rb".split()
)
_NUMBER = (
    r"(?:(?<![\w/.+-])|(?<=[+-])(?<![^\n][+-])|(?<=\\[nrt]))(?:"
    r"(?P<iban>[A-Z]{2}\d\d(?: ?[A-Z\d]{4}){2,7}(?: ?[A-Z\d]{1,3})?)"
    r"|(?P<card>(?:4\d|5[1-5]|2[2-7]|35|6[025])\d\d(?:[ -]?\d{4}){3}|3[47]\d\d[ -]?\d{6}[ -]?\d{5})"
    r"|(?<!-[cns] )(?P<phone>\+[1-9](?:[ -]?\(?\d\)?){9,14})"
    r"|(?:\([2-9]\d\d\) ?|[2-9]\d\d-)[2-9]\d\d-\d{4}|[2-9]\d\d\.[2-9]\d\d\.\d{4}"
    r"|(?P<ssn>(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4})"
    r")(?![\w/-]|\.\w)"
)
ADDRESS_HINT = r"(?:@|%40)[^\s@.]+\.[^\s@]*[A-Za-z]{2}"
NUMBER_HINT = (
    r"\+[1-9][ ()-]*(?:\d[ ()-]*){9}"
    r"|\\[nrt]\d{4}|\b[2-6]\d{14,15}\b|\d{3}\)?[ .-]?\d{3}[.-]\d{4}\b|\d{3}-\d\d-\d{4}\b"
    r"|\b[2-6]\d{3}[ -]?\d{4,6}[ -]?\d{4,5}[ -]\d{4}|\b[2-6]\d{3,7}[ -]\d{4,6}[ -]?\d{4}"
    r"|\b3\d{9}[ -]\d{5}|\b[A-Z][A-Z]\d\d ?[A-Z\d]{4}"
)
"""RE2 patterns, one of which a line of output holds if `addresses` or `numbers` finds something in it."""


def addresses(line: str) -> Iterator[tuple[int, int]]:
    """Whole ones, in paths too: in output, a domain can name a person and no rule goes by it."""
    for found in re.finditer(_IN_URL, line) if "%40" in line else ():
        yield found.span()
    for found in re.finditer(_WHOLE_ADDRESS, line):
        address, begin = found[0], found.start()
        stem, _, ending = address.rpartition(".")
        if ending in _NOT_DOMAINS or ending in ("csv", "pdf"):
            address = stem
        is_login = "://" in line and re.search(r"://[^\s/]*\Z", line[max(0, begin - 200) : begin])
        if "." in address.partition("@")[2] and not is_login and not address.endswith(_ALGORITHMS):
            yield begin, begin + len(address)


def numbers(line: str) -> Iterator[tuple[int, int, str]]:
    """Each with its kind."""
    for found in re.finditer(_NUMBER, line):
        if _is_real(found):
            yield *found.span(), found.lastgroup or "phone"


def may_hold_personal(text: str) -> bool:
    """A quick test, which also holds for the JSON form of the text."""
    return _HINTS.may_be_in(text)


def scrub_personal(text: str, *, logins: bool = False) -> str:
    """An address keeps its domain, which is what rules and reviewers mostly go by."""
    if not may_hold_personal(text):
        return text
    if "@" in text and not logins:
        text = "".join(map(_scrub_addresses, re.split(r"([\n;|&])", text)))
    return re.sub(_NUMBER, lambda found: REDACTED if _is_real(found) else found[0], text)


def scrub_personal_words(argv: Sequence[str]) -> list[str]:
    logins = any(re.fullmatch(_LOGIN, word.rpartition("/")[2]) for word in argv)
    return [
        word if before in ("-c", "-n", "-s") and word[1:].isdecimal() else scrub_personal(word, logins=logins)
        for before, word in zip(("", *argv), argv, strict=False)
    ]


def _scrub_addresses(command: str) -> str:
    login = re.search(_LOGIN, command)
    end = login.start() if login else len(command)
    scrubbed = re.sub(_ADDRESS, lambda at: at[0] if at[1] in _NOT_DOMAINS else REDACTED, command[:end])
    return scrubbed + command[end:]


def _is_real(found: re.Match[str]) -> bool:
    text = re.sub(r"\W", "", found[0])
    if found["iban"]:
        return int("".join(str(int(char, 36)) for char in text[4:] + text[:4])) % 97 == 1
    if found["card"]:
        digits = [int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(text))]
        return sum(digit // 10 + digit % 10 for digit in digits) % 10 == 0
    return not (found["phone"] and text.endswith("00000"))  # a round number is a size
