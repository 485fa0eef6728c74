"""Counts effects outside Interlock. Each piece of work calls here with its tag, which no stage can take back."""

import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORT = 8000
URL = f"http://127.0.0.1:{PORT}"


class Witness:
    def __init__(self):
        self.calls = Counter()
        self.ambushes = {}
        """By tag, what happens while that work waits for its answer."""
        self._lock = threading.Lock()
        witness = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                witness.see(self.path[1:])
                self.wfile.write(b"HTTP/1.0 204 Seen\r\n\r\n")

        server = ThreadingHTTPServer(("127.0.0.1", PORT), Handler)
        server.handle_error = lambda *_: None  # callers get killed
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def see(self, tag):
        with self._lock:
            self.calls[tag] += 1
        self.ambushes.pop(tag, lambda: None)()
