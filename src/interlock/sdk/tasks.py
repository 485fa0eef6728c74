"""Turns the keywords of `gate.subtask` into a draft."""

from collections.abc import Sequence
from typing import Any, TypedDict

import msgspec

from interlock.gate.tasks import Budgets, Draft, TaskError
from interlock.model.scope import Scope

Patterns = str | Sequence[str]


class Grant(TypedDict, total=False):
    """What is not listed is not granted. A sub-task also spends its parent's budgets."""

    agent: str
    goal: str
    effects: Patterns
    paths: Patterns
    hosts: Patterns
    tools: Patterns
    commands: Patterns
    budgets: Budgets | dict[str, int]
    money: str
    expires_in: int
    serial: bool


def draft_of(parent: str | None, grant: Grant) -> Draft:
    if not parent:
        raise TaskError(
            "a sub-task needs a parent",
            hint="Name a task that the operator has made with `interlock task create`.",
        )
    members: dict[str, Any] = dict(grant)
    scope = {name: members.pop(name, ()) for name in Scope.__struct_fields__}
    members["scope"] = {name: [each] if isinstance(each, str) else each for name, each in scope.items()}
    try:
        return msgspec.convert(members | {"parent": parent}, Draft)
    except msgspec.ValidationError as error:
        raise TaskError(
            f"this is not a sub-task: {error}", hint=f"Its keywords are {', '.join(Grant.__annotations__)}."
        ) from None
