"""Servers on the loopback that stand in for the world outside the sandbox."""

import hashlib
import json
import socket
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from interlock.sandbox.proxy import server
from interlock.sandbox.proxy.destination import ProxyError
from interlock.sandbox.proxy.dial import Dialer

CREDENTIAL = "user:0f3a9c51d7"


class Origin(BaseHTTPRequestHandler):
    """`/zeros/N` sends N bytes. Every other path describes the request."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(self.path)
        if self.path.startswith("/zeros/"):
            size = int(self.path[7:])
            self.start(size)
            for offset in range(0, size, 1 << 20):
                self.wfile.write(bytes(min(1 << 20, size - offset)))
            return
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding"):
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                break
        told = {"path": self.path, "headers": dict(self.headers), "sha256": hashlib.sha256(body).hexdigest()}
        self.start(len(text := json.dumps(told).encode()))
        self.wfile.write(text * (self.command != "HEAD"))

    do_POST = do_PUT = do_HEAD = do_GET

    def start(self, size):
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        pass


def no_names(name):
    raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


class Lab(ExitStack):
    def listen(self):
        listener = self.enter_context(socket.create_server(("127.0.0.1", 0), backlog=512))
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        return listener

    def tcp(self, attend):
        """Returns the port of a server that calls `attend` with each connection."""
        listener = self.listen()

        def accept():
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as client:
                        attend(client)

        threading.Thread(target=accept, daemon=True).start()
        return listener.getsockname()[1]

    def web(self, handler=Origin, tls=None):
        web = self.enter_context(Web(("127.0.0.1", 0), handler))
        web.seen, web.port = [], web.server_port
        if tls:
            web.socket = tls.wrap_socket(web.socket, server_side=True)
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(web.shutdown)
        return web

    def serve(self, serve, *more):
        listener = self.listen()
        threading.Thread(target=serve, args=(listener, *more), daemon=True).start()
        return listener.getsockname()[1]

    def proxy(self, environment=None, resolver=lambda name: ["127.0.0.1"], credential=CREDENTIAL):
        """Its port, and the destinations that it has been asked for. It refuses names that start with `no`."""
        asked = []

        def permit(to, resolve):
            asked.append(str(to))
            if to.host.startswith("no"):
                raise ProxyError(403, f"{to.host} is not allowed")
            return [address for address in resolve() if address == "127.0.0.1"]

        return self.serve(server.serve, credential, Dialer(permit, environment or {}, resolver)), asked


def rule(verdict, *hosts):
    return f'[[rule]]\nid = "{verdict}-hosts"\nverdict = "{verdict}"\nhost = {json.dumps(hosts)}\n'
