"""Limits how often each caller is served."""

import math
import time
from functools import lru_cache

from interlock.formats.hosts import is_this_machine
from interlock.server.problems import RequestError

DEFAULT_RATE = 1000
_BURST_SECONDS = 2
_MOST_CALLERS = 100_000
_is_local = lru_cache(1024)(is_this_machine)


class Limiter:
    """`rate` is requests a second, 0 for no limit, or None for the default, which spares loopback."""

    def __init__(self, rate: int | None, *, behind_proxy: bool) -> None:
        self._rate = DEFAULT_RATE if rate is None else rate
        # Through a proxy on this machine, the whole world arrives from loopback.
        self._spares_loopback = rate is None and not behind_proxy
        self._paid_until: dict[tuple[str, str], float] = {}

    def admit(self, name: str | None, address: str) -> None:
        """Callers without a name count by address, so that they cannot use up anyone's allowance."""
        if not self._rate or (self._spares_loopback and address and _is_local(address)):
            return
        caller = ("address", address) if name is None else ("name", name)
        now = time.monotonic()
        until = max(now, self._paid_until.get(caller, now)) + 1 / self._rate
        if (early := until - now - _BURST_SECONDS) > 0:
            raise RequestError(
                429,
                f"more than {self._rate:,} requests a second",
                hint="Try again shortly, or have the operator raise `interlock serve --rate`.",
                headers={"retry-after": str(math.ceil(early))},
            )
        if len(self._paid_until) >= _MOST_CALLERS:
            self._paid_until = {each: paid for each, paid in self._paid_until.items() if each[0] == "name"}
        self._paid_until[caller] = until
