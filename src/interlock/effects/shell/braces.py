"""Brace expansion: `{a,b}` and `{1..3}`."""

import re
from itertools import groupby

from interlock.effects.shell import limits
from interlock.effects.shell.syntax import Chars, Parameter, Part, Word
from interlock.model.effect import UNKNOWN_TEXT

_RANGE = re.compile(
    r"(?:(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})|([a-zA-Z])\.\.([a-zA-Z]))(?:\.\.-?([0-9]{1,18}))?"
)
_Atom = str | Part
"""Unquoted text, with each brace and comma on its own, or any other part of a word."""


def expand_braces(word: Word, work: limits.Work) -> list[Word]:
    if not any(isinstance(part, Chars) and not part.quoted and "{" in part.text for part in word):
        return [word]
    atoms: list[_Atom] = []
    for part in word:
        if isinstance(part, Chars) and not part.quoted:
            atoms += re.findall(r"[{},]|[^{},]+", part.text)
        else:
            atoms.append(part)
    words: list[Word] = []
    stack = [atoms]
    while stack:
        atoms = stack.pop()
        work.spend(1 + len(atoms) // 4)
        if not (group := _first_group(atoms)):
            words.append(_word(atoms))
            continue
        start, end, choices = group
        if len(words) + len(stack) + len(choices) > limits.BRACE_WORDS:
            choices = [[UNKNOWN_TEXT]]
        stack += [atoms[:start] + choice + atoms[end + 1 :] for choice in reversed(choices)]
    return words


def _first_group(atoms: list[_Atom]) -> tuple[int, int, list[list[_Atom]]] | None:
    opened: list[list[int]] = []
    first: list[int] = []
    for index, atom in enumerate(atoms):
        if atom == "{":
            opened.append([index])
        elif atom == "," and opened:
            opened[-1].append(index)
        elif atom == "}" and opened:
            marks = [*opened.pop(), index]
            inner = atoms[index - 1]
            is_range = index == marks[0] + 2 and isinstance(inner, str) and _RANGE.fullmatch(inner)
            if (len(marks) > 2 or is_range) and (not first or marks[0] < first[0]):
                first = marks
    if not first:
        return None
    if len(first) == 2 and (match := _RANGE.fullmatch(str(atoms[first[0] + 1]))):
        return first[0], first[1], [[text] for text in _range(match)]
    return first[0], first[-1], [atoms[first[n] + 1 : first[n + 1]] for n in range(len(first) - 1)]


def _range(match: re.Match[str]) -> list[str]:
    start, stop = (int(match[1]), int(match[2])) if match[1] else (ord(match[3]), ord(match[4]))
    step = int(match[5] or 1) or 1
    numbers = range(start, stop + 1, step) if start <= stop else range(start, stop - 1, -step)
    if len(numbers) > limits.BRACE_WORDS:
        return [UNKNOWN_TEXT]
    if not match[1]:
        return [chr(number) for number in numbers]
    padded = any(re.match(r"-?0[0-9]", end) for end in match.group(1, 2))
    width = max(len(match[1]), len(match[2])) if padded else 1
    return [f"{number:0{width}}" for number in numbers]


def _word(atoms: list[_Atom]) -> Word:
    parts: list[Part] = []
    for is_text, run in groupby(atoms, lambda atom: isinstance(atom, str)):
        if not is_text:
            parts += [atom for atom in run if not isinstance(atom, str)]
            continue
        text = "".join(map(str, run))
        last = parts[-1] if parts else None
        # Braces expand first, so `$a{b,c}` reads the variables `ab` and `ac`.
        if isinstance(last, Parameter) and last.open_ended and (tail := re.match(r"\w+", text, re.ASCII)):
            parts[-1] = Parameter(last.name + tail[0], quoted=False)
            text = text[tail.end() :]
        if text:
            parts.append(Chars(text, quoted=False))
    return tuple(parts)
