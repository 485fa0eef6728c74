"""Parses a command's words as its program does."""

from collections.abc import Sequence
from typing import NamedTuple

from interlock.effects.programs.table import Option, Program


class Span(NamedTuple):
    """The word at `position`, from `offset` on."""

    position: int
    offset: int = 0


class Parsed(NamedTuple):
    options: list[tuple[str, Span | None]]
    """In order, each by its first spelling and with its value. A bare `--` counts as an option."""
    operands: list[int]
    unlisted: list[str]
    """Options that the entry lacks. Each was taken for a flag, though the next word may be its value."""
    doubtful: dict[int, str]
    """The positions of those next words, each with its option."""
    end: int = 0
    """The position from which no word is an option."""


def parse_options(program: Program, words: Sequence[str]) -> Parsed:
    parsed = Parsed([], [], [], {})
    end = program.options_end if program.subcommands is None else 0
    position = 0
    while position < len(words):
        word = words[position]
        if word == "--":
            parsed.options.append((word, None))
            position += 1
            break
        if word in program.spellings or (word.startswith("-") and word != "-"):
            unlisted = len(parsed.unlisted)
            position = _option(program, words, position, parsed)
            if parsed.unlisted[unlisted:] and parsed.unlisted[-1] == parsed.options[-1][0]:
                parsed.doubtful[position] = parsed.unlisted[-1]
            if parsed.options[-1][0] in program.last:
                break
        elif len(parsed.operands) == end:
            break
        else:
            parsed.operands.append(position)
            position += 1
    parsed.operands.extend(range(position, len(words)))
    if any(name.startswith("--no-dr") and "--no-dry-run".startswith(name) for name, _ in parsed.options):
        dry_run = program.option_name("--dry-run")
        parsed.options[:] = [each for each in parsed.options if each[0] != dry_run]
        for cancelled in [at for at, name in parsed.doubtful.items() if name == dry_run]:
            del parsed.doubtful[cancelled]
    return parsed._replace(end=position)


def _option(program: Program, words: Sequence[str], position: int, parsed: Parsed) -> int:
    """Read the option or bundle at `position`, and return the position after it and its values."""
    word = words[position]
    name, equals, _ = word.partition("=")
    whole = word.startswith("--") or program.single_dash
    if whole or (name in program.spellings and (len(name) != 2 or not equals)):
        attached = Span(position, len(name) + 1) if equals else None
        # Only a bare `--` ends the options, so neither `--=x` nor the `-a-` below may go by its name.
        name = program.option_name(name) if name.strip("-") else word
        option = program.spellings.get(name) or _abbreviated(program, name)
        if option is None and not equals:
            parsed.unlisted.append(name)
        return _values(option or Option(name, ""), attached, words, position, parsed)
    for offset, letter in enumerate(word[1:], 2):
        option = program.spellings.get("-" + letter)
        if option and option.takes:
            return _values(option, Span(position, offset) if word[offset:] else None, words, position, parsed)
        name = word if letter == "-" else "-" + letter
        parsed.options.append((option.name if option else name, None))
        if not option and not letter.isdigit():
            parsed.unlisted.append(name)
    return position + 1


def _abbreviated(program: Program, name: str) -> Option | None:
    if not program.abbreviations:
        return None
    candidates = {option for spelling, option in program.spellings.items() if spelling.startswith(name)}
    return candidates.pop() if len(candidates) == 1 else None


def _values(
    option: Option, attached: Span | None, words: Sequence[str], position: int, parsed: Parsed
) -> int:
    following = words[position + 1 : position + 3]
    wanted = {"=": 1, "==": 2, "=#": bool(following) and following[0].isdigit()}.get(option.takes, 0)
    count = 0 if attached else min(wanted, len(following))
    spans: list[Span | None] = [Span(position + 1 + n) for n in range(count)]
    parsed.options.extend((option.name, span) for span in spans or [attached])
    return position + 1 + count
