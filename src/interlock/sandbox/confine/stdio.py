"""The three descriptors that the command inherits."""

import fcntl
import os
import select
import signal
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux

_TAIL_BYTES = 16_384
_NAMES = ("stdin", "stdout", "stderr")


def fill_closed() -> None:
    """Keep our own descriptors from taking the place of a closed stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def seal() -> dict[int, int]:
    """In the keeper: stop each stream from giving more than it was opened for.

    Through /proc/self/fd, a file can be opened again with all the rights that its mount allows. So one that
    is open for reading is swapped for itself on a read-only mount. Returns the originals, by stream.
    """
    originals = {}
    for fd, name in enumerate(_NAMES):
        found, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
        if stat.S_ISDIR(found.st_mode) or flags & os.O_PATH:
            raise SandboxError(
                f"the sandbox cannot start: {name} is a folder or a bare path, which would lead out of it",
                hint=f"redirect {name} to a file, a pipe or /dev/null",
            )
        has_content = (stat.S_ISREG(found.st_mode) and found.st_nlink) or stat.S_ISBLK(found.st_mode)
        changeable = found.st_uid == os.geteuid() or os.access(linux.fd_path(fd), os.W_OK)
        if has_content and changeable and flags & os.O_ACCMODE == os.O_RDONLY:
            originals[fd] = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
            try:
                _reopen_read_only(fd)
            except OSError as error:
                raise SandboxError(
                    f"the sandbox cannot start: the file on {name} cannot be made read-only ({error})",
                    hint="pipe it in: cat FILE | interlock run ...",
                ) from error
    return originals


def _reopen_read_only(fd: int) -> None:
    mount = linux.clone_mount(os.readlink(linux.fd_path(fd)))
    if not os.path.sameopenfile(fd, mount):
        raise OSError("it has been replaced")
    copy = os.open(linux.fd_path(mount), os.O_RDONLY)
    linux.restrict_mounts(mount, linux.READ_ONLY | linux.NO_DEVICES)
    copy_position(fd, copy)
    os.dup2(copy, fd)
    os.close(copy)
    os.close(mount)


def copy_position(source: int, target: int) -> None:
    with suppress(OSError):
        os.lseek(target, os.lseek(source, 0, os.SEEK_CUR), os.SEEK_SET)


@contextmanager
def terminal() -> Iterator[bool]:
    """Yield whether there is a controlling terminal, and take it back from a shell that ran inside."""
    try:
        fd = os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        fd = None
    try:
        yield fd is not None
    finally:
        if fd is not None:
            with suppress(OSError):
                _reclaim(fd)
            os.close(fd)


def _reclaim(terminal: int) -> None:
    try:
        os.killpg(os.tcgetpgrp(terminal), 0)
    except ProcessLookupError:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        try:
            os.tcsetpgrp(terminal, os.getpgrp())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class ErrorTail:
    """Keeps the end of the command's stderr, to explain a failure by.

    A file is read back afterwards, a pipe or socket is relayed, and a terminal is left alone.
    """

    def __init__(self) -> None:
        found = os.fstat(2)
        self._file_start = found.st_size if stat.S_ISREG(found.st_mode) else None
        self._tail = b""
        self._pending = memoryview(b"")
        self._source: int | None = None
        self.redirections: dict[int, int] = {}
        """What the command gets in place of our streams."""
        if stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode):
            self._source, sink = os.pipe()
            # One pipe for both keeps their order.
            self.redirections = dict.fromkeys((1, 2) if os.path.sameopenfile(1, 2) else (2,), sink)

    def handed_over(self) -> None:
        for sink in set(self.redirections.values()):
            os.close(sink)
        self.redirections = {}

    def interests(self) -> dict[int, int]:
        """The poll events to wait for: none, once everything is relayed."""
        if self._source is None:
            return {}
        return {2: select.POLLOUT} if self._pending else {2: 0, self._source: select.POLLIN}

    def advance(self, events: dict[int, int]) -> None:
        if events.get(2, 0) & ~select.POLLOUT:
            self.close()  # The reader has gone, and the command's next write must find that out.
        elif 2 in events:
            try:
                # No more than this is sure not to block, and signals must be heard meanwhile.
                self._pending = self._pending[os.write(2, self._pending[: select.PIPE_BUF]) :]
            except BlockingIOError:
                pass
            except OSError:
                self.close()
        elif self._source is not None and self._source in events:
            chunk = os.read(self._source, 65_536)
            self._pending, self._tail = memoryview(chunk), (self._tail + chunk)[-_TAIL_BYTES:]
            if not chunk:
                self.close()

    def close(self) -> None:
        self.handed_over()
        if self._source is not None:
            os.close(self._source)
            self._source = None

    def text(self) -> str:
        if self._file_start is not None:
            with suppress(OSError), open(linux.fd_path(2), "rb") as file:
                file.seek(max(self._file_start, os.fstat(2).st_size - _TAIL_BYTES))
                self._tail = file.read(_TAIL_BYTES)
        return os.fsdecode(self._tail)
