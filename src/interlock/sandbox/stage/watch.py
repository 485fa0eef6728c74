"""Tells which paths in some trees have changed: through inotify, and by looking where that runs out."""

import ctypes
import os
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from interlock.model.change import is_within

Events = dict[str, bool]
"""The paths to look at. True for a folder that is new in its place, with all that it holds."""

_libc = ctypes.CDLL(None)
_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_ONLY_A_FOLDER = 0x7000000
"""Nor a link to one, nor files that have lost their name."""
_ALL = _MODIFY | _ATTRIB | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_HEADER = struct.Struct("iIII")
_POLL_SECONDS = 1.0


def _share_of_watches() -> int:
    """The limit is the user's, and their editor and the server itself need most of it."""
    with suppress(OSError), open("/proc/sys/fs/inotify/max_user_watches") as file:
        return int(file.read()) // 8
    return 1024


class Watch:
    def __init__(
        self, roots: Sequence[str], prefix: str = "", through: Callable[[str], str] | None = None
    ) -> None:
        """The trees lie below `prefix`. `through` gives a folder's name in an overlay's mount, which is
        the only place where kernels before 6.5 report writes."""
        self._roots, self._prefix, self._through = roots, prefix, through
        self._descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._most = _share_of_watches()
        self._watched: dict[int, str] = {}
        self._polled: dict[str, dict[str, tuple[int, int | None]]] = {}
        self._next_poll = 0.0
        self._events: Events = dict.fromkeys(roots, True)
        for root in roots:
            self._add(root)

    @property
    def descriptors(self) -> list[int]:
        return [self._descriptor] * (self._descriptor >= 0)

    @property
    def next_poll(self) -> float:
        """When, by the monotonic clock, to call `events` although no descriptor is readable."""
        return self._next_poll if self._polled else float("inf")

    def events(self, *, thorough: bool = False) -> Events:
        """Since the last call. A root stands for a stretch about which nothing is known."""
        for number, mask, name in self._read():
            folder = self._watched.get(number)
            if mask & _OVERFLOW:
                for root in self._roots:
                    self._note(root, arrived=True)
            elif mask & _IGNORED:
                self._watched.pop(number, None)
            elif folder is not None:
                path = f"{folder}/{name}" if name else folder
                if mask & _IS_FOLDER and mask & _MOVED_FROM:
                    self._forget(path)
                self._note(path, arrived=bool(mask & _IS_FOLDER and mask & (_CREATE | _MOVED_TO)))
        if self._polled and (thorough or time.monotonic() >= self._next_poll):
            self._poll()
        events, self._events = self._events, {}
        return events

    def _read(self) -> Iterator[tuple[int, int, str]]:
        data = b""
        with suppress(OSError):
            data = os.read(self._descriptor, 8 << 20)
        at = 0
        while at < len(data):
            number, mask, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            yield number, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))

    def _note(self, path: str, *, arrived: bool) -> None:
        self._events[path] = arrived or self._events.get(path, False)
        if arrived:
            self._add(path)

    def _add(self, top: str) -> None:
        # Level by level, so that it is the depths of node_modules that go without a watch.
        folders = deque([top])
        while folders:
            folder = folders.popleft()
            location = self._prefix + folder
            with suppress(OSError):
                if os.path.islink(location):
                    continue
                if not self._watch(folder, location, _ALL):
                    self._polled[folder] = _listing(location)
                elif self._through is not None:
                    self._watch(folder, self._through(folder), _MODIFY)
                with os.scandir(location) as items:
                    folders += (
                        f"{folder}/{item.name}" for item in items if item.is_dir(follow_symlinks=False)
                    )

    def _watch(self, folder: str, location: str, mask: int) -> bool:
        if len(self._watched) >= self._most:
            return False
        number: int = _libc.inotify_add_watch(self._descriptor, os.fsencode(location), mask | _ONLY_A_FOLDER)
        if number >= 0:
            self._watched[number] = folder
        return number >= 0

    def _forget(self, top: str) -> None:
        for number in [number for number, folder in self._watched.items() if is_within(folder, top)]:
            _libc.inotify_rm_watch(self._descriptor, number)
            del self._watched[number]

    def _poll(self) -> None:
        began = time.monotonic()
        for folder, old in list(self._polled.items()):
            try:
                new = self._polled[folder] = _listing(self._prefix + folder)
            except OSError:
                new = {}
                del self._polled[folder]
            for name in old.keys() | new.keys():
                before, now = old.get(name, (0, None)), new.get(name, (0, None))
                if before != now:
                    self._note(f"{folder}/{name}", arrived=now[1] not in (None, before[1]))
        # However large the tree, looking takes a twentieth of the time at most.
        self._next_poll = time.monotonic() + max(_POLL_SECONDS, 20 * (time.monotonic() - began))


def _listing(folder: str) -> dict[str, tuple[int, int | None]]:
    """For each name its ctime, and its inode if it is a folder."""
    found = {}
    with os.scandir(folder) as items:
        for item in items:
            with suppress(FileNotFoundError):
                status = item.stat(follow_symlinks=False)
                found[item.name] = (
                    status.st_ctime_ns,
                    status.st_ino if item.is_dir(follow_symlinks=False) else None,
                )
    return found
