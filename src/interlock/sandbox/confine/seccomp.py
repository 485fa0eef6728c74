"""The system call filter, and the channel on which it hands calls to a supervisor."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress

from msgspec import Struct

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_NUMBERS = {
    "ioctl": (16, 29),
    "socket": (41, 198),
    "kill": (62, 129),
    "rename": (82, None),
    "link": (86, None),
    "setpriority": (141, 140),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "ioprio_set": (251, 30),
    "renameat": (264, 38),
    "linkat": (265, 37),
    "renameat2": (316, 276),
    "seccomp": (317, 277),
    "io_uring_setup": (425, 425),
}

_ALLOW, _NOTIFY, _FAIL, _KILL = 0x7FFF0000, 0x7FC00000, 0x50000, 0x80000000
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_X32_CALLS = 0x40000000
_TIOCSTI, _TIOCLINUX, _AF_VSOCK = 0x5412, 0x541C, 40
# The supervisor is under the filter too, and marks its own calls in the unused sixth argument.
# The mark is no secret: a command that copies it only loses the repair.
_OWN_CALL = 0x1A7E10CC

# For each call: the argument that decides, the verdict for some of its values, and the verdict otherwise.
_RULES: dict[str, tuple[int, dict[int, int], int]] = {
    "rename": (0, {}, _NOTIFY),
    "renameat": (0, {}, _NOTIFY),
    "renameat2": (5, {_OWN_CALL: _ALLOW}, _NOTIFY),
    "link": (0, {}, _NOTIFY),
    "linkat": (5, {_OWN_CALL: _ALLOW}, _NOTIFY),
    # On a terminal the command shares its caller's process group, and these three can address that group.
    "kill": (0, {0: _NOTIFY}, _ALLOW),
    "setpriority": (0, {os.PRIO_PGRP: _FAIL | errno.EPERM}, _ALLOW),
    "ioprio_set": (0, {2: _FAIL | errno.EPERM}, _ALLOW),
    # These type into the user's terminal.
    "ioctl": (1, {_TIOCSTI: _FAIL | errno.EPERM, _TIOCLINUX: _FAIL | errno.EPERM}, _ALLOW),
    # A network namespace does not confine the sockets that reach a virtual machine's host.
    "socket": (0, {_AF_VSOCK: _FAIL | errno.EAFNOSUPPORT}, _ALLOW),
    # What goes through a ring passes no filter. Programs fall back to plain calls.
    "io_uring_setup": (0, {}, _FAIL | errno.ENOSYS),
    "add_key": (0, {}, _FAIL | errno.ENOSYS),
    "request_key": (0, {}, _FAIL | errno.ENOSYS),
    "keyctl": (0, {}, _FAIL | errno.ENOSYS),
}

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
        machine = os.uname().machine
        if machine not in _ARCHITECTURES or struct.calcsize("P") != 8:
            raise SandboxError(
                f"the sandbox cannot start: it does not support this Python on {machine}",
                hint="use a 64-bit Python on x86_64 or aarch64",
            )
        column, architecture = _ARCHITECTURES[machine]
        self._numbers = {name: number for name, row in _NUMBERS.items() if (number := row[column])}
        self._names = {number: name for name, number in self._numbers.items()}
        self.listener = self._install(_compile(architecture, self._numbers))

    def _install(self, code: list[bytes]) -> int:
        buffer = ctypes.create_string_buffer(b"".join(code))
        program = struct.pack("HP", len(code), ctypes.addressof(buffer))
        linux.forbid_new_privileges()
        try:
            listener = linux.syscall(self._numbers["seccomp"], 1, _NEW_LISTENER | _WAIT_KILLABLE, program)
        except OSError:
            # Before Linux 5.19 a signal can interrupt a call that the supervisor has begun to serve.
            listener = linux.syscall(self._numbers["seccomp"], 1, _NEW_LISTENER, program)
        with suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, 1)  # Since Linux 6.6: hand over on the same CPU.
        return listener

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


def _compile(architecture: int, numbers: dict[str, int]) -> list[bytes]:
    def step(operation: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", operation, skip_if_true, skip_if_false, value)

    # Another ABI has other numbers, so its calls would slip past every rule.
    code = [step(_LOAD, 4), step(_IF_EQUAL, architecture, 1), step(_RETURN, _KILL)]
    code += [step(_LOAD, 0), step(_IF_AT_LEAST, _X32_CALLS, 0, 1), step(_RETURN, _FAIL | errno.ENOSYS)]
    for name, (argument, verdicts, otherwise) in _RULES.items():
        if name not in numbers:
            continue
        # Only the low half counts: the kernel reads each of these arguments as 32 bits.
        body = [step(_LOAD, 16 + 8 * argument)]
        for value, verdict in verdicts.items():
            body += [step(_IF_EQUAL, value, 0, 1), step(_RETURN, verdict)]
        body.append(step(_RETURN, otherwise))
        code += [step(_IF_EQUAL, numbers[name], 0, len(body)), *body]
    return [*code, step(_RETURN, _ALLOW)]
