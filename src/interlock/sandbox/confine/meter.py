"""Measures what a command uses, against its limits."""

import os
import time
from contextlib import ExitStack, suppress

from interlock.model.report import Usage
from interlock.sandbox.confine.processes import Table
from interlock.sandbox.confine.spec import Spec

_FIRST_SECONDS, _PERIOD_SECONDS = 0.05, 0.25
_LOOKING_SHARE = 0.02
"""Of the time, at most."""
_BLIND_SECONDS = 30
"""Other programs may free as much disk as the stage takes, so it is measured this often regardless."""


def limit_hint(what: str, setting: str) -> str:
    return f"The command {what}; a person can raise `{setting}` under [limits] in the policy."


class Meter:
    def __init__(self, spec: Spec, table: Table) -> None:
        self._limits, self._table = spec.limits, table
        self.uppers = [layer.upper for layer in spec.layers]
        self._began = self._measured = time.monotonic()
        self._room = self._free_bytes() - (self._limits.stage_megabytes << 20)
        """While this much disk is free, the stage is within its limit."""
        self.due = self._began + _FIRST_SECONDS
        self.cpu_milliseconds = self.peak_memory_bytes = 0

    def overdue(self) -> str | None:
        if 0 < (seconds := self._limits.seconds) <= time.monotonic() - self._began:
            return limit_hint(f"was ended after {seconds} s", "seconds")
        return None

    def excess(self) -> str | None:
        """Take a sample, and name the limit that is passed, if any."""
        began = time.monotonic()
        found = self._sample()
        now = time.monotonic()
        self.due = now + min(max(_PERIOD_SECONDS, (now - began) / _LOOKING_SHARE), 5)
        return found

    def _sample(self) -> str | None:
        limits, alive = self._limits, self._table.alive()
        memory = sum(process.memory_bytes for process in alive)
        if 0 < limits.memory_megabytes << 20 < memory:
            memory = sum(map(self._table.fair_memory, alive))
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory)
        if 0 < limits.memory_megabytes << 20 < memory:
            return limit_hint(
                f"was ended for using over {limits.memory_megabytes} MB of memory", "memory_megabytes"
            )
        if 0 < limits.processes < sum(process.threads for process in alive):
            return limit_hint(
                f"was ended for having over {limits.processes} processes and threads", "processes"
            )
        free = self._free_bytes()
        if limits.stage_megabytes and (
            free < self._room or time.monotonic() > self._measured + _BLIND_SECONDS
        ):
            left = (limits.stage_megabytes << 20) - self._stage_bytes()
            self._room, self._measured = free - left, time.monotonic()
            if left < 0:
                return limit_hint(
                    f"was ended for writing over {limits.stage_megabytes} MB", "stage_megabytes"
                )
        return None

    def _free_bytes(self) -> int:
        with suppress(OSError, IndexError):
            disk = os.statvfs(self.uppers[0])
            return disk.f_bfree * disk.f_frsize
        return 0

    def _stage_bytes(self) -> int:
        total, folders = 0, list(self.uppers)
        while folders:
            with suppress(OSError), ExitStack() as stack:
                # Through a descriptor, the kernel does not walk the whole path again for each file.
                stack.callback(os.close, opened := os.open(folder := folders.pop(), os.O_DIRECTORY))
                for entry in stack.enter_context(os.scandir(opened)):
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(f"{folder}/{entry.name}")
                    else:
                        found = entry.stat(follow_symlinks=False)
                        total += min(found.st_size, found.st_blocks * 512) // max(found.st_nlink, 1)
        return total

    def usage(self) -> Usage:
        milliseconds = round((time.monotonic() - self._began) * 1000)
        return Usage(milliseconds, self.cpu_milliseconds, self.peak_memory_bytes, self._stage_bytes())
