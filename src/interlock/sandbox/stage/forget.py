"""Makes an overlay look at its lower layer anew.

It can neither list nor remove a folder that it remembers and that has since been removed below it. Only a
remount makes it forget, and that takes the rights of the user namespace that mounted it.
"""

import fcntl
import os
from collections.abc import Iterable
from contextlib import suppress

from interlock.sandbox.confine import linux

_GET_PARENT = 0xB702
_FSCONFIG, _FSPICK = 431, 433
_EMPTY_PATH, _RECONFIGURE = 8, 7


def forget(mount: int, pids: Iterable[int]) -> None:
    """Of all that is not open. `pids` are processes that use the mount."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        for pid in pids:
            with suppress(OSError):
                linux.join(_outermost_namespace(pid), 0)
                break
        linux.unshare(linux.NEW_MOUNT)
        linux.syscall(_FSCONFIG, linux.syscall(_FSPICK, mount, b"", _EMPTY_PATH), _RECONFIGURE, None, None, 0)
    finally:
        os._exit(0)


def _outermost_namespace(pid: int) -> int:
    own, namespace = os.stat("/proc/self/ns/user"), os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    while not os.path.samestat(own, os.fstat(parent := fcntl.ioctl(namespace, _GET_PARENT))):
        namespace = parent
    return namespace
