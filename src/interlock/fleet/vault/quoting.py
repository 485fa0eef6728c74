"""Puts values into a command so that the shell takes them as data."""

import os
import re
from collections.abc import Mapping, Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from interlock.fleet.vault.values import PLACEHOLDER
from interlock.formats.secret_forms import in_quotes
from interlock.gate.place import Place
from interlock.gate.records import new_action
from interlock.gate.rules.policies import predict_at
from interlock.model.errors import InterlockError

_PLAIN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_@.+-]*|\+\d+")
"""It means the same to a shell in any quotes and in none."""
_CODE = (
    "arithmetic_expansion",
    "c_style_for_statement",
    "subscript",
    "heredoc_start",
    "heredoc_end",
    "ERROR",
)


def into_word(word: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda found: values[found[0]], word)


def into_command(
    place: Place, script: str | None, argv: Sequence[str], values: Mapping[str, str]
) -> tuple[str | None, tuple[str, ...]]:
    special = {name for name, value in values.items() if not _PLAIN.fullmatch(value)}

    def filled(values: Mapping[str, str]) -> tuple[str | None, tuple[str, ...]]:
        return script and _into_script(script, values, special), tuple(into_word(w, values) for w in argv)

    def programs(command: tuple[str | None, tuple[str, ...]]) -> set[tuple[str, ...]]:
        action = new_action(place, "", script=command[0], argv=command[1])
        effects = predict_at(place, action, staged=True).effects
        return {effect.argv for effect in effects if effect.kind == "process.exec"}

    command = filled(values)
    if special:
        # `eval` and `sh -c` read their words again. Then the value changes what runs.
        harmless = programs(filled({**values, **{name: name for name in special}}))
        if {_as_read(each, values) for each in programs(command)} != {
            _as_read(each, values) for each in harmless
        }:
            raise _as_code(min(special))
    return command


def _as_read(argv: tuple[str, ...], values: Mapping[str, str]) -> tuple[str, ...]:
    """A placeholder stands for its value, also as a variable's name in a script that is quoted whole."""
    return tuple(PLACEHOLDER.sub(lambda at: values.get(at[0], at[0]), word) for word in argv)


def _as_code(placeholder: str) -> InterlockError:
    return InterlockError(
        f"{placeholder} stands where its value would be read as code, so nothing was run",
        hint="Give it as a word of its own. For an inner shell: sh -c 'grep \"$1\" FILE' sh PLACEHOLDER",
    )


def _into_script(script: str, values: Mapping[str, str], special: set[str]) -> str:
    """A special value goes in a variable, whose content the shell never parses, whatever quotes are open."""
    source = os.fsencode(script)
    root = Parser(Language(tree_sitter_bash.language())).parse(source).root_node
    variables = set()

    def put(found: re.Match[bytes]) -> bytes:
        name = found[0].decode()
        node = root.descendant_for_byte_range(*found.span()) or root
        if node.type == "variable_name":
            raise _as_code(name)
        if name not in special:
            return os.fsencode(values[name])
        if (template := _template(node, source[: found.start()], name, values[name])) is None:
            return os.fsencode(values[name])
        variables.add(name)
        return template.replace("V", f"${{{name}}}").encode()

    body = os.fsdecode(re.sub(PLACEHOLDER.pattern.encode(), put, source))
    return "".join(f"{name}='{in_quotes(values[name])}'; " for name in sorted(variables)) + body


def _template(node: Node, before: bytes, name: str, value: str) -> str | None:
    """How the variable V is written here. None in a quoted here-document, which takes the value itself."""
    chain = [node]
    while (parent := chain[-1].parent) and chain[-1].type not in ("command_substitution", "heredoc_redirect"):
        chain.append(parent)
    kinds = [each.type for each in chain]
    if set(kinds) & set(_CODE) or any(each.child_count and each.children[0].type == "((" for each in chain):
        raise _as_code(name)
    if "heredoc_body" in kinds:
        start = next(each for each in chain[-1].children if each.type == "heredoc_start").text or b""
        if re.search(rb"['\"\\]", start):
            if os.fsdecode(re.sub(rb"['\"\\]", b"", start)) in value:
                raise _as_code(name)
            return None
    # In "${x:-'…'}" the single quotes are ordinary characters.
    if node.type in ("raw_string", "ansi_c_string") and not {"string", "heredoc_body"} & set(kinds):
        return "'\"V\"'" if node.type == "raw_string" else "'\"V\"$'"
    if (len(before) - len(before.rstrip(b"\\"))) % 2:
        raise _as_code(name)
    inner = next((kind for kind in kinds if kind in ("string", "heredoc_body", "expansion")), "")
    return "V" if inner in ("string", "heredoc_body") else '"V"'
