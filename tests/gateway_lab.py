"""Starts a real `interlock serve` on a free port of loopback, for a `harness.Project`.

with Gateway(project) as gateway:
    gateway.url, gateway.token("bot"), gateway.token("ann", "approver")
    gateway.client("bot").post("/v1/actions", json={"tool": "search"})
    page.goto(gateway.link()), gateway.session("ann").get("/v1/session")
"""

import json
import os
import signal
import ssl

import httpx2

from interlock.gate.home import Home
from interlock.gate.identity import agents, gateways, sessions
from interlock.gate.place import Place


class Gateway:
    def __init__(self, project, *flags):
        self.project, self.flags = project, flags
        self.place = Place.of(str(project.path), project.env)
        self.log_file = project.root / f"gateway-{os.urandom(4).hex()}.log"
        self._tokens, self._clients = {}, {}

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def home(self):
        return Home.of(self.place)

    def start(self):
        """Again after `stop`, on another port, with the same tokens."""
        with self.log_file.open("a") as log:
            self.process = self.project.start("serve", "--port", "0", *self.flags, stdin=None, stderr=log)
        line = self.process.stdout.readline()
        assert line.startswith("Serving "), self.log_file.read_text()
        self.url = line.split()[1]
        self.origin = gateways.origin(self.home)
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        try:
            self.process.communicate(timeout=60)
        finally:
            self.process.kill()
            while self._clients:
                self._clients.popitem()[1].close()
        return self.process.returncode

    def token(self, name="bot", role="agent"):
        """Registers the name on first use."""
        if name not in self._tokens:
            self._tokens[name] = agents.add(self.home, self.place, name, role)
        return self._tokens[name]

    def client(self, name="bot", role="agent"):
        """Safe to share between threads. With None for a name, it sends no token."""
        if name not in self._clients:
            self._clients[name] = self._connect(name and self.token(name, role))
        return self._clients[name]

    def _connect(self, token):
        return httpx2.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=60,
            trust_env=False,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # loading the usual authorities is slow
        )

    def link(self, name=None, role="approver"):
        """Signs a browser in once: as the operator, or under a name, which it registers on first use."""
        if name is not None and name not in [each.name for each in agents.registered(self.home)]:
            self.token(name, role)
        return sessions.make_link(self.home, self.origin, name)

    def session(self, name=None, role="approver"):
        """A client that has followed a new `link`."""
        secret = self.link(name, role).partition("=")[2]
        answer = self.client(None).post("/v1/session", headers={"Authorization": f"Bearer {secret}"})
        assert answer.status_code == 200, answer.text
        token = answer.json()["token"]
        client = self._clients[token] = self._connect(token)
        client.token = token
        return client

    def log(self):
        """Complete once the gateway has stopped."""
        return [json.loads(line) for line in self.log_file.read_text().splitlines()]
