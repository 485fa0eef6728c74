"""Records why envelopes were refused, in room that a flood cannot widen."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Any

from interlock.fleet.envelope import EnvelopeError, Fault
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import decision_entry, digest, new_action
from interlock.gate.remote.wire import clean
from interlock.model.action import RELAYED
from interlock.model.decision import Decision, Match
from interlock.model.errors import LedgerError

MOST_IN_A_PERIOD = 20
"""For each fault, so that a flood of one kind hides no other."""
_PERIOD_SECONDS = 600
_LONGEST_REASON = 500


def match_for(error: EnvelopeError) -> Match:
    text = clean(str(error))[:_LONGEST_REASON]
    return Match(f"envelope-{error.fault}", "deny", f"{text[:1].upper()}{text[1:]}. {error.hint}".strip(), ())


class Refusals:
    """Each is a denied action, so `interlock log` shows it."""

    def __init__(self, home: Home, place: Place) -> None:
        self._home, self._place = home, place
        self._counts: Counter[Fault] = Counter()

    async def record(self, error: EnvelopeError, envelope: str) -> None:
        self._counts[error.fault] += 1
        if self._counts[error.fault] <= MOST_IN_A_PERIOD:
            await self._write(match_for(error), envelope=envelope)

    async def keep_count(self) -> None:
        try:
            while True:
                await asyncio.sleep(_PERIOD_SECONDS)
                await self._sum_up()
        finally:
            await self._sum_up()

    async def _sum_up(self) -> None:
        counts, self._counts = self._counts, Counter()
        for fault, count in counts.items():
            if (more := count - MOST_IN_A_PERIOD) > 0:
                error = EnvelopeError(fault, f"{more:,} more envelopes were refused for this reason")
                await self._write(match_for(error), more=more)

    async def _write(self, match: Match, **links: Any) -> None:
        tool = "interlock node: refused an envelope"
        action = new_action(self._place, RELAYED, tool=tool)
        decision = Decision("deny", (match,), "")
        entry = decision_entry(digest(action), action, (), decision, "denied", tool=tool, **links)
        # On a full disk it must refuse all the same, or the order would wait. The gateway records that.
        with suppress(LedgerError):
            await self._home.ledger.write_async(entry)
