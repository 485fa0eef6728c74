"""The system calls by which a command would get around Landlock, and the filter that refuses them."""

import ctypes
import errno
import os
import socket
import struct

from interlock.sandbox.confine import linux

ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_IOCTL, _SOCKET, _SOCKETPAIR = (16, 29), (41, 198), (53, 199)
_ALL, _TYPE, _FAST_OPEN = 0xFFFFFFFF, 0xF, 0x20000000

# Each row: the call's numbers, an argument, the bits of it that count, and their value if it is refused.
_REFUSED = [
    # Landlock lets anyone connect to a named socket: Docker's, D-Bus, or that of Interlock's daemon.
    (_SOCKET, 0, _ALL, socket.AF_UNIX),
    # One half of such a pair can still send to a named socket.
    *((_SOCKETPAIR, 1, _TYPE, kind) for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW)),
    # Its rules on ports miss SCTP, SMC and multipath TCP, a listen without a bind, and a send that connects.
    *((_SOCKET, 2, _ALL, protocol) for protocol in (132, 256, 262)),
    ((50, 201), 0, 0, 0),
    *((call, at, _FAST_OPEN, _FAST_OPEN) for call, at in (((44, 206), 3), ((46, 211), 2), ((307, 269), 3))),
    # TIOCSTI and TIOCLINUX type into the user's terminal.
    *((_IOCTL, 1, _ALL, request) for request in (0x5412, 0x541C)),
    # The kernel's keyrings, and io_uring, whose requests pass no filter.
    *((call, 0, 0, 0) for call in ((248, 217), (249, 218), (250, 219), (425, 425))),
]


def refuse() -> None:
    """For this process and all that it starts."""
    column, architecture = ARCHITECTURES[os.uname().machine]
    load, mask, if_equal, if_at_least, give = 0x20, 0x54, 0x15, 0x35, 0x06
    refusal = (give, 0, 0, 0x50000 | errno.EACCES)
    code = [(load, 0, 0, 4), (if_equal, 1, 0, architecture), refusal]
    code += [(load, 0, 0, 0), (if_at_least, 0, 1, 0x40000000), refusal]
    for numbers, argument, bits, value in _REFUSED:
        code += [(load, 0, 0, 0), (if_equal, 0, 4, numbers[column]), (load, 0, 0, 16 + 8 * argument)]
        code += [(mask, 0, 0, bits), (if_equal, 0, 1, value), refusal]
    code.append((give, 0, 0, 0x7FFF0000))
    buffer = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in code))
    linux.forbid_new_privileges()
    linux.syscall((317, 277)[column], 1, 0, struct.pack("HP", len(code), ctypes.addressof(buffer)))
