"""The narrowest extent that covers an approved history. Pure: no clock, file or ledger.

Values that were seen together stay together: `deploy web qa` and `deploy db production` do not cover
`deploy web production`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from decimal import Decimal
from os.path import commonprefix
from typing import NamedTuple

from msgspec import Struct

from interlock.autonomy.scope_tokens import Row, Token, of_action, of_effect, shape_of
from interlock.formats.secrets import REDACTED
from interlock.model.action import Action
from interlock.model.effect import Effect

__all__ = ["Extent", "narrowest"]

_OFTEN = 3
"""Values, from as many actions, before a token stands for others."""
_FRESH = 0.75
"""The share of its values that must differ. It is below 1 so that one retry does not undo a shape."""


class _Part(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="any"):
    pass


class Number(_Part, frozen=True, tag="number"):
    """The bounds are text, since the ledger's canonical form has no fractions."""

    least: str
    most: str

    def admits(self, token: Token) -> bool:
        return token.kind == "number" and Decimal(self.least) <= Decimal(token.text) <= Decimal(self.most)

    def __str__(self) -> str:
        return f"<{self.least} to {self.most}>"


class Serial(_Part, frozen=True, tag="serial"):
    shape: str

    def admits(self, token: Token) -> bool:
        return token.kind in ("serial", "name") and shape_of(token.text) == self.shape

    def __str__(self) -> str:
        return self.shape


class Name(_Part, frozen=True, tag="name"):
    prefix: str = ""

    def admits(self, token: Token) -> bool:
        return token.kind == "name" and token.text.startswith(self.prefix)

    def __str__(self) -> str:
        return f"{self.prefix}<name>"


class Prose(_Part, frozen=True, tag="text"):
    def admits(self, token: Token) -> bool:
        return token.kind == "prose"

    def __str__(self) -> str:
        return "<any text>"


Part = str | Number | Serial | Name | Prose
Pattern = tuple[Part, ...]


def _fits(pattern: Pattern, row: Row) -> bool:
    return len(pattern) == len(row) and all(
        part == token.text if isinstance(part, str) else part.admits(token)
        for part, token in zip(pattern, row, strict=True)
    )


def _text(pattern: Pattern) -> str:
    return "".join(map(str, pattern))


