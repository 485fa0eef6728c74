"""Whether a client lives in the same conditions as the daemon.

Descriptors, a folder and variables can be handed over. These cannot, and a command must not escape them.
"""

import os
import re
from functools import cache

_IDENTITY = re.compile(rb"(?m)^(?:Uid|Gid|Groups|Cap\w+|NoNewPrivs|Seccomp\w*):.*$")
_SCHEDULING = re.compile(rb"(?m)^Cpus_allowed:.*$")
_UMASK = re.compile(rb"(?m)^Umask:\s*(\d+)$")


def _read(path: str) -> bytes:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 1 << 16)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _view(process: str, status: bytes) -> object:
    """What decides which files a process sees and may use."""
    spaces = [os.readlink(f"{process}/ns/{name}") for name in ("mnt", "user", "pid")]
    return (
        _IDENTITY.findall(status),
        spaces,
        os.stat(f"{process}/root")[1:3],
        _read(f"{process}/attr/current"),
    )


def _inheritance(process: str, status: bytes) -> object:
    """What else a command would inherit."""
    fields = _read(f"{process}/stat").rpartition(b")")[2].split()
    terminal, niceness, policy = fields[4], fields[16], fields[38]
    limits, group, network = (
        _read(f"{process}/limits"),
        _read(f"{process}/cgroup"),
        os.readlink(f"{process}/ns/net"),
    )
    return terminal, niceness, policy, _SCHEDULING.findall(status), limits, group, network


@cache
def _own() -> tuple[object, object]:
    status = _read("/proc/self/status")
    return _view("/proc/self", status), _inheritance("/proc/self", status)


def umask_if_alike(pid: int, *, runs_a_command: bool) -> int | None:
    """The client's umask, or None if it must do the work itself."""
    process = f"/proc/{pid}"
    status = _read(f"{process}/status")
    view, inheritance = _own()
    try:
        if _view(process, status) != view or (
            runs_a_command and _inheritance(process, status) != inheritance
        ):
            return None
    except (OSError, IndexError):
        return None
    return int(found[1], 8) if (found := _UMASK.search(status)) else None
