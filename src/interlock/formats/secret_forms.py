"""The ways in which a known value shows in output."""

import base64
import json
import os
from urllib.parse import quote, quote_plus

SHORTEST = 6
"""A shorter value would be found in ordinary text."""
_SHORTEST_LINE = 20


def in_quotes(text: str) -> str:
    """As bash itself writes it between single quotes."""
    return text.replace("'", "'\\''")


def forms_of(value: bytes) -> set[bytes]:
    """The value itself, its long lines, and its base64, hex, URL and JSON encodings."""
    text = os.fsdecode(value)
    spelt = {quote(value), quote(value, safe=""), quote_plus(value), value.hex()}
    spelt |= {json.dumps(text, ensure_ascii=plain)[1:-1] for plain in (True, False)}
    forms = {value, value.strip(), *map(os.fsencode, spelt)}
    lines = map(bytes.strip, value.splitlines())
    forms |= {line for line in lines if len(line) >= _SHORTEST_LINE and not line.startswith(b"-----")}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(value))
        for offset in range(3):
            # Within longer data, as in `user:password`, the characters at each end depend on the neighbours.
            end = (offset + len(value)) * 8 // 6
            forms.add(encode(bytes(offset) + value)[(0, 2, 3)[offset] : end])
    # `base64` breaks its lines, so a long value never shows in one piece.
    forms.update(line for line in base64.encodebytes(value).split() if len(line) >= _SHORTEST_LINE)
    if (rest := len(value) % 57) >= _SHORTEST_LINE and len(value) > 57:
        forms.add(base64.b64encode(value[-rest:])[: rest * 8 // 6])
    return {form for form in forms if len(form) >= SHORTEST}
