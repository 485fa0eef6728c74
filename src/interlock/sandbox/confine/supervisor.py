"""Serves the calls that the filter hands over: renames, links, and signals to the caller's process group.

It runs in the keeper, which has the command's own view of the files, so no path or symlink can lead it to a
real file.
"""

import ctypes
import errno
import os
import re
import signal
import stat
from contextlib import ExitStack, suppress

from interlock.sandbox.confine import identity, linux, processes
from interlock.sandbox.confine.lift import lift
from interlock.sandbox.confine.seccomp import Call, Filter

_PATH_MAX = 4096
_STORED_OBJECT = re.compile(r"/objects/([0-9a-f]{2}/[0-9a-f]+|pack/(multi-)?pack-[^/]*|info/(?!.*tmp).*)$")
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGSTOP)


class Supervisor:
    def __init__(self, calls: Filter, host_proc: int, inside: processes.Table, *, may_stop: bool) -> None:
        """`may_stop` says that a shell would learn of it if the command stopped, and continue it."""
        self._inside, self._may_stop, self._group = inside, may_stop, os.getpgrp()
        self._calls = calls
        self._proc = host_proc
        self._unanswered: dict[int, Call] = {}

    def serve_one(self) -> None:
        if (received := self._calls.receive()) is None:
            return
        ticket, call = received
        # Before Linux 5.19, a call that a signal interrupted comes again although it has been carried out.
        result: int | None = 0
        if self._unanswered.pop(call.thread, None) != call:
            serve = {"kill": self._signal_group, "link": self._link, "linkat": self._link}
            result = serve.get(call.name, self._rename)(call)
        if not self._calls.answer(ticket, result) and result == 0:
            self._unanswered[call.thread] = call

    def _signal_group(self, call: Call) -> int | None:
        with suppress(ProcessLookupError):
            # A process that has left our group cannot name it to come back, so this does not race.
            if os.getpgid(call.thread) != self._group:
                return None
        number = ctypes.c_int(call.arguments[1]).value
        if self._may_stop or number not in _STOPS:
            group = (each for each in self._inside.alive() if each.group == processes.OUTSIDE)
            self._inside.send(number, group)
        return 0

    def _link(self, call: Call) -> int | None:
        """Make a local `git clone` copy objects, as it does between file systems.

        Linking copies a file up, which gives it another inode number, and git takes that for an attack.
        """
        folder, address = (linux.AT_FDCWD, call.arguments[0]) if call.name == "link" else call.arguments[:2]
        with suppress(OSError, OverflowError):
            source = self._path(call.thread, folder, address)
            if _STORED_OBJECT.search(source):
                with open(os.open(f"{call.thread}/comm", os.O_RDONLY, dir_fd=self._proc), "rb") as name:
                    return errno.EXDEV if name.read() == b"git\n" else None
        return None

    def _rename(self, call: Call) -> int | None:
        """Carry out the rename of a folder. On any failure the kernel gives the caller its own answer."""
        first, second, third, fourth, flags, _ = call.arguments
        if call.name == "rename":
            first, second, third, fourth = linux.AT_FDCWD, first, linux.AT_FDCWD, second
        flags = flags & 0xFFFFFFFF if call.name == "renameat2" else 0
        try:
            source = self._path(call.thread, first, second)
            if not self._is_folder(source) and not flags & linux.RENAME_EXCHANGE:
                return None
            if not self._shares_view(call.thread):
                return None
            return self._move(source, self._path(call.thread, third, fourth), flags)
        except (OSError, OverflowError):
            return None

    def _path(self, thread: int, folder: int, address: int) -> str:
        """A path in the caller's memory, as seen from the host's /proc."""
        memory = os.open(f"{thread}/mem", os.O_RDONLY, dir_fd=self._proc)
        try:
            path = os.fsdecode(os.pread(memory, _PATH_MAX, address).partition(b"\0")[0])
        finally:
            os.close(memory)
        folder = ctypes.c_int(folder).value
        start = "root" if path.startswith("/") else "cwd" if folder == linux.AT_FDCWD else f"fd/{folder}"
        return f"{thread}/{start}/{path.strip('/') or '.'}"

    def _is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(os.stat(path, dir_fd=self._proc, follow_symlinks=False).st_mode)

    def _shares_view(self, thread: int) -> bool:
        """False in a sandbox that the command has made, where paths mean other things."""
        return all(
            os.path.samestat(
                os.stat(f"{thread}/{part}", dir_fd=self._proc), os.stat(f"self/{part}", dir_fd=self._proc)
            )
            for part in ("root", "ns/mnt")
        )

    def _move(self, source: str, target: str, flags: int) -> int | None:
        exchange = flags & linux.RENAME_EXCHANGE
        with ExitStack() as cleanup:
            ends = []
            for path in (source, target):
                above, name = os.path.split(path)
                parent = os.open(above, os.O_PATH | os.O_DIRECTORY, dir_fd=self._proc)
                cleanup.callback(os.close, parent)
                ends.append((parent, name))
            (parent, name), (new_parent, new_name) = ends
            # Trying is the one exact way to learn that a lift is needed and that nothing else is wrong.
            try:
                self._calls.rename(parent, name, new_parent, new_name, flags)
            except OSError as error:
                if error.errno != errno.EXDEV or os.fstat(parent).st_dev != os.fstat(new_parent).st_dev:
                    raise
            else:
                return 0
            identity.override_modes(True)
            cleanup.callback(identity.override_modes, False)
            if not exchange and not self._is_free(target):
                return errno.ENOTEMPTY
            if self._is_folder(source):
                lift(parent, name, self._calls)
            if exchange and self._is_folder(target):
                lift(new_parent, new_name, self._calls)
        return None

    def _is_free(self, path: str) -> bool:
        """An overlay reports a folder that it cannot move before it reports a target that is not empty."""
        try:
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=self._proc)
        except OSError:
            return True
        try:
            return not os.listdir(folder)
        finally:
            os.close(folder)
