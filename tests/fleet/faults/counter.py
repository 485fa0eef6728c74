"""A service that notes each request in FOLDER/counted: an effect that no stage holds back.

`/wait/NAME` is answered once FOLDER/NAME exists.
"""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])


class Counter(BaseHTTPRequestHandler):
    def do_GET(self):
        with (FOLDER / "counted").open("a") as counted:
            counted.write(f"{self.path[1:]}\n")
        while self.path.startswith("/wait/") and not (FOLDER / Path(self.path).name).exists():
            time.sleep(0.02)
        self.send_response(204)
        self.end_headers()


server = ThreadingHTTPServer(("", PORT), Counter)
print("listening", flush=True)
server.serve_forever()
