"""Both sides of SOCKS5's CONNECT (RFC 1928), with a user name and password (RFC 1929)."""

import socket
from collections.abc import Callable

from interlock.sandbox.proxy.destination import Destination, ProxyError, address_of

VERSION = b"\x05"
_NO_PASSWORD, _PASSWORD, _NO_METHOD = b"\x00", b"\x02", b"\xff"
_CONNECT, _NAME = 1, 3
_ADDRESSES = {1: (socket.AF_INET, 4), 4: (socket.AF_INET6, 16)}
_REPLIES = {200: 0, 403: 2, 502: 4, 501: 7, 400: 8}


def _read(peer: socket.socket, size: int) -> bytes:
    """No more than `size`: what follows belongs to the tunnel."""
    data = b""
    while len(data) < size:
        if not (more := peer.recv(size - len(data))):
            raise ConnectionResetError("the connection ended during the SOCKS handshake")
        data += more
    return data


def _read_counted(peer: socket.socket) -> bytes:
    return _read(peer, _read(peer, 1)[0])


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data


def _read_message(peer: socket.socket) -> tuple[int, str, int]:
    """A request's command or a reply's code, then the host and the port."""
    _, code, _, kind = _read(peer, 4)
    if kind == _NAME:
        host = _read_counted(peer).decode(errors="replace")
    elif kind in _ADDRESSES:
        family, size = _ADDRESSES[kind]
        host = socket.inet_ntop(family, _read(peer, size))
    else:
        raise ProxyError(400, "unknown kind of SOCKS address")
    return code, host, int.from_bytes(_read(peer, 2))


def greet(client: socket.socket, admits: Callable[[bytes], bool]) -> bool:
    """`admits` gets the client's `user:password`, which is empty if it has none to offer."""
    _read(client, 1)
    if _PASSWORD not in (methods := _read_counted(client)):
        admitted = _NO_PASSWORD in methods and admits(b"")
        client.sendall(VERSION + (_NO_PASSWORD if admitted else _NO_METHOD))
        return admitted
    client.sendall(VERSION + _PASSWORD)
    _read(client, 1)
    admitted = admits(_read_counted(client) + b":" + _read_counted(client))
    client.sendall(bytes([1, not admitted]))
    return admitted


def read_request(client: socket.socket) -> Destination:
    command, host, port = _read_message(client)
    if command != _CONNECT:
        raise ProxyError(501, "only CONNECT is supported")
    return Destination.of(host, port)


def answer_request(client: socket.socket, status: int) -> None:
    client.sendall(VERSION + bytes([_REPLIES.get(status, 1), 0, 1]) + bytes(6))


def open_tunnel(proxy: socket.socket, to: Destination, user: bytes, password: bytes) -> None:
    proxy.sendall(VERSION + _counted(_NO_PASSWORD + _PASSWORD * bool(user)))
    method = _read(proxy, 2)[1:]
    if method == _PASSWORD:
        proxy.sendall(b"\x01" + _counted(user[:255]) + _counted(password[:255]))
    if method != _NO_PASSWORD and (method != _PASSWORD or _read(proxy, 2)[1]):
        raise ProxyError(502, "the upstream SOCKS proxy did not accept the credentials in its URL")
    if address := address_of(to.host):
        host = bytes([1 if address.version == 4 else 4]) + address.packed
    else:
        host = bytes([_NAME]) + _counted(to.host.encode())
    proxy.sendall(VERSION + bytes([_CONNECT, 0]) + host + to.port.to_bytes(2))
    if code := _read_message(proxy)[0]:
        raise ProxyError(502, f"the upstream SOCKS proxy did not connect to {to} (reply {code})")
