"""The user's own proxy, as their environment names it."""

import base64
import socket
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

import h11

from interlock.formats.hosts import plain_host
from interlock.sandbox.proxy import socks
from interlock.sandbox.proxy.destination import Destination, ProxyError, address_of, is_loopback
from interlock.sandbox.proxy.relay import relay

CONNECT_SECONDS = 30
_USUAL_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080}


class Upstream:
    """No message of its holds the URL, which may have a password in it."""

    def __init__(self, url: str, environment: Mapping[str, str]) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            usual_port = _USUAL_PORTS[parts.scheme]
            self._address = parts.hostname or "", parts.port or usual_port
        except (KeyError, ValueError):
            raise ProxyError(
                502, f"the upstream proxy's URL is not valid; its scheme can be {', '.join(_USUAL_PORTS)}"
            ) from None
        self._scheme, self._environment = parts.scheme, environment
        self._user = unquote_to_bytes(parts.username or "")
        self._password = unquote_to_bytes(parts.password or "")
        self.speaks_http = parts.scheme.startswith("http")
        basic = b"Basic " + base64.b64encode(self._user + b":" + self._password)
        self.headers = [(b"Proxy-Authorization", basic)] if self._user else []

    def connect(self) -> socket.socket:
        try:
            proxy = socket.create_connection(self._address, CONNECT_SECONDS)
            proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self._decrypted(proxy) if self._scheme == "https" else proxy
        except (OSError, UnicodeError) as error:
            raise ProxyError(502, f"cannot connect to the upstream proxy: {error}") from error

    def _decrypted(self, proxy: socket.socket) -> socket.socket:
        """A plain socket in front of the TLS one, which two threads could not share."""
        import ssl

        with proxy:
            file, folder = (self._environment.get(f"SSL_CERT_{name}") or None for name in ("FILE", "DIR"))
            context = ssl.create_default_context(cafile=file, capath=folder)
            secure = context.wrap_socket(proxy, server_hostname=self._address[0])
        ours, theirs = socket.socketpair()
        not_yet = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
        threading.Thread(target=relay, args=(theirs, secure, b"", not_yet), daemon=True).start()
        ours.settimeout(CONNECT_SECONDS)
        return ours

    def tunnel(self, to: Destination) -> socket.socket:
        with ExitStack() as on_failure:
            proxy = on_failure.enter_context(self.connect())
            try:
                if self.speaks_http:
                    self._ask_to_connect(proxy, to)
                else:
                    socks.open_tunnel(proxy, to, self._user, self._password)
            except (OSError, h11.ProtocolError) as error:
                raise ProxyError(502, f"the upstream proxy did not connect to {to}") from error
            on_failure.pop_all()
        return proxy

    def _ask_to_connect(self, proxy: socket.socket, to: Destination) -> None:
        http = h11.Connection(h11.CLIENT)
        headers = [(b"Host", str(to).encode()), *self.headers]
        proxy.sendall(http.send(h11.Request(method="CONNECT", target=str(to), headers=headers)))
        while not isinstance(answer := http.next_event(), h11.Response):
            if answer is h11.NEED_DATA:
                # By the byte, because a server that speaks first has its greeting right behind the answer.
                http.receive_data(proxy.recv(1))
        if answer.status_code >= 300:
            raise ProxyError(502, f"the upstream proxy answered {answer.status_code} for {to}")


def upstream_for(to: Destination, environment: Mapping[str, str], *, plain_http: bool) -> Upstream | None:
    def variable(name: str) -> str:
        return environment.get(name, environment.get(name.upper(), "")).strip()

    # Outside the sandbox, ssh does not go through a web proxy either.
    own = "" if to.port == 22 else variable("http_proxy" if plain_http or to.port == 80 else "https_proxy")
    url = own or variable("all_proxy")
    exempt = variable("no_proxy").replace(",", " ").split()
    if not url or is_loopback(to.host) or any(_covers(entry, to) for entry in exempt):
        return None
    return Upstream(url, environment)


def _covers(entry: str, to: Destination) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a domain or address with or without a port."""
    name = plain_host(entry.removesuffix(f":{to.port}").lstrip("*."))
    if address := address_of(to.host):
        with suppress(ValueError):
            return address in ip_network(name, strict=False)
    return entry == "*" or f".{to.host}".endswith(f".{name}")
