"""Keeps the index current and verifies the ledger, for as long as a gateway serves.

Both happen in child processes of the lowest priority. On a thread they would take the interpreter's lock
from every decision.
"""

import math
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.gate.actions import now_ms
from interlock.gate.activity.chores import Done
from interlock.gate.activity.index import NEAR, Index
from interlock.gate.home import Home
from interlock.gate.reading import listing
from interlock.model.errors import InterlockError

_PROGRAM = (
    "import sys; sys.path.insert(0, sys.argv[1]); "
    "from interlock.gate.activity.chores import main; main(*sys.argv[2:])"
)
_LOOK_SECONDS = 2
_RETRY_SECONDS = 60
_RUSH_PER_SECOND = 500
_LULL_SECONDS = 10
_FRESH_MS = 15 * 60_000


class Verification(Struct, frozen=True, kw_only=True):
    """The latest result since the gateway started. None is stored, since a stored one could be forged.

    `verified` covers the first `records` records as they were at `time`, and the ledger has `size` now.
    `failed` has the `problem`, which names the first bad record where it can. `unknown` has one if the
    check could not be made.
    """

    state: Literal["unknown", "verified", "failed"] = "unknown"
    running: bool = False
    records: int = 0
    size: int = 0
    time: int | None = None
    problem: str = ""
    hint: str = ""


class Upkeep:
    """Nothing is opened or started before it is entered or asked."""

    def __init__(self, home: Home) -> None:
        self.index = Index(home)
        self._home = home
        self._lock, self._ended = threading.Lock(), threading.Event()
        self._children: set[subprocess.Popen[bytes]] = set()
        self._verification, self._checkpoint = Verification(), b""

    def __enter__(self) -> None:
        threading.Thread(target=self._follow, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._ended.set()
            for child in self._children:
                child.kill()
                child.wait()

    def _follow(self) -> None:
        """Even the lowest priority shares the disk, so in a rush it waits unless someone is looking."""
        pause, size, looked, rushed = _LOOK_SECONDS, 0, time.monotonic(), -math.inf
        while not self._ended.wait(pause):
            pause = _RETRY_SECONDS
            with suppress(InterlockError):  # The next search meets the same error, and shows it.
                now, grown = time.monotonic(), listing.ledger_size(self._home)
                if grown - size > _RUSH_PER_SECOND * (now - looked):
                    rushed = now
                size, looked = grown, now
                is_due = now - rushed > _LULL_SECONDS or now - self.index.wanted < _LULL_SECONDS
                is_far = is_due and size > NEAR and self.index.progress().behind > NEAR
                if not is_far or not self._run("index").problem:
                    pause = _LOOK_SECONDS

    def verification(self, *, again: bool = False) -> Verification:
        """Answers at once, and starts a check if the last is old."""
        with self._lock:
            last = self._verification
            if not last.running and (again or last.time is None or abs(now_ms() - last.time) > _FRESH_MS):
                last = self._verification = replace(last, running=True)
                threading.Thread(target=self._verify, daemon=True).start()
        size = listing.ledger_size(self._home)
        if last.state == "verified" and size < last.records:
            problem = f"the ledger went back from {last.records} records to {size}"
            last = replace(last, state="failed", problem=problem)
        return replace(last, size=size)

    def _verify(self) -> None:
        """Each check also shows that the ledger extends the one that was last verified."""
        began = now_ms()
        done = self._run("verify", self._checkpoint)
        with self._lock:
            if not done.problem:
                self._checkpoint = done.checkpoint
                self._verification = Verification(state="verified", records=done.records, time=began)
            elif done.is_tampered or self._verification.state != "failed":
                state: Literal["failed", "unknown"] = "failed" if done.is_tampered else "unknown"
                self._verification = Verification(
                    state=state, time=began, problem=done.problem, hint=done.hint
                )
            else:  # A check that could not be made does not clear a failure.
                self._verification = replace(self._verification, running=False, time=began)

    def _run(self, chore: str, feed: bytes = b"") -> Done:
        # Isolated, because the current folder is a workspace that agents write to.
        argv = [sys.executable, "-I", "-X", "utf8", "-c", _PROGRAM, str(Path(__file__).parents[3])]
        argv += [chore, os.path.abspath(self._home.path)]
        try:
            with self._lock:
                if self._ended.is_set():
                    return Done(problem="the gateway is stopping")
                child = subprocess.Popen(
                    argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
                self._children.add(child)
            output, _ = child.communicate(feed)
            with self._lock:
                self._children.discard(child)
            return msgspec.json.decode(output, type=Done)
        except (OSError, ValueError):
            return Done(problem="the check did not run to its end", hint="Run `interlock ledger verify`.")
