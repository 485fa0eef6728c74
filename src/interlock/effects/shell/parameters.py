"""Parameter expansion: `$x`, `${x:-y}`, `${x%y}`, `${x[@]}` and the rest."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from msgspec.structs import replace

from interlock.effects.shell import limits, patterns
from interlock.effects.shell.arithmetic import calculate
from interlock.effects.shell.flows import variable_source
from interlock.effects.shell.syntax import Chars, Parameter, Word
from interlock.effects.shell.values import EMPTY, UNKNOWN, UNKNOWN_WORDS, Value, blur, join
from interlock.model.effect import UNKNOWN_TEXT

if TYPE_CHECKING:
    from interlock.effects.shell.expansion import Expander


def expand_parameter(part: Parameter, expander: Expander) -> list[Value] | Word:
    """The words that the parameter gives, or the operand that takes its place."""
    index = None if part.index is None else expander.value(part.index).text
    spread = part.name if part.name in ("@", "*") else index if index in ("@", "*") else ""
    items = _look_up(part.name, index, expander)
    exact = not any(item.many for item in items)
    if part.prefix == "#":
        size = len(items) if spread else len(items[0].text) if items else 0
        return [Value(str(size)) if all(item.certain for item in items) else blur(items)]
    if part.prefix == "!":
        if spread or part.operator in ("@", "*"):
            return [Value(str(n)) for n in range(len(items))] if spread and exact else [UNKNOWN_WORDS]
        items = _indirect(join(items).text, expander)
    if part.operator and part.operator[-1] in "-=?+":
        chosen = _choose(part, items, expander)
        if not isinstance(chosen, list):
            return chosen
        items = chosen
    elif not items and not spread and "nounset" in expander.state.options:
        expander.aborted = True
    elif part.operator == ":":
        zeroth = [expander.state.name] if part.name in ("@", "*") else []
        items = _slice(part, zeroth + items, bool(spread), expander)
    elif part.operator:
        items = _edit(part, items, expander)
    inherited = part.operator[-1:] in ("", "-", "?") and part.name not in expander.state.variables
    if inherited and (secret := variable_source(part.name, expander.state.environment)):
        return [replace(join(items), sources=secret)]
    if spread == "*" and part.quoted:
        return [join(items, expander.state.text("IFS", " ")[:1])]
    return items if spread else [join(items)]


def _look_up(name: str, index: str | None, expander: Expander) -> list[Value]:
    state = expander.state
    if name in ("@", "*"):
        return list(state.arguments)
    if name == "#":
        return [UNKNOWN if any(a.many for a in state.arguments) else Value(str(len(state.arguments)))]
    if name in ("?", "$", "!", "-"):
        return [Value("0") if name == "?" and state.status else UNKNOWN]
    if name.isdigit():
        return _element((state.name, *state.arguments), int(name[:9]))
    variable = state.variable(name)
    if index in ("@", "*"):
        return list(variable.items)
    if "A" in variable.flags:
        return [blur(variable.items, many=True)]
    return _element(variable.items, 0 if index is None else calculate(index, expander))


def _element(items: tuple[Value, ...], index: int | None) -> list[Value]:
    if index is None or any(item.many for item in (items[: index + 1] if index >= 0 else items)):
        # A word of unknown text that was stored alone is still the first element.
        return list(items) if index == 0 and len(items) == 1 else [blur(items, many=True)]
    return [items[index]] if -len(items) <= index < len(items) else []


def _indirect(reference: str, expander: Expander) -> list[Value]:
    if re.fullmatch(r"\w+", reference, re.ASCII):
        return _look_up(reference, None, expander)
    calculate(reference, expander)
    return [UNKNOWN_WORDS]


def _choose(part: Parameter, items: list[Value], expander: Expander) -> list[Value] | Word:
    """`-`, `=`, `?` and `+`, which ask whether the parameter has a value."""
    kind, operand, text = part.operator[-1], part.operands[0], join(items, " ").text
    present = bool(text if part.operator[0] == ":" else items)
    doubtful = not text.strip(UNKNOWN_TEXT) and (part.operator[0] == ":" or any(i.many for i in items))
    if present and doubtful:
        aborted, other = expander.aborted, expander.value(operand)
        expander.aborted = aborted
        return items if kind == "?" else [blur([*items, other], many=True)]
    if kind == "+":
        return (operand or (Chars("", part.quoted),)) if present else []
    if present:
        return items
    if kind == "-":
        return operand
    value = expander.value(operand)
    if kind == "=":
        expander.state = expander.state.assign(part.name, value)
    else:
        expander.aborted = True
    return [value]


def _slice(part: Parameter, items: list[Value], spread: bool, expander: Expander) -> list[Value]:
    start, *rest = (expander.number(operand) for operand in part.operands)
    whole = join(items)
    size = len(items) if spread else len(whole.text)
    length = rest[0] if rest else size
    if start is None or length is None or (any(i.many for i in items) if spread else not whole.known):
        return [blur(items, many=spread)]
    start = start if start >= 0 else size + start if -start <= size else size
    end = start + length if length >= 0 else length
    return items[start:end] if spread else [whole.derive(whole.text[start:end])]


def _edit(part: Parameter, items: list[Value], expander: Expander) -> list[Value]:
    pattern = expander.pattern(part.operands[0])
    replacement = expander.value(part.operands[1]) if len(part.operands) > 1 else EMPTY
    if part.operator == "@" and pattern.text == "P":
        for item in items:
            expander.template(item.text)
        expander.shell.report.unknown("a variable expanded as a prompt")
    edited = []
    for item in items:
        text = None
        if item.known and patterns.is_followed(pattern.text):
            text = _edit_text(part.operator, item.text, pattern.text, replacement.text, expander.shell.work)
        origin = blur([item, pattern, replacement], many=item.many)
        edited.append(origin if text is None else Value(text, origin.sources, sweeps=item.sweeps))
    return edited


def _edit_text(operator: str, text: str, pattern: str, replacement: str, work: limits.Work) -> str | None:
    if operator[0] in "^,":
        count = 1 if len(operator) == 1 else len(text)
        changed = text[:count].upper() if operator[0] == "^" else text[:count].lower()
        return None if pattern or not text.isascii() else changed + text[count:]
    if operator[0] not in "#%/" or "&" in replacement or len(text) > limits.PATTERN_LENGTH:
        return None
    work.spend(len(text) // 8)
    cuts = range(len(text) + 1)
    longest = operator not in ("#", "%")
    if operator[-1] == "#":
        cut = next(
            (n for n in (cuts[::-1] if longest else cuts) if patterns.matches(pattern, text[:n])), None
        )
        return text if cut is None else replacement + text[cut:]
    if operator[-1] == "%":
        cut = next(
            (n for n in (cuts if longest else cuts[::-1]) if patterns.matches(pattern, text[n:])), None
        )
        return text if cut is None else text[:cut] + replacement
    if not pattern:
        return text
    return patterns.substitute(pattern, text, replacement, everywhere=operator == "//")
