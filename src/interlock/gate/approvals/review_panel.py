"""Puts a question or a hold to the panel that one of its rules names, before any person hears of it."""

from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from threading import Lock
from typing import TYPE_CHECKING, TypeVar

from interlock.gate import seams
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.decision import Answer, Match
from interlock.policy import Policy

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

Result = TypeVar("Result")
OnThread = Callable[[Callable[[], Result]], Awaitable[Result]]
_MOST_AT_ONCE = 32
_sittings: "dict[tuple[str, str], Future[bool]]" = {}
_lock = Lock()


def has_panel(policy: Policy, matches: Iterable[Match]) -> bool:
    rules = (policy.rule(match.rule) for match in matches if match.verdict == "ask")
    return bool(policy.panels) and any(rule and rule.panel for rule in rules)


def consult(
    home: Home, place: Place, policy: Policy, id: str, matches: Iterable[Match], seconds: float | None = None
) -> bool:
    """Whether it is approved now. A hold has landed then, and a question's action is to be proposed again."""
    return has_panel(policy, matches) and seams.approvals().consult(home, place, id, seconds)


def heard(record: Callable[[], Answer], is_approved: Callable[[Answer], bool]) -> Answer:
    """Record an action, and if a panel approves its question, record it again, which uses that approval."""
    answer = record()
    return record() if answer.verdict == "ask" and is_approved(answer) else answer


async def consult_async(home: Home, place: Place, id: str) -> bool:
    """As `consult`, for a question that has a panel. All who wait for it here share one thread."""
    import asyncio

    key = home.path, id
    with _lock:
        if is_first := key not in _sittings:
            _sittings[key] = threads("panel").submit(seams.approvals().consult, home, place, id)
        sitting = _sittings[key]
    if is_first:
        sitting.add_done_callback(lambda _: _sittings.pop(key, None))
    return await asyncio.shield(asyncio.wrap_future(sitting))


@cache
def threads(purpose: str) -> "Executor":
    """For an event loop's callers. A sitting is long, and must not take the threads that decide."""
    import os
    from concurrent.futures import ThreadPoolExecutor

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_start_afresh)
    return ThreadPoolExecutor(_MOST_AT_ONCE, purpose)


def _start_afresh() -> None:
    global _lock
    _lock = Lock()
    _sittings.clear()
    threads.cache_clear()


async def connecting(policy: Policy, permit: Callable[[], Result], on_thread: OnThread[Result]) -> Result:
    """A connection waits for its panel in the middle of its decision, so it has threads of its own then."""
    if not policy.panels:
        return await on_thread(permit)
    import asyncio

    return await asyncio.get_running_loop().run_in_executor(threads("connection"), permit)
