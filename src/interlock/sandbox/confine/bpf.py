"""Turns rules about system calls into a seccomp filter, and installs it."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable
from typing import NamedTuple

from interlock.sandbox.confine import linux

ALLOW, NOTIFY, FAIL, KILL = 0x7FFF0000, 0x7FC00000, 0x50000, 0x80000000
"""Verdicts. FAIL takes an error number in its low bits."""
TYPING = (0x5412, 0x541C)
"""TIOCSTI and TIOCLINUX, the requests of `ioctl` that type into the user's terminal."""
UNFILTERED = ("io_uring_setup", "add_key", "request_key", "keyctl")
"""What goes through a ring passes no filter, and no namespace confines the kernel's keyrings."""

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_NUMBERS = {
    "ioctl": (16, 29),
    "socket": (41, 198),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "listen": (50, 201),
    "socketpair": (53, 199),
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
    "sendmmsg": (307, 269),
    "renameat2": (316, 276),
    "seccomp": (317, 277),
    "io_uring_setup": (425, 425),
}
_LOAD, _MASK, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16
_X32_CALLS = 0x40000000


class Rule(NamedTuple):
    """The first that matches gives the verdict. A call that none matches is allowed."""

    call: str
    verdict: int
    argument: int | None = None
    """Without one, it matches every such call."""
    value: int = 0
    bits: int = 0xFFFFFFFF
    """Only the low half can count: the kernel reads each of these arguments as 32 bits."""


def is_supported() -> bool:
    return os.uname().machine in _ARCHITECTURES and struct.calcsize("P") == 8


def numbers() -> dict[str, int]:
    """Of the calls that this machine has."""
    column = list(_ARCHITECTURES).index(os.uname().machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column])}


def install(rules: Iterable[Rule], *, foreign: int, flags: int = 0) -> int:
    """For this process and all that it starts. `foreign` is the verdict on a 32-bit program's calls."""
    known = numbers()
    # Each step: the operation, how many steps to skip if it holds and if not, and its operand.
    # Another ABI has other numbers, so its calls would slip past every rule.
    code = [(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _ARCHITECTURES[os.uname().machine])]
    code += [(_RETURN, 0, 0, foreign), (_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS)]
    code.append((_RETURN, 0, 0, FAIL | errno.ENOSYS))
    for call, verdict, argument, value, bits in (rule for rule in rules if rule.call in known):
        body = [(_RETURN, 0, 0, verdict)]
        if argument is not None:
            body[:0] = (_LOAD, 0, 0, _ARGUMENTS + 8 * argument), (_MASK, 0, 0, bits), (_IF_EQUAL, 0, 1, value)
        code += [(_LOAD, 0, 0, _NUMBER), (_IF_EQUAL, 0, len(body), known[call]), *body]
    code.append((_RETURN, 0, 0, ALLOW))
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    linux.forbid_new_privileges()
    return linux.syscall(known["seccomp"], 1, flags, struct.pack("HP", len(code), ctypes.addressof(buffer)))
