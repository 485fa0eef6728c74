"""The system calls that Python does not wrap."""

import ctypes
import fcntl
import os
import select
import signal
import struct
from collections.abc import Iterable, Mapping

NEW_MOUNT, NEW_UTS, NEW_IPC = 0x20000, 0x4000000, 0x8000000
NEW_USER, NEW_PID, NEW_NET = 0x10000000, 0x20000000, 0x40000000
MS_REMOUNT, MS_REC, MS_UNBINDABLE, MS_PRIVATE = 0x20, 0x4000, 0x20000, 0x40000
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4
RENAME_EXCHANGE = 2
AT_FDCWD = -100

FILE_CAPABILITIES = 0b11011
"""CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER and CAP_FSETID."""
CAP_SYS_PTRACE = 1 << 19

_AT_NOFOLLOW, _AT_NO_AUTOMOUNT, _AT_EMPTY_PATH, _AT_RECURSIVE = 0x100, 0x800, 0x1000, 0x8000
# Calls this recent have the same number on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442

_libc = ctypes.CDLL(None, use_errno=True)

Argument = int | str | bytes | None


def _call(name: str, *arguments: Argument) -> int:
    words = [
        ctypes.c_long(each) if isinstance(each, int) else each and os.fsencode(each) for each in arguments
    ]
    result: int = getattr(_libc, name)(*words)
    if result == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


def syscall(number: int, *arguments: Argument) -> int:
    return _call("syscall", number, *arguments)


def unshare(namespaces: int) -> None:
    _call("unshare", namespaces)


def join(pidfd: int, namespaces: int) -> None:
    _call("setns", pidfd, namespaces)


def fd_path(fd: int) -> str:
    """A name for an open file that holds no comma or colon, and that no rename can redirect."""
    return f"/proc/self/fd/{fd}"


def mount(kind: str | None, target: str, options: str | None = None, flags: int = 0) -> None:
    _call("mount", kind, target, kind, flags, options)


def overlay(target: str, options: str, *folders: str) -> None:
    """`options` has a {} for each folder."""
    opened: list[int] = []
    try:
        opened.extend(os.open(folder, os.O_PATH) for folder in folders)
        mount("overlay", target, options.format(*map(fd_path, opened)))
    finally:
        for fd in opened:
            os.close(fd)


def unmount(path: str) -> None:
    lazily = 2
    _call("umount2", path, lazily)


def clone_mount(path: str) -> int:
    """A detached copy of what is at `path`, with the mounts beneath it. Wakes no automounter."""
    flags = 1 | os.O_CLOEXEC | _AT_RECURSIVE | _AT_NO_AUTOMOUNT | _AT_NOFOLLOW
    return syscall(_OPEN_TREE, AT_FDCWD, path, flags)


def attach_mount(tree: int, target: int) -> None:
    both_by_descriptor = 0x44
    syscall(_MOVE_MOUNT, tree, b"", target, b"", both_by_descriptor)


def restrict_mounts(tree: int, attributes: int) -> None:
    """Set attributes on a mount and all beneath it, without entering any of their file systems."""
    change = struct.pack("4Q", attributes, 0, 0, 0)
    syscall(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, change, len(change))


def make_writable(one_mount: int) -> None:
    change = struct.pack("4Q", 0, READ_ONLY, 0, 0)
    syscall(_MOUNT_SETATTR, one_mount, b"", _AT_EMPTY_PATH, change, len(change))


def open_beneath(folder: int, path: str) -> int:
    """An O_PATH descriptor for `path`, taking `folder` as the root and following no symlink."""
    no_symlinks, in_root = 0x04, 0x10
    how = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, no_symlinks | in_root)
    return syscall(_OPENAT2, folder, path, how, len(how))


def _prctl(option: int, value: int) -> None:
    _call("prctl", option, value, 0, 0, 0)


def die_with_parent() -> None:
    _prctl(1, signal.SIGKILL)


def outlive_parent() -> None:
    _prctl(1, 0)


def die_with_pipe(read_end: int) -> None:
    """Be killed when the last copy of the other end is closed, even while stopped."""
    fcntl.fcntl(read_end, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
    if wait_for([read_end], 0):
        os._exit(0)


def wait_for(descriptors: Iterable[int], seconds: float | None = None) -> list[int]:
    """Those that are readable or closed. Unlike `select`, this takes any number."""
    return list(poll(dict.fromkeys(descriptors, select.POLLIN), seconds))


def poll(interests: Mapping[int, int], seconds: float | None) -> dict[int, int]:
    watch = select.poll()
    for fd, wanted in interests.items():
        watch.register(fd, wanted)
    return dict(watch.poll(None if seconds is None else min(max(0, seconds), 86_400) * 1000))


def open_descriptors() -> set[int]:
    """And one that was open only for the listing."""
    return set(map(int, os.listdir("/proc/self/fd")))


def close_all_but(*kept: int) -> None:
    """The three streams stay too."""
    for fd in open_descriptors().difference(kept, range(3)):
        os.closerange(fd, fd + 1)


def retitle(title: bytes) -> None:
    """Stop showing the words and variables of the process that this one was forked from."""
    start, end, first_variable, last = map(int, read("/proc/self/stat").rpartition(b")")[2].split()[45:49])
    ctypes.memset(first_variable, 0, last - first_variable)
    ctypes.memmove(start, title[: end - start - 1].ljust(end - start, b"\0"), end - start)


def forbid_new_privileges() -> None:
    _prctl(38, 1)


def adopt_orphans() -> None:
    _prctl(36, 1)


def bound_capabilities(kept: int) -> None:
    """Limit the capabilities that any program started from here can have."""
    last = int(read("/proc/sys/kernel/cap_last_cap"))
    for capability in range(last + 1):
        if not kept >> capability & 1:
            _prctl(24, capability)


def set_capabilities(effective: int, permitted: int) -> None:
    version = 0x20080522
    _call("capset", struct.pack("Ii", version, 0), struct.pack("6I", effective, permitted, 0, 0, 0, 0))


def signal_descriptor(numbers: Iterable[int]) -> int:
    mask = struct.pack("Q120x", sum(1 << number - 1 for number in numbers))
    return _call("signalfd", -1, mask, os.O_CLOEXEC | os.O_NONBLOCK)


def read(path: str, folder: int | None = None) -> bytes:
    with open(os.open(path, os.O_RDONLY, dir_fd=folder), "rb", buffering=0) as file:
        return file.readall()


def write(path: str, content: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(content)
