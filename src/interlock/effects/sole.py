"""Recognises a script that does nothing but start one program."""

import os

from msgspec import Struct
from msgspec.structs import replace

from interlock.effects.predict import Context, predict
from interlock.effects.shell import limits
from interlock.effects.shell.scanner import parse
from interlock.effects.shell.syntax import (
    AndOr,
    Assignment,
    Chars,
    Node,
    Parameter,
    Redirect,
    Redirected,
    Sequence,
    Simple,
    Substitution,
    Word,
    bare,
)
from interlock.model.action import Action
from interlock.model.effect import UNKNOWN_TEXT, Effect

_HARMLESS = ("HOME", "PWD", "USER")


class Sole(Struct, frozen=True):
    """All that it takes to start the program with no shell."""

    argv: tuple[str, ...]
    cwd: str
    effects: tuple[Effect, ...]
    references: frozenset[str] = frozenset()
    """The variables that still stand in `argv`, as `$NAME`."""
    merges_errors: bool = False


def sole_program(action: Action, context: Context) -> Sole | None:
    """Accepts `[cd DIR &&] PROGRAM WORD… [2>&1]`, where no word transforms a variable or runs anything."""
    if action.script is None:
        return Sole(action.argv, action.cwd, predict(action, context).effects)
    node, commands = _only(parse(action.script, limits.Work())), []
    match node:
        case AndOr(Simple([], [tuple() as cd, _], []) as first, [("&&", last)]) if bare(cd) == "cd":
            commands, node = [first], last
    node, redirects = _redirected(node)
    if not isinstance(node, Simple) or node.assignments or not node.words:
        return None
    if any((each.descriptor, each.operator, bare(each.target)) != ("2", ">&", "1") for each in redirects):
        return None
    names: set[str] = set()
    if not all(_is_plain(word, names) for command in (*commands, node) for word in command.words):
        return None
    references = frozenset(names.difference(_HARMLESS))
    environment = {**context.environment, **{name: f"${name}" for name in references}}
    effects = predict(action, replace(context, environment=environment)).effects
    started = [effect.argv for effect in effects if effect.kind == "process.exec"]
    cwd = action.cwd
    if commands:
        folder = next((argv[1] for argv in started if len(argv) == 2 and argv[0] == "cd"), UNKNOWN_TEXT)
        cwd = os.path.normpath(os.path.join(cwd, folder))
    argv = next((argv for argv in started if _names(node.words[0], argv[0], context.home)), None)
    if argv is None or any(UNKNOWN_TEXT in word for word in (*argv, cwd)):
        return None
    return Sole(argv, cwd, effects, references, bool(redirects))


def _only(node: Node) -> Node:
    return _only(node.nodes[0]) if isinstance(node, Sequence) and len(node.nodes) == 1 else node


def _redirected(node: Node) -> tuple[Node, list[Redirect]]:
    node, outer = (node.body, node.redirects) if isinstance(node, Redirected) else (node, [])
    return node, outer + (node.redirects if isinstance(node, Simple) else [])


def _text(word: Word | Assignment) -> str | None:
    if isinstance(word, Assignment):
        return None
    texts = [part.text for part in word if isinstance(part, Chars)]
    return "".join(texts) if len(texts) == len(word) else None


def _names(word: Word | Assignment, program: str, home: str) -> bool:
    text = _text(word) or ""
    return program == (home + text[1:] if text.startswith("~/") else text)


def _is_plain(word: Word | Assignment, names: set[str]) -> bool:
    """Adds the variables that it refers to to `names`."""
    if isinstance(word, Assignment):
        return False
    for part in word:
        match part:
            case Parameter(name, _, "", None, "") if name.isidentifier():
                names.add(name)
            case Substitution(body, _, "") if _is_document(_only(body)):
                pass
            case _ if not isinstance(part, Chars):
                return False
    return True


def _is_document(node: Node) -> bool:
    """`$(cat <<'END' …)` is how agents quote a long message."""
    match _redirected(node):
        case Simple([], [program]), [Redirect("", "<<" | "<<-", body)]:
            return _text(program) == "cat" and _text(body) is not None
    return False
