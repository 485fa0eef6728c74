"""ssh's ProxyCommand: joins stdin and stdout to HOST and PORT. Runs in the sandbox, as a lone script."""

import base64
import os
import socket
import sys
import threading
from contextlib import suppress
from urllib.parse import urlsplit


def main(host: str, port: str) -> str | None:
    direct = host in os.environ["NO_PROXY"].split(",")
    proxy = urlsplit(os.environ["ALL_PROXY"])
    far = socket.create_connection((host, int(port)) if direct else (proxy.hostname, proxy.port or 0))
    answers = far.makefile("rb")
    if not direct:
        to = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        basic = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        far.sendall(
            f"CONNECT {to} HTTP/1.1\r\nHost: {to}\r\nProxy-Authorization: Basic {basic}\r\n\r\n".encode()
        )
        status = answers.readline()
        while answers.readline().strip():
            pass
        if not status.startswith(b"HTTP/1.1 200"):
            return answers.read().decode(errors="replace").strip()

    def upload() -> None:
        with suppress(OSError):
            while data := os.read(0, 1 << 16):
                far.sendall(data)
            far.shutdown(socket.SHUT_WR)

    threading.Thread(target=upload, daemon=True).start()
    while data := answers.read1(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    return None


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except OSError as error:
        sys.exit(f"interlock: no connection to {sys.argv[1]}: {error.strerror}")
