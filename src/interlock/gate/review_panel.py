"""Puts a question or a hold to the panel that one of its rules names, before any person hears of it."""

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING

from interlock.gate import seams
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.decision import Match
from interlock.policy import Policy

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_AT_ONCE = 32


def has_panel(policy: Policy, matches: Iterable[Match]) -> bool:
    rules = (policy.rule(match.rule) for match in matches if match.verdict == "ask")
    return bool(policy.panels) and any(rule and rule.panel for rule in rules)


def consult(
    home: Home, place: Place, policy: Policy, id: str, matches: Iterable[Match], seconds: float | None = None
) -> bool:
    """Whether it is approved now. A hold has landed then, and a question's action is to be proposed again."""
    return has_panel(policy, matches) and seams.approvals().consult(home, place, id, seconds)


@cache
def threads() -> "Executor":
    """For an event loop's callers. A sitting is long, and must not take the threads that decide."""
    import os
    from concurrent.futures import ThreadPoolExecutor

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=threads.cache_clear)
    return ThreadPoolExecutor(_MOST_AT_ONCE, "panel")
