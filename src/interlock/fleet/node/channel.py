"""Between a node's own processes, which trust each other. Nothing from the link is unpickled."""

import asyncio
import os
import pickle
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def frame(value: object) -> bytes:
    data = pickle.dumps(value)
    return len(data).to_bytes(8) + data


def receive(connection: socket.socket) -> Any:
    """Raises EOFError once the other end has gone."""
    with connection.makefile("rb") as file:
        return pickle.loads(file.read(int.from_bytes(file.read(8))))


async def received(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(8))))


@contextmanager
def referral_address(home: str) -> Iterator[str]:
    """Of a socket in the home, which no sandbox shows. Its real path may be too long for an address."""
    folder = os.open(home, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/node.sock"
    finally:
        os.close(folder)
