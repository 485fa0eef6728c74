"""When a background process's writes land: soon after a burst, and ever more rarely if they never stop."""

_QUIET_SECONDS = 0.15
_LONGEST_BURST_SECONDS = 2.0
_FIRST_GAP, _LONGEST_GAP, _LONGEST_LOG_GAP = 0.25, 30.0, 60.0


class Pace:
    def __init__(self, now: float) -> None:
        self._landed = self._latest = now
        self._first: float | None = None
        self._gap = self._log_gap = _FIRST_GAP

    def wrote(self, now: float) -> None:
        self._first, self._latest = self._first or now, now

    def prompted(self) -> None:
        """Someone has edited the workspace, and will be waiting for what comes of that."""
        self._gap = _FIRST_GAP

    def due(self, *, only_logs: bool) -> float:
        if self._first is None:
            return float("inf")
        over = min(self._latest + _QUIET_SECONDS, self._first + _LONGEST_BURST_SECONDS)
        return max(over, self._landed + (self._log_gap if only_logs else self._gap))

    def settled(self) -> None:
        self._first = None

    def landed(self, now: float, *, only_logs: bool) -> None:
        if only_logs:
            self._log_gap = min(2 * self._log_gap, _LONGEST_LOG_GAP)
        elif now - self._landed > 2 * self._gap + 2 * _LONGEST_BURST_SECONDS:
            self._gap = _FIRST_GAP
        else:
            self._gap = min(2 * self._gap, _LONGEST_GAP)
        self._landed = now
