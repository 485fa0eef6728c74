"""Messages, with descriptors, between Interlock, the keeper and the holder."""

import array
import marshal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

_MOST_DESCRIPTORS = 253


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self.fd = end.fileno()
        self.descriptors: list[int] = []
        """Those that came with the last message. They are the receiver's to close."""

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        one, other = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        return cls(one), cls(other)

    def send(self, *message: Any, descriptors: Sequence[int] = ()) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] * bool(descriptors)
        with suppress(ConnectionError):
            self._end.sendmsg([marshal.dumps(message)], rights, socket.MSG_NOSIGNAL)

    def receive(self) -> tuple[Any, ...]:
        """The next message, or an empty one when the other side has gone."""
        room = socket.CMSG_SPACE(4 * _MOST_DESCRIPTORS)
        try:
            data, rights, _, _ = self._end.recvmsg(65_536, room, socket.MSG_CMSG_CLOEXEC)
        except ConnectionResetError:
            return self.receive()  # It left a message of ours unread. Its own still follow.
        self.descriptors = [fd for _, _, numbers in rights for fd in array.array("i", numbers)]
        return marshal.loads(data) if data else ()

    def close(self) -> None:
        self._end.close()
