"""Commands that last, and the processes that commands leave running."""

import os
from typing import TYPE_CHECKING

from interlock.gate.background import control
from interlock.gate.running.request import Request
from interlock.gate.stages.ending import Ending
from interlock.gate.stages.judge import Start
from interlock.model.report import Report
from interlock.sandbox.confine import Lingering

if TYPE_CHECKING:
    from interlock.gate.background.companion import Companion

_KILLERS = ("kill", "pkill", "killall", "fuser")


def advice(request: Request, errors: str) -> list[str]:
    """For a command that seems to be after the processes of an earlier one, which it cannot see."""
    programs = {os.path.basename(effect.argv[0]) for effect in request.prediction.effects if effect.argv}
    if programs.isdisjoint(_KILLERS) and "already in use" not in errors:
        return []
    jobs = control.jobs(request.home, request.place.workspace)
    if all(job.id == request.id for job in jobs):
        return []
    return ["Earlier commands are still running, and only `interlock stop` can end them. See `interlock ps`."]


class Attendant:
    """Sees one command to its end. It does nothing for the usual one, which is over in a moment."""

    def __init__(self, request: Request, start: Start) -> None:
        self._request = request
        self._start = start
        self._companion: Companion | None = None

    def accompany(self, running: Lingering) -> None:
        """The command lasts, so it may be a server."""
        from interlock.gate.background.companion import Companion

        if self._start.roots and not self._request.dry_run:
            self._companion = Companion.start(self._request, self._start, running)

    def conclude(self, ending: Ending, lingering: Lingering | None) -> Report:
        request, start = self._request, self._start
        live = self._companion.finish() if self._companion else None
        if lingering is None:
            if live is not None:
                live.drop_mirrored()
            return ending.conclude(start, request.prediction.named, dry_run=request.dry_run, job=request.job)
        from interlock.gate.background.watcher import conclude

        return conclude(request, ending, start, live, lingering)

    def close(self) -> None:
        if self._companion is not None:
            self._companion.finish()
