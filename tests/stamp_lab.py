"""An RFC 3161 authority on loopback, made of `openssl ts`."""

import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

CONFIG = """[tsa]
default_tsa = ours
[ours]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = sha256
[req]
distinguished_name = req
[root]
basicConstraints = critical,CA:true
[signer]
extendedKeyUsage = critical,timeStamping
"""


class Authority(HTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.root, self.url = folder, folder / "root.pem", f"http://127.0.0.1:{self.server_port}"
        self.canned = None
        (folder / "config").write_text(CONFIG)
        new = "req -config config -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        for name in ("root", "other"):
            self.openssl(f"{new} -subj /CN={name} -extensions root -keyout {name}.key -out {name}.pem")
        issued = "-CA root.pem -CAkey root.key -keyout signer.key -out signer.pem"
        self.openssl(f"{new} -subj /CN=signer -extensions signer {issued}")

    def openssl(self, line):
        return subprocess.run(
            ["openssl", *line.split()], cwd=self.folder, check=True, capture_output=True
        ).stdout


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        (server.folder / "query").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = server.canned or (200, server.openssl("ts -reply -config config -queryfile query"))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@contextmanager
def authority(folder):
    with Authority(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()