class Setting(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Where an action runs and for whom. None of it ever widens."""

    workspace: str
    cwd: str
    server: str | None = None
    skill: str | None = None
    node: str | None = None
    user: str | None = None

    @classmethod
    def of(cls, action: Action) -> "Setting":
        return cls(action.workspace, action.cwd, action.server, action.skill, action.node, action.user)

    def __str__(self) -> str:
        others = (("server", self.server), ("skill", self.skill), ("node", self.node), ("user", self.user))
        return ", ".join([f"in {self.cwd}", *(f"{name} {value}" for name, value in others if value)])


class Allowance(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    effect: Pattern
    most: int = 1
    """How many such effects one action may have."""

    def __str__(self) -> str:
        return _text(self.effect) + (f", up to {self.most} of them" if self.most > 1 else "")


class Form(Struct, frozen=True, forbid_unknown_fields=True):
    """One kind of action, with all that it may do."""

    setting: Setting
    action: Pattern
    effects: tuple[Allowance, ...]

    def allows(self, effects: Iterable[Effect]) -> bool:
        exact = {each.effect for each in self.effects}
        # An effect starts with its kind and folder, then the file's name. A build has thousands of those.
        wide = defaultdict(list)
        for each in self.effects:
            if not all(isinstance(part, str) for part in each.effect):
                start, name = each.effect[:2]
                wide[start, shape_of(str(name)) if isinstance(name, str | Serial) else None].append(each)
        used: Counter[Allowance] = Counter()
        for row in set(map(of_effect, effects)):
            if tuple(token.text for token in row) not in exact:
                shapes = (shape_of(row[1].text), None) if len(row) > 1 else ()
                near = (each for shape in shapes for each in wide[row[0].text, shape])
                if (found := next((each for each in near if _fits(each.effect, row)), None)) is None:
                    return False
                used[found] += 1
        return all(count <= each.most for each, count in used.items())

    def __str__(self) -> str:
        return f"{_text(self.action).strip()}  ({self.setting})"


class Extent(Struct, frozen=True, forbid_unknown_fields=True):
    """The actions that an assessment is about. With no forms, it covers nothing."""

    forms: tuple[Form, ...] = ()

    def covers(self, action: Action, effects: Iterable[Effect]) -> bool:
        """`effects` are all that are known so far. Fewer than the history had are covered too."""
        form = self.form_of(action)
        return form is not None and form.allows(effects)

    def form_of(self, action: Action) -> Form | None:
        """The form that the action's text has, whatever its effects."""
        setting, row = Setting.of(action), of_action(action)
        return next(
            (form for form in self.forms if form.setting == setting and _fits(form.action, row)), None
        )

    def lines(self) -> list[str]:
        """For a person: each form, and its effects indented. They hold the agent's text, unescaped."""
        return [line for form in self.forms for line in (str(form), *(f"  {each}" for each in form.effects))]


class _Seen(NamedTuple):
    row: Row
    action: int


def narrowest(history: Iterable[tuple[Action, Iterable[Effect]]]) -> Extent:
    """Of approved actions, each with its predicted and observed effects, in any order.

    An action from which a secret was scrubbed is left out, since nobody can tell what was approved.
    """
    by_setting: dict[Setting, list[_Seen]] = defaultdict(list)
    done: list[set[Row]] = []
    for action, effects in history:
        row, rows = of_action(action), set(map(of_effect, effects))
        if not any(REDACTED in token.text for each in (row, *rows) for token in each):
            by_setting[Setting.of(action)].append(_Seen(row, len(done)))
            done.append(rows)
    forms = [
        Form(setting, pattern, _allowances([_Seen(row, at) for _, at in members for row in done[at]]))
        for setting, seen in by_setting.items()
        for pattern, members in _patterns(seen)
    ]
    return Extent(tuple(sorted(forms, key=repr)))


def _allowances(seen: Sequence[_Seen]) -> tuple[Allowance, ...]:
    found = (
        Allowance(pattern, max(Counter(each.action for each in members).values()))
        for pattern, members in _patterns(seen)
    )
    return tuple(sorted(found, key=repr))


def _groups(seen: Iterable[_Seen], key: Callable[[Row], Hashable]) -> list[list[_Seen]]:
    groups = defaultdict(list)
    for each in seen:
        groups[key(each.row)].append(each)
    return list(groups.values())


def _outline(row: Row) -> Hashable:
    return tuple(
        (kind, text if kind == "fixed" else shape_of(text) if kind == "serial" else "") for kind, text in row
    )


def _patterns(seen: Sequence[_Seen]) -> Iterator[tuple[Pattern, list[_Seen]]]:
    """Split the rows until each place in a group has one value or may widen. No row fits two patterns."""
    waiting = _groups(seen, _outline)
    while waiting:
        group = waiting.pop()
        is_often = len({each.action for each in group}) >= _OFTEN
        columns = list(zip(*(each.row for each in group), strict=True))
        parts = [_part(column, is_often=is_often) for column in columns]
        if unsettled := [place for place, part in enumerate(parts) if part is None]:
            waiting += _split(group, unsettled)
        else:
            yield tuple(part for part in parts if part is not None), group


def _split(group: list[_Seen], places: Sequence[int]) -> list[list[_Seen]]:
    """By the names' shapes if they have several, so that `index` does not keep `run-1` from widening."""
    names = [place for place in places if group[0].row[place].kind == "name"]
    by_shape = _groups(group, lambda row: tuple(shape_of(row[place].text) for place in names))
    if len(by_shape) > 1:
        return by_shape
    return _groups(group, lambda row: tuple(row[place].text for place in places))


def _part(column: Sequence[Token], *, is_often: bool) -> Part | None:
    """What stands for these tokens, or None if they must stay apart."""
    kind, values = column[0].kind, sorted({token.text for token in column})
    if len(values) == 1:
        return values[0]
    if not is_often or len(values) < _OFTEN:
        return None
    if kind == "number":
        return Number(min(values, key=Decimal), max(values, key=Decimal))
    if len(values) < _FRESH * len(column):
        return None
    if kind == "prose":
        return Prose()
    shapes = set(map(shape_of, values))
    if len(shapes) == 1:
        return Serial(shapes.pop())
    if len(shapes) < max(_OFTEN, _FRESH * len(values)):
        return None
    return Name(re.sub("[^_-]*$", "", commonprefix(values)))  # noqa: RUF071 (these are no paths)
