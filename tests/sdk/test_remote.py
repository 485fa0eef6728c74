"""A gateway that misbehaves."""

import asyncio
import json
import socket
import threading
import time
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from interlock import AsyncGate, Denied, Gate, GatewayError, InterlockError

TOKEN = "a-token-for-tests"
ALLOW = {"id": "a" * 64, "verdict": "allow", "rules": ["open"], "policy": "p"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.path, self.headers))
        replies = self.server.replies
        status, body = replies.pop(0) if len(replies) > 1 else replies[0]
        if status == "hang":
            self.rfile.read(1)
        elif status != "drop":
            self.send_response(200 if status == "drip" else status)
            self.send_header("location", "/elsewhere")
            self.end_headers()
            with suppress(OSError):
                while status == "drip":
                    self.wfile.write(b" ")
                    time.sleep(0.02)
                self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_): ...


@pytest.fixture
def fake():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "reply",
    [
        ("hang", None),
        ("drip", None),
        ("drop", None),
        (500, ALLOW),
        (307, ALLOW),
        (202, ALLOW),
        (401, {"error": f"no such token: {TOKEN}"}),
        (404, {"error": "no such route"}),
        (400, b"<h1>Bad request</h1>"),
        (200, b"<html>"),
        (200, b""),
        (200, [ALLOW]),
        (200, ALLOW | {"verdict": "maybe"}),
        (200, ALLOW | {"verdict": TOKEN}),
        (200, {"verdict": "allow", "rules": []}),
        (200, b'{"verdict": "deny", ' + json.dumps(ALLOW).encode()[1:]),
    ],
)
def test_anything_but_a_verdict_denies(fake, reply, caplog):
    fake.replies = [reply]
    options = {"url": fake.url, "token": TOKEN, "timeout": 0.1}
    for decision in (Gate(**options).check("search"), asyncio.run(AsyncGate(**options).propose("search"))):
        assert (decision.verdict, decision.rules) == ("deny", ["no-decision"])
    assert "could not decide" in caplog.text
    assert TOKEN not in caplog.text
    assert "/elsewhere" not in dict(fake.requests)


def test_an_unreachable_gateway_denies():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        gate = Gate(url=f"http://127.0.0.1:{unused.getsockname()[1]}", token=TOKEN, timeout=0.1)
        with pytest.raises(Denied, match="no answer from the gateway") as raised:
            gate.tool(lambda: pytest.fail("it ran"), name="search")()
        assert raised.value.id == ""
        with pytest.raises(GatewayError):
            gate.status("ab")


def test_a_retry_has_the_same_key_and_the_next_call_another(fake):
    fake.replies = [("drop", None), (503, b""), (200, ALLOW)]
    with Gate(url=fake.url, token=f"\ufeff{TOKEN}\r\n") as gate:
        assert [gate.propose("search").verdict for _ in range(2)] == ["allow"] * 2
    keys = [headers["idempotency-key"] for _, headers in fake.requests]
    assert keys[0] == keys[1] == keys[2] != keys[3]
    assert fake.requests[0][1]["authorization"] == f"Bearer {TOKEN}"


def test_a_gateway_that_goes_away_does_not_hide_the_result(fake, caplog):
    fake.replies = [(200, ALLOW), ("drop", None)]
    assert Gate(url=fake.url, token=TOKEN).tool(lambda: "found", name="search")() == "found"
    assert "not on record" in caplog.text


def test_the_token_avoids_the_environments_proxy(fake, shared_gateway, monkeypatch):
    fake.replies = [(502, b"")]
    for name in ("http_proxy", "all_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, fake.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    options = {"url": shared_gateway.url, "token": shared_gateway.token("proxied")}
    assert Gate(**options).check("search").verdict == "allow"
    assert asyncio.run(AsyncGate(**options).check("search")).verdict == "allow"
    assert fake.requests == []


@pytest.mark.parametrize(
    "url",
    ["http://gate.example", "http://192.0.2.1:80", "http://localhost.example", "http://127.0.0.1.example", f"https://a:{TOKEN}@gate.example", f"https://gate.example?t={TOKEN}", "gate.example:80", "https://gate.example:port", ""],
)  # fmt: skip
def test_an_address_that_could_leak_the_token_is_refused_before_any_request(url):
    with pytest.raises(InterlockError) as raised:
        Gate(url=url, token=TOKEN)
    assert TOKEN not in str(raised.value)


def test_no_repr_shows_the_token(fake):
    gate = Gate(url=fake.url, token=TOKEN)
    assert repr(gate) == f"Gate(url='{fake.url}')"
    assert TOKEN not in repr(vars(gate))


def test_a_traceback_shows_the_next_step():
    with pytest.raises(InterlockError) as caught:
        Gate(url="127.0.0.1:1", token="x")
    assert caught.value.hint and caught.value.hint in "".join(traceback.format_exception(caught.value))
