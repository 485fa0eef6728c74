"""Messages between Interlock and the keeper."""

import _socket  # `socket` takes milliseconds to import.
import marshal
import os
from contextlib import suppress
from typing import Any


class Channel:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        one, other = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        return cls(one.detach()), cls(other.detach())

    def send(self, *message: str | int) -> None:
        with suppress(ConnectionError):
            os.write(self.fd, marshal.dumps(message))

    def receive(self) -> tuple[Any, ...]:
        """The next message, or an empty one when the other side has gone."""
        try:
            data = os.read(self.fd, 65_536)
        except ConnectionResetError:
            return self.receive()  # It left a message of ours unread. Its own still follow.
        return marshal.loads(data) if data else ()
