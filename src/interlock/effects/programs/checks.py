"""Checks an entry for mistakes that its types cannot show, and against its own examples."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from interlock.effects.programs.table import Program
from interlock.model.effect import KINDS, UNKNOWN_TEXT, Effect

_POSITIONS = re.compile(r"-?\d+|(-?\d+)?:(-?\d+)?|--|stdin")


def mistakes(program: Program, handlers: Sequence[str], name: str = "") -> Iterator[str]:
    forms = chain(*program.causes.values(), program.inert, (clause.form for clause in program.does))
    for text in (name, *program.aliases, *program.options, *(program.subcommands or ()), *forms):
        # Pasted from a web page, it would leave an entry that never matches.
        if not "".join(text.split()).isprintable():
            yield f"{text!r} holds an invisible character"
    if program.handler not in ("", *handlers):
        yield f"there is no handler {program.handler!r}"
    for line in program.options:
        if not re.fullmatch(r"\s*[-+][^=]*(=[=?#]?)?", line):
            yield f"{line!r} is not an option's spellings, followed by what it takes"
            return
    referred = [*program.text, *program.chdir, *program.last]
    for clause in program.does:
        if (
            sum(
                map(
                    bool,
                    (clause.use, clause.run, clause.connect, clause.query, clause.effect, clause.unknown),
                )
            )
            != 1
        ):
            yield "a clause needs exactly one of use, run, connect, query, effect and unknown"
        try:
            re.compile(clause.matching)
            re.compile(clause.start)
        except re.error as error:
            yield f"{error.pattern!r} is not a regular expression: {error}"
        referred += [
            *clause.when,
            *clause.also,
            *clause.unless,
            *[clause.on] * (not _POSITIONS.fullmatch(clause.on)),
        ]
    for name in sorted(set(referred) - {option.name for option in program.spellings.values()}):
        yield f"{name!r} is not the first spelling of an option"
    for kind in {*program.causes, *(clause.effect for clause in program.does if clause.effect)} - set(KINDS):
        import difflib

        yield f"unknown effect {kind!r}; did you mean {difflib.get_close_matches(kind, KINDS, 1, 0)[0]!r}?"
    for subcommand in (program.subcommands or {}).values():
        yield from mistakes(subcommand, handlers)


def describe(effect: Effect, workspace: str, home: str) -> str:
    """An effect as the `gives` of an example states it."""
    if effect.kind == "process.exec":
        text = " ".join(["exec", *effect.argv])
    else:
        text = " ".join(filter(None, [effect.kind, effect.path, effect.host, *sorted(effect.traits)]))
    text = text.replace(f"{workspace}/", "").replace(workspace, ".")
    return text.replace(home, "~").replace(UNKNOWN_TEXT, "…")


def failed_examples(
    name: str, program: Program, predict: Callable[[str], Sequence[Effect]], workspace: str, home: str
) -> Iterator[str]:
    def stated(script: str) -> list[Effect]:
        return [effect for effect in predict(script) if "implied" not in effect.traits]

    for example in program.examples:
        typed = (f"exec {name}", f"exec {''.join(example.script.split()[:1])}")
        lines = [describe(e, workspace, home) for e in stated(example.script) if "wrapper" not in e.traits]
        kept = [line for line in lines if line in example.gives or not line.startswith(typed)]
        if kept != list(example.gives):
            yield f"example {example.script!r} gives {kept}"
    for script in program.match:
        if all(effect.reversible for effect in stated(script)):
            yield f"example {script!r} should match but does not"
    for script in program.not_match:
        if kinds := [e.kind for e in stated(script) if not e.reversible or e.kind == "unknown"]:
            yield f"example {script!r} should not match but gives {kinds[0]}"
