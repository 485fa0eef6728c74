"""Input can be a program, so a command that needs an approval gets only the input that was asked about."""

import hashlib
import os
import select

from interlock.fleet.envelope import MOST_SIGNED_INPUT, EnvelopeError, Order
from interlock.fleet.messages import CHUNK_BYTES

_SILENT_SECONDS = 60
_SHOWN_BYTES = 4000


def fix(order: Order) -> dict[str, str]:
    """Replace this process's standard input with a whole copy. Returns what an approver reads of it."""
    data = b"" if order.optional_input else _read_all()
    with open(os.memfd_create("input"), "w+b") as copy:
        copy.write(data)
        copy.seek(0)
        os.dup2(copy.fileno(), 0)
    if not data:
        return {}
    rest = len(data) - _SHOWN_BYTES
    shown = data[:_SHOWN_BYTES].decode(errors="replace").replace("\0", "\ufffd")
    return {
        "stdin": hashlib.sha256(data).hexdigest(),
        "stdin text": shown + f"… and {rest:,} more bytes" * (rest > 0),
    }


def _read_all() -> bytes:
    data = bytearray()
    while len(data) <= MOST_SIGNED_INPUT and select.select([0], [], [], _SILENT_SECONDS)[0]:
        if not (piece := os.read(0, CHUNK_BYTES)):
            return bytes(data)
        data += piece
    raise EnvelopeError(
        "input",
        "this command needs an approval, which must cover all its input, and that "
        + (f"is over {MOST_SIGNED_INPUT >> 20} MiB" if len(data) > MOST_SIGNED_INPUT else "has not ended"),
        hint="Without input, add </dev/null. Put large input in a file on the node first, with `cat > FILE`.",
    )
