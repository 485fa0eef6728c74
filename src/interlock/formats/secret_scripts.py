"""Finds the secrets in a script without taking its commands, operators or quotes for a part of one."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence

from interlock.formats import secrets
from interlock.formats.secret_marks import Hidden, merged
from interlock.formats.secret_shell import GAP, Word, commands_of, operands_among, scripts_among

_MOST_SHELLS = 8
_BEFORE_PROGRAM = (
    r"(?s)\w+\+?=.*|[!{]|if|then|elif|else|do|while|until|time|sudo|env|exec|eval|command|nohup|xargs"
)


def hidden_in_script(text: str, depth: int = 0) -> Iterator[Hidden]:
    if not secrets.may_hold_secret(text):
        return
    # A key is often written line by line, and a password's `&` left without quotes.
    lines = [span for span in secrets.private_keys(text) if span[1] - span[0] >= secrets.KEY_LINE]
    passwords = list(secrets.url_passwords(text))
    for begin, end, words in commands_of(text):
        values = [word.value for word in words]
        nested = scripts_among(values) if depth < _MOST_SHELLS else set()
        own = list(text[begin:end])
        for place, word in enumerate(words):
            for character, (start, stop) in zip(word.characters, word.spans, strict=True):
                if place in nested or (character == GAP and text[start] != GAP):
                    own[start - begin : stop - begin] = "$(".ljust(stop - start, "(")[: stop - start]
            if place in nested:
                for first, last, doubted in hidden_in_script(values[place], depth + 1):
                    yield from _pieces(text, word, first, last, doubted)
        spans = [(begin + start, begin + stop) for start, stop in secrets.shaped("".join(own))]
        inner = [_extent(words[place]) for place in nested if place < len(words)]
        for start, stop in _touching(passwords, begin, end):
            if start >= begin and not any(first <= start < last for first, last in inner):
                spans.append((start, stop))
        spans += _touching(lines, begin, end)
        if spans:
            yield from _within(text, words, values, _merged(spans))


def _touching(spans: Sequence[tuple[int, int]], begin: int, end: int) -> Sequence[tuple[int, int]]:
    first = bisect_right(spans, begin, key=lambda span: span[1])
    return spans[first : bisect_right(spans, end - 1, key=lambda span: span[0])]


def _within(
    text: str, words: list[Word], values: list[str], spans: list[tuple[int, int]]
) -> Iterator[Hidden]:
    """The characters of one command's words that lie in `spans`."""
    program = next((at for at, value in enumerate(values) if not re.fullmatch(_BEFORE_PROGRAM, value)), -1)
    operands = operands_among(values)
    for place, word in enumerate(words):
        for begin, end in _touching(spans, *_extent(word)):
            first = bisect_right(word.spans, begin, key=lambda span: span[1])
            last = bisect_right(word.spans, end - 1, key=lambda span: span[0])
            is_operand = not first and place in operands and not secrets.is_token(values[place])
            runs_on = begin < word.spans[0][0] - 1
            yield from _pieces(
                text, word, first, last, not word.is_data and (place == program or is_operand or runs_on)
            )


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    return [(begin, end) for begin, end, _ in merged((*span, False) for span in spans)]


def _extent(word: Word) -> tuple[int, int]:
    return (word.spans[0][0], word.spans[-1][1]) if word.spans else (0, 0)


def _pieces(text: str, word: Word, first: int, last: int, doubted: bool) -> Iterator[Hidden]:
    """Each character apart, so that the quotes and substitutions between them stay."""
    for character, (begin, end) in zip(word.characters[first:last], word.spans[first:last], strict=True):
        if character != GAP or text[begin] == GAP:
            yield begin, end, doubted
