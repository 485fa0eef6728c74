"""Tidying that no answer has to wait for. A crash may lose it, so `gc` must be able to do the same."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_chores: list[Callable[[], None]] = []
_postponer: int | None = None
"""A process id, because a fork gives no answer and would never catch up."""


def do(chore: Callable[[], None]) -> None:
    """Now, unless this process is `postponing`. Its failure is nobody's concern."""
    if _postponer == os.getpid():
        _chores.append(chore)
    else:
        with suppress(OSError):
            chore()


@contextmanager
def postponing() -> Iterator[None]:
    """For a process that outlives its answer, and then calls `catch_up`."""
    global _postponer
    _postponer = os.getpid()
    try:
        yield
    finally:
        _postponer = None


def catch_up() -> None:
    while _chores:
        with suppress(OSError):
            _chores.pop(0)()
