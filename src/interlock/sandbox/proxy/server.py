"""Accepts a command's connections, each on a thread of its own."""

import hmac
import resource
import socket
import threading
from contextlib import suppress
from functools import cache

from interlock.sandbox.proxy import socks
from interlock.sandbox.proxy.destination import ProxyError
from interlock.sandbox.proxy.dial import Dialer
from interlock.sandbox.proxy.peer import has_credential
from interlock.sandbox.proxy.relay import relay
from interlock.sandbox.proxy.web import serve_http

_MOST_CONNECTIONS = 2048
_DESCRIPTORS_EACH = 4
_HANDSHAKE_SECONDS = 60


def serve(listener: socket.socket, credential: str, dialer: Dialer) -> None:
    """Until the listener is shut down. `credential` is the `user:password` that clients must have."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    descriptors = max(soft, min(hard, (_MOST_CONNECTIONS + 16) * _DESCRIPTORS_EACH))
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, hard))
    room = threading.Semaphore(min(_MOST_CONNECTIONS, descriptors // _DESCRIPTORS_EACH - 16))

    def attend(client: socket.socket) -> None:
        @cache
        def admits(given: bytes) -> bool:
            right = credential.encode()
            return hmac.compare_digest(given, right) if given else has_credential(client, right)

        try:
            with client, suppress(OSError):
                client.settimeout(_HANDSHAKE_SECONDS)
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if client.recv(1, socket.MSG_PEEK) != socks.VERSION:
                    serve_http(client, dialer, admits)
                elif socks.greet(client, admits):
                    _serve_socks(client, dialer)
        finally:
            room.release()

    listener.setblocking(True)
    while room.acquire():
        try:
            client, _ = listener.accept()
        except ConnectionError:
            room.release()
            continue
        except OSError:
            return
        threading.Thread(target=attend, args=(client,), daemon=True).start()


def _serve_socks(client: socket.socket, dialer: Dialer) -> None:
    try:
        far, _ = dialer.dial(socks.read_request(client))
    except ProxyError as error:
        socks.answer_request(client, error.status)
        return
    with far:
        socks.answer_request(client, 200)
        relay(client, far)
