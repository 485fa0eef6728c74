"""Rereads the policy of a gateway that shares a database, so an edit holds though no agent calls here."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError
from interlock.server.call import Gateway

_LOOK_SECONDS = 1.0


@contextmanager
def watching_policy(gateway: Gateway) -> Iterator[None]:
    ended = threading.Event()

    def watch() -> None:
        said = ""
        while not ended.wait(_LOOK_SECONDS):
            try:
                if gateway.home.store.is_shared:
                    policy_for(gateway.home, gateway.place)
                said = ""
            except (InterlockError, OSError) as error:
                if said != (said := str(error)):
                    gateway.journal.note("cannot decide", error=said, hint=getattr(error, "hint", ""))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
