"""The system call filter, and the channel on which it hands calls to a supervisor."""

import errno
import fcntl
import os
import struct
from contextlib import suppress

from msgspec import Struct

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bpf, linux
from interlock.sandbox.confine.bpf import ALLOW, FAIL, KILL, NOTIFY, Rule

_AF_VSOCK, _IOPRIO_PGRP = 40, 2
# The supervisor is under the filter too, and marks its own calls in the unused sixth argument.
# The mark is no secret: a command that copies it only loses the repair.
_OWN_CALL = 0x1A7E10CC

_RULES = [
    *(Rule(call, ALLOW, 5, _OWN_CALL) for call in ("renameat2", "linkat")),
    *(Rule(call, NOTIFY) for call in ("rename", "renameat", "renameat2", "link", "linkat")),
    # On a terminal the command shares its caller's process group, and these three can address that group.
    Rule("kill", NOTIFY, 0, 0),
    Rule("setpriority", FAIL | errno.EPERM, 0, os.PRIO_PGRP),
    Rule("ioprio_set", FAIL | errno.EPERM, 0, _IOPRIO_PGRP),
    *(Rule("ioctl", FAIL | errno.EPERM, 1, request) for request in bpf.TYPING),
    # A network namespace does not confine the sockets that reach a virtual machine's host.
    Rule("socket", FAIL | errno.EAFNOSUPPORT, 0, _AF_VSOCK),
    # Programs take this for an old kernel, and do without.
    *(Rule(call, FAIL | errno.ENOSYS) for call in bpf.UNFILTERED),
]

_NEW_LISTENER, _WAIT_KILLABLE = 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104


class Call(Struct, frozen=True):
    """A system call that waits for the supervisor."""

    thread: int
    name: str
    arguments: tuple[int, ...]


class Filter:
    """Installed on this process and everything that it starts from now on."""

    def __init__(self) -> None:
        if not bpf.is_supported():
            raise SandboxError(
                f"the sandbox cannot start: it does not support this Python on {os.uname().machine}",
                hint="Use a 64-bit Python on x86_64 or aarch64.",
            )
        self._numbers = bpf.numbers()
        self._names = {number: name for name, number in self._numbers.items()}
        try:
            self.listener = bpf.install(_RULES, foreign=KILL, flags=_NEW_LISTENER | _WAIT_KILLABLE)
        except OSError:
            # Before Linux 5.19 a signal can interrupt a call that the supervisor has begun to serve.
            self.listener = bpf.install(_RULES, foreign=KILL, flags=_NEW_LISTENER)
        with suppress(OSError):
            fcntl.ioctl(self.listener, _SET_FLAGS, 1)  # Since Linux 6.6: hand over on the same CPU.

    def receive(self) -> tuple[int, Call] | None:
        """The next call with its ticket, or None if its caller has gone."""
        buffer = bytearray(80)
        try:
            fcntl.ioctl(self.listener, _RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        ticket, thread, number, *arguments = struct.unpack("QI4xi12x6Q", buffer)
        return ticket, Call(thread, self._names[number], tuple(arguments))

    def answer(self, ticket: int, result: int | None) -> bool:
        """Give 0 or an error number, or None to let the kernel make the call. False if nobody waits."""
        try:
            fcntl.ioctl(self.listener, _SEND, struct.pack("QqiI", ticket, 0, -(result or 0), result is None))
        except FileNotFoundError:
            return False
        return True

    def rename(self, folder: int, name: str, new_folder: int, new_name: str, flags: int = 0) -> None:
        """Rename without asking the supervisor, which would wait for itself."""
        linux.syscall(self._numbers["renameat2"], folder, name, new_folder, new_name, flags, _OWN_CALL)

    def link(self, folder: int, name: str, new_folder: int, new_name: str) -> None:
        """Likewise."""
        linux.syscall(self._numbers["linkat"], folder, name, new_folder, new_name, 0, _OWN_CALL)
