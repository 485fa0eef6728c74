"""An order's input, within what an order may bring and never on the node's disk."""

import os

from interlock.fleet.envelope import MOST_SIGNED_INPUT, EnvelopeError, Order
from interlock.gate.running import whole_input

_SILENT_SECONDS = 60


def fix(order: Order) -> dict[str, str]:
    pieces = () if order.optional_input else whole_input.to_its_end(MOST_SIGNED_INPUT, _SILENT_SECONDS)
    try:
        with open(os.memfd_create("input"), "w+b") as copy:
            return whole_input.fix(pieces, copy)
    except whole_input.UnendedInputError as error:
        hint = (
            "Without input, add </dev/null. Put large input in a file on the node first, with `cat > FILE`."
        )
        raise EnvelopeError("input", str(error), hint=hint) from None
