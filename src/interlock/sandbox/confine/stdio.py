"""The three descriptors that the command inherits."""

import fcntl
import gc
import os
import signal
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux

_NAMES = ("stdin", "stdout", "stderr")


def fill_closed() -> None:
    """Keep our own descriptors from taking the place of a closed stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def discard(*streams: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    for stream in set(streams) - {null}:
        os.dup2(null, stream, inheritable=stream <= 2)
    os.close(null)


def detach(kept: Collection[int]) -> None:
    """In a fork: give up all share in the parent's streams, terminal, folder and locks."""
    gc.freeze()
    os.setsid()
    os.chdir("/")
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Replaced and not closed: an inherited object may yet close its number.
    discard(*linux.open_descriptors().difference(kept))


def needs_seal(stream: int) -> bool:
    """Whether it would give more than it was opened for.

    Through /proc/self/fd, a file can be opened again with all the rights that its mount allows.
    """
    found, flags, name = os.fstat(stream), fcntl.fcntl(stream, fcntl.F_GETFL), _NAMES[stream]
    if stat.S_ISDIR(found.st_mode) or flags & os.O_PATH:
        raise SandboxError(
            f"the sandbox cannot start: {name} is a folder or a bare path, which would lead out of it",
            hint=f"Redirect {name} to a file, a pipe or /dev/null.",
        )
    if not ((stat.S_ISREG(found.st_mode) and found.st_nlink) or stat.S_ISBLK(found.st_mode)):
        return False
    changeable = found.st_uid == os.geteuid() or os.access(linux.fd_path(stream), os.W_OK)
    return changeable and flags & os.O_ACCMODE == os.O_RDONLY


def seal(streams: Iterable[int]) -> dict[int, int]:
    """In the keeper: swap each for itself on a read-only mount. Returns the originals, by stream."""
    originals = {}
    for fd in streams:
        originals[fd] = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
        try:
            _reopen_read_only(fd)
        except OSError as error:
            raise SandboxError(
                f"the sandbox cannot start: the file on {_NAMES[fd]} cannot be made read-only ({error})",
                hint="Pipe it in: cat FILE | interlock run ...",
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
