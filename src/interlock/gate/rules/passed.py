"""Notes which rules' examples have passed, since checking them takes most of a long policy's loading."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from interlock import client
from interlock.store.files import write_whole

_DIGEST_BYTES = 32
_MOST_DIGESTS = 200_000


@contextmanager
def passed_examples(home: str) -> Iterator[set[bytes]]:
    """Without the file, or with one that another installation wrote, all examples are checked again."""
    path, data = Path(home, "examples.passed"), b""
    head = hashlib.sha256(repr(client.installation()).encode()).digest()
    with suppress(OSError):
        data = path.read_bytes()
    if not data.startswith(head) or len(data) > _MOST_DIGESTS * _DIGEST_BYTES:
        data = head
    passed = {data[at : at + _DIGEST_BYTES] for at in range(len(head), len(data), _DIGEST_BYTES)}
    before = len(passed)
    yield passed
    if len(passed) > before:
        with suppress(OSError):
            write_whole(path, head + b"".join(passed))
