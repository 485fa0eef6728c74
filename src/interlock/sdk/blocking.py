"""Lets logic be written once, as a coroutine, for both blocking and awaiting callers."""

import time
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


def finish(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run, with no event loop, a coroutine that blocks wherever it would otherwise be suspended."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: Result = end.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call tried to wait for an event loop")


async def sleep_blocking(seconds: float) -> None:
    time.sleep(seconds)
