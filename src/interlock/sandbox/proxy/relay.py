"""Copies bytes both ways between two sockets, holding one chunk for each way."""

import select
import socket
from contextlib import suppress

CHUNK = 1 << 18


class _Flow:
    def __init__(self, source: socket.socket, sink: socket.socket, data: bytes) -> None:
        self.source, self.sink, self.data = source, sink, memoryview(data)

    def step(self) -> bool:
        """False at the end of the source."""
        self.data = self.data or memoryview(self.source.recv(CHUNK))
        if not self.data:
            return False
        self.data = self.data[self.sink.send(self.data) :]
        return True


def relay(
    near: socket.socket,
    far: socket.socket,
    early: bytes = b"",
    not_yet: tuple[type[OSError], ...] = (BlockingIOError,),
) -> None:
    """Each way ends by itself, so a side that has finished sending still gets its answer. Closes both.

    `early` was read from `near` already. `not_yet` is what the sockets raise in place of blocking.
    """
    with near, far:
        near.setblocking(False)
        far.setblocking(False)
        flows = [_Flow(near, far, early), _Flow(far, near, b"")]
        while flows:
            awaited: dict[socket.socket, int] = {}
            moved = False
            for flow in tuple(flows):
                try:
                    goes_on = flow.step()
                except not_yet:
                    end, event = (flow.sink, select.POLLOUT) if flow.data else (flow.source, select.POLLIN)
                    awaited[end] = awaited.get(end, 0) | event
                    continue
                except OSError:
                    goes_on = False
                moved = True
                if not goes_on:
                    flows.remove(flow)
                    with suppress(OSError):
                        # A TLS socket's own method would stop decrypting the other way too.
                        socket.socket.shutdown(flow.sink, socket.SHUT_WR)
            if not moved:
                poll = select.poll()
                for end, events in awaited.items():
                    poll.register(end, events)
                poll.poll()
