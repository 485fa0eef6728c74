"""A workspace's private loopback, and the ports that cross between it and the host's."""

import fcntl
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from interlock.sandbox.confine import linux

_ADDRESSES = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_SET_FLAGS, _UP = 0x8914, 1
_MOST_CONNECTIONS = 400
_CONNECT_SECONDS = 10

_Result = TypeVar("_Result")
_Door = tuple[int, bool, socket.AddressFamily]
"""A port, whether its listener is on the private side, and its kind of address."""


def _in_a_thread(work: Callable[[], _Result]) -> _Result:
    """A thread has a network namespace of its own, and one that has left the host's cannot go back."""
    results: list[_Result | OSError] = []

    def attempt() -> None:
        try:
            results.append(work())
        except OSError as error:
            results.append(error)

    (thread := threading.Thread(target=attempt)).start()
    thread.join()
    if isinstance(result := results[0], OSError):
        raise result
    return result


def _make_loopback() -> int:
    linux.unshare(linux.NEW_NET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class Loopback:
    def __init__(self) -> None:
        self.namespace = _in_a_thread(_make_loopback)
        self._listeners: dict[_Door, socket.socket] = {}
        self._connections: dict[socket.socket, _Door] = {}

    def forward(self, host_ports: Iterable[int], publish: Iterable[int]) -> list[int]:
        """Forward these and no others. Returns the ports that cannot be published."""
        # A port that went both ways would lead back to itself.
        sides = dict.fromkeys(publish, False) | dict.fromkeys(host_ports, True)
        wanted = {(port, private, family) for port, private in sides.items() for family in _ADDRESSES}
        for door in self._listeners.keys() - wanted:
            self._listeners.pop(door).close()
        for connection, door in self._connections.copy().items():
            if door not in wanted:
                _hang_up(connection)
        for door in wanted - self._listeners.keys():
            with suppress(OSError, OverflowError):
                self._listeners[door] = self._listen(*door)
        return [port for port in publish if (port, False, socket.AF_INET) not in self._listeners]

    def _socket(self, family: socket.AddressFamily, *, private: bool) -> socket.socket:
        def make() -> socket.socket:
            linux.join(self.namespace, linux.NEW_NET)
            return socket.socket(family)

        return _in_a_thread(make) if private else socket.socket(family)

    def _listen(self, port: int, private: bool, family: socket.AddressFamily) -> socket.socket:
        listener = self._socket(family, private=private)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((_ADDRESSES[family], port))
        listener.listen(socket.SOMAXCONN)
        listener.setblocking(False)
        return listener

    def descriptors(self) -> list[int]:
        return [listener.fileno() for listener in self._listeners.values()]

    def accept(self, ready: list[int]) -> None:
        for door, listener in self._listeners.items():
            if listener.fileno() in ready:
                with suppress(OSError, RuntimeError):
                    near = listener.accept()[0]
                    if len(self._connections) < _MOST_CONNECTIONS:
                        self._connections[near] = door
                        threading.Thread(target=self._carry, args=(near, *door)).start()

    def _carry(self, near: socket.socket, port: int, private: bool, first: socket.AddressFamily) -> None:
        with near:
            # A server for `localhost` may listen on either address.
            for family in sorted(_ADDRESSES, key=lambda family: family != first):
                with suppress(OSError, RuntimeError), self._socket(family, private=not private) as far:
                    far.settimeout(_CONNECT_SECONDS)
                    far.connect((_ADDRESSES[family], port))
                    far.settimeout(None)
                    (back := threading.Thread(target=_copy, args=(far, near))).start()
                    _copy(near, far)
                    back.join()
                    break
            del self._connections[near]


def _copy(source: socket.socket, target: socket.socket) -> None:
    try:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(65_536):
            target.sendall(chunk)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        _hang_up(source)
        _hang_up(target)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
