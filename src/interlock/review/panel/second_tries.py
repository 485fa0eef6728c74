"""Keeps an agent from asking until the panel happens to say yes."""

from collections.abc import Mapping

from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.review.panel.sittings import HOUR_MS, BarredError, Matter, since_last_yes
from interlock.store import Store, Transaction

_REJECTED = "actions.state = 'rejected'"
_FELL = "(heard = 1 AND sittings.state <> 'approved')"
# One that was cut off may have been ended because it looked like a no.
_OBJECTED = "(sittings.state = 'sitting' OR (noes > 0 AND sittings.state <> 'approved'))"


def check_panels(
    source: Store | Transaction, matter: Matter, undone: Mapping[str, int], *, decides: bool
) -> None:
    """The same thing is heard once a day, and after a no, anything under that rule waits an hour."""
    if since_last_yes(source, "same", matter.same, f"{_FELL} OR {_REJECTED}", list(undone)):
        raise BarredError("repeated")
    for topic in matter.topics if decides else ():
        if any(_is_recent(time) for _, time in since_last_yes(source, "topic", topic, _OBJECTED, ())):
            raise BarredError("objected")


def check_people(home: Home, matter: Matter, undone: Mapping[str, int]) -> None:
    """A person's no counts from when it was given. Another spelling must not get round it."""
    for topic in matter.topics:
        for id, _ in since_last_yes(home.store, "topic", topic, _REJECTED, list(undone)):
            if _is_recent(undone.get(id) or home.ledger.of_action(id)[-1].time):
                raise BarredError("objected")


def _is_recent(time: int) -> bool:
    return time > now_ms() - HOUR_MS
