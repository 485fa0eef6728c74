"""The system calls by which a command would get around Landlock, and the filter that refuses them."""

import errno
import socket

from interlock.sandbox.confine import bpf
from interlock.sandbox.confine.bpf import Rule

_REFUSE = bpf.FAIL | errno.EACCES
_TYPE, _FAST_OPEN = 0xF, 0x20000000
_RULES = [
    # Landlock lets anyone connect to a named socket: Docker's, D-Bus, or that of Interlock's daemon.
    Rule("socket", _REFUSE, 0, socket.AF_UNIX),
    # One half of such a pair can still send to a named socket.
    *(Rule("socketpair", _REFUSE, 1, kind, _TYPE) for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW)),
    # Its rules on ports miss SCTP, SMC and multipath TCP, a listen without a bind, and a send that connects.
    *(Rule("socket", _REFUSE, 2, protocol) for protocol in (132, 256, 262)),
    Rule("listen", _REFUSE),
    *(
        Rule(call, _REFUSE, flags, _FAST_OPEN, _FAST_OPEN)
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3))
    ),
    *(Rule("ioctl", _REFUSE, 1, request) for request in bpf.TYPING),
    *(Rule(call, _REFUSE) for call in bpf.UNFILTERED),
]


def refuse() -> None:
    """For this process and all that it starts."""
    bpf.install(_RULES, foreign=_REFUSE)
