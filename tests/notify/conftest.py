"""A receiver on loopback, and a home whose deliveries the test drives round by round."""

import asyncio
import base64
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from interlock.gate import actions
from interlock.gate.access import secrets
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.outbox import waking
from interlock.gate.place import Place
from interlock.model.proposal import Proposal
from interlock.notify.deliverer import deliver
from interlock.notify.receivers import Receivers, channel_of


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class Listener(ThreadingHTTPServer):
    """`answers` has, by path, a status, a status with headers, "silence", "drip" or "garbage"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.heard, self.answers, self.closing = [], {}, threading.Event()

    def at(self, path="/hook"):
        return [each for each in self.heard if each.path == path]

    def wait(self, number, path="/hook"):
        return eventually(lambda: len(self.at(path)) >= number and self.at(path))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = self.server.answers.get(self.path, 204)
        heard = SimpleNamespace(path=self.path, headers=dict(self.headers), body=body, json=json.loads(body))
        self.server.heard.append(heard)
        if answer == "silence":
            self.server.closing.wait()
        elif answer == "garbage":
            self.wfile.write(f"no such thing as {self.path}\r\n\r\n".encode())
        elif answer == "drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nX: ")
            while not self.server.closing.wait(0.02):
                self.wfile.write(b"x")
        else:
            status, headers = answer if isinstance(answer, tuple) else (answer, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def listener():
    with Listener() as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


class Lab:
    key = "whsec_" + base64.b64encode(b"a key that only these tests have").decode()
    eventually = staticmethod(eventually)

    def __init__(self, project, listener):
        self.project, self.listener = project, listener
        self.place = Place.of(str(project.path), project.env)
        self.post = waking.Post(self.place.state)
        self.ahead_ms = self._asked = 0
        self.secret("key", self.key)

    @property
    def home(self):
        return Home.of(self.place)

    def secret(self, name, value):
        secrets.set_secret(self.home, self.place, name, value.encode())

    def webhook(self, id="hook", more=""):
        return f'[[notify]]\nkind = "webhook"\nid = "{id}"\nurl = "{self.listener.url}/{id}"\nsigning_secret = "key"\n{more}\n'

    def slack(self):
        self.secret("slack-url", f"{self.listener.url}/T0/private-part")
        return '[[notify]]\nkind = "slack"\nurl_secret = "slack-url"\n'

    def policy(self, *parts):
        time.sleep(0.02)  # A file's time can lag by a tick of the kernel's clock.
        self.project.policy("".join(parts))

    def ask(self, tool=None, agent="bot", **args):
        self._asked += 1
        proposal = Proposal(tool=tool or f"tool_{self._asked}", args=args)
        return Door(self.place, agent).propose(proposal).id

    def round(self, after=0):
        """What a new deliverer would do, that many seconds later."""
        self.ahead_ms += int(after * 1000)
        receivers = Receivers(self.home)
        configured = receivers.configured()
        receivers.forget_all_but(configured)
        while receivers.collect(configured):
            pass

        async def to_all():
            await asyncio.gather(*(deliver(receivers, each) for each in configured))

        asyncio.run(to_all())

    def messages(self, state, id="hook"):
        return Receivers(self.home).outbox.messages(channel_of(id), state)


@pytest.fixture
def live(folder, listener):
    """With real deliverers."""
    lab = Lab(folder, listener)
    yield lab
    lab.post.stop()


@pytest.fixture
def lab(live, monkeypatch):
    waking.mute(live.place.state)
    now_ms = actions.now_ms
    monkeypatch.setattr(actions, "now_ms", lambda: now_ms() + live.ahead_ms)
    return live
