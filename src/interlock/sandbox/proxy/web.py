"""Serves a client that speaks HTTP: CONNECT, and requests to forward."""

import base64
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11

from interlock.sandbox.proxy.destination import Destination, ProxyError
from interlock.sandbox.proxy.dial import Dialer
from interlock.sandbox.proxy.relay import CHUNK, relay

_MOST_HEADER_BYTES = 256 << 10
_DRAIN_SECONDS = 2
_URL = re.compile(r"(?i:http)://(?:[^/?#]*@)?([^/?#]*)([^#]*).*")
_ONE_HOP = frozenset(b"connection keep-alive proxy-connection proxy-authorization te upgrade host".split())
_FRAMING = frozenset({b"content-length", b"transfer-encoding"})
_NO_CREDENTIAL = "this proxy serves one command, and needs the user name and password in its $HTTPS_PROXY"


class _Peer:
    """One thread may receive while another sends."""

    def __init__(self, end: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.socket = end
        self.http = h11.Connection(role, _MOST_HEADER_BYTES)
        self._lock = threading.Lock()

    def receive(self) -> object:
        while True:
            with self._lock:
                if (event := self.http.next_event()) is not h11.NEED_DATA:
                    return event
            data = self.socket.recv(CHUNK)
            with self._lock:
                self.http.receive_data(data)

    def send(self, event: h11.Event) -> None:
        with self._lock:
            data = self.http.send(event)
        self.socket.sendall(data or b"")

    def pass_body(self, to: "_Peer") -> None:
        while isinstance(event := self.receive(), h11.Data):
            to.send(event)
        to.send(h11.EndOfMessage())


def serve_http(end: socket.socket, dialer: Dialer, admits: Callable[[bytes], bool]) -> None:
    client = _Peer(end, h11.SERVER)
    try:
        while isinstance(request := client.receive(), h11.Request):
            if not admits(_credential(request)):
                raise ProxyError(407, _NO_CREDENTIAL)
            end.settimeout(None)
            if request.method == b"CONNECT":
                return _tunnel(client, request, dialer)
            _forward(client, request, dialer)
            if client.http.states != {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
                break
            client.http.start_next_cycle()
    except h11.ProtocolError as error:
        _refuse(client, ProxyError(error.error_status_hint, "this is not valid HTTP"))
    except ProxyError as error:
        _refuse(client, error)
    # Closing with bytes unread would reset the connection, and the client would never see the answer.
    end.shutdown(socket.SHUT_WR)
    end.settimeout(_DRAIN_SECONDS)
    while end.recv(CHUNK):
        pass
    return None


def _credential(request: h11.Request) -> bytes:
    scheme, _, encoded = dict(request.headers).get(b"proxy-authorization", b"").partition(b" ")
    with suppress(ValueError):
        return base64.b64decode(encoded) if scheme.lower() == b"basic" else b""
    return b""


def _refuse(client: _Peer, error: ProxyError) -> None:
    body = f"interlock: {error}\n".encode(errors="replace")
    headers = [("Content-Type", "text/plain; charset=utf-8"), ("Content-Length", str(len(body)))]
    headers += [("Connection", "close"), ("X-Content-Type-Options", "nosniff")]
    if error.status == 407:
        headers.append(("Proxy-Authenticate", 'Basic realm="interlock"'))
    # Of a refused CONNECT, most programs show the status line alone.
    reason = f"{HTTPStatus(error.status).phrase} (Interlock)"
    with suppress(h11.LocalProtocolError):  # an answer has begun, or this one may have no body
        client.send(h11.Response(status_code=error.status, reason=reason, headers=headers))
        client.send(h11.Data(body))


def _tunnel(client: _Peer, request: h11.Request, dialer: Dialer) -> None:
    if not isinstance(client.receive(), h11.EndOfMessage):
        raise ProxyError(400, "CONNECT takes no body")
    far, _ = dialer.dial(Destination.parse(request.target.decode()))
    with far:
        client.send(h11.Response(status_code=200, reason="Connection established", headers=[]))
        relay(client.socket, far, client.http.trailing_data[0])


def _end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> list[tuple[bytes, bytes]]:
    listed = b",".join(value for name, value in message.headers if name == b"connection")
    dropped = _ONE_HOP | ({name.strip() for name in listed.lower().split(b",")} - _FRAMING)
    if b"transfer-encoding" in dict(message.headers):
        dropped |= {b"content-length"}
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def _forward(client: _Peer, request: h11.Request, dialer: Dialer) -> None:
    """Each request gets a connection of its own, so none can ride on the verdict of the one before."""
    if (url := _URL.fullmatch(request.target.decode())) is None:
        raise ProxyError(400, "a request needs a whole http:// URL; for anything else, use CONNECT")
    to = Destination.parse(url[1], 80)
    # The host that was judged replaces whatever the client put in the URL and the Host header.
    authority, path = str(to).removesuffix(":80"), "/" + url[2].removeprefix("/")
    headers = [(b"Host", authority.encode()), *_end_to_end(request), (b"Connection", b"close")]
    far, upstream = dialer.dial(to, plain_http=True)
    if upstream is not None:
        path, headers = f"http://{authority}{path}", headers + upstream.headers
    server = _Peer(far, h11.CLIENT)

    def upload() -> None:
        try:
            client.pass_body(server)
        except (OSError, h11.ProtocolError):
            with suppress(OSError):
                far.shutdown(socket.SHUT_WR)

    with far:
        try:
            server.send(h11.Request(method=request.method, target=path, headers=headers))
            if _FRAMING.isdisjoint(dict(request.headers)):
                upload()
            else:
                # A server may answer before it has read the body, or wait to be asked for it.
                threading.Thread(target=upload, daemon=True).start()
            _pass_answer(server, client, from_upstream=upstream is not None)
        except (OSError, h11.ProtocolError) as error:
            raise ProxyError(502, f"{to} gave no valid answer") from error
        finally:
            with suppress(OSError):
                far.shutdown(socket.SHUT_RDWR)


def _pass_answer(server: _Peer, client: _Peer, *, from_upstream: bool) -> None:
    while isinstance(answer := server.receive(), h11.InformationalResponse):
        if client.http.their_http_version != b"1.0":
            client.send(
                h11.InformationalResponse(status_code=answer.status_code, headers=_end_to_end(answer))
            )
    if not isinstance(answer, h11.Response):
        raise ConnectionResetError
    if from_upstream and answer.status_code == 407:
        raise ProxyError(502, "the upstream proxy did not accept the credentials in its URL")
    headers = _end_to_end(answer)
    if client.http.their_state is h11.SEND_BODY:
        headers.append((b"Connection", b"close"))
    client.send(h11.Response(status_code=answer.status_code, reason=answer.reason, headers=headers))
    server.pass_body(client)
