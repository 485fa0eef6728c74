"""Recognises a client that cannot send a proxy password, such as Maven or a browser."""

import os
import socket
import sys
from contextlib import suppress
from pathlib import Path

_LOCAL, _REMOTE, _INODE = 1, 2, 9


def has_credential(client: socket.socket, credential: bytes) -> bool:
    """Whether the other end belongs to a process that has the credential in its environment."""
    ends = _as_listed(*client.getpeername()), _as_listed(*client.getsockname())
    # Newest first, where a running command's processes mostly are.
    for pid in sorted(filter(str.isdecimal, os.listdir("/proc")), key=int, reverse=True):
        process = Path("/proc", pid)
        with suppress(OSError):
            if credential in (process / "environ").read_bytes() and _holds(process, *ends):
                return True
    return False


def _as_listed(address: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(address), sys.byteorder):08X}:{port:04X}"


def _holds(process: Path, local: str, remote: str) -> bool:
    # Java reaches an IPv4 address through an IPv6 socket, which is listed with a prefix.
    mapped = f"{0:016X}{int.from_bytes(bytes([0, 0, 255, 255]), sys.byteorder):08X}"
    rows = (
        line.split()
        for table in (process / "net").glob("tcp*")
        for line in table.read_text().splitlines()
        if local in line
    )
    sockets = {
        f"socket:[{row[_INODE]}]"
        for row in rows
        if (row[_LOCAL].removeprefix(mapped), row[_REMOTE].removeprefix(mapped)) == (local, remote)
    }
    for descriptor in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(descriptor) in sockets:
                return True
    return False
