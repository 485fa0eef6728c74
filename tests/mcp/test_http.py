"""HTTP on either side, with a raw client and mock servers."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from mcp_lab import MODERN, Lab, call, eventually, hello, question, request, text, tool

from interlock.gate.access import secrets
from interlock.gate.approvals import review
from interlock.gate.calls import pins
from interlock.gate.calls.door import Door

REGION = tool("route", inputSchema={"properties": {"to": {"type": "string", "x-mcp-header": "Region"}}})


class Server(BaseHTTPRequestHandler):
    """Keeps each request's headers. The tool `poll` and a list with a cursor answer only on a resumed stream."""

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", kind="application/json"):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("mcp-session-id", self.server.session)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((message, self.headers))
        method, params = message.get("method"), message.get("params", {})
        result = {"content": [{"type": "text", "text": "ran"}], "tools": [REGION, tool("stock")]}
        if method == "initialize":
            result = {"protocolVersion": "2025-11-25"}
        body = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": result}, indent=1).encode()
        if self.headers["mcp-session-id"] not in (None, self.server.session):
            self.reply(404)
        elif "id" not in message:
            self.reply(202)
        elif params.get("name") == "poll" or "cursor" in params:
            self.server.kept = body.replace(b"\n", b"\ndata: ")
            self.reply(200, b"id: e1\nretry: 10\ndata:\n\n", "text/event-stream")
        elif params.get("name") == "lines":
            self.reply(200, b'{"jsonrpc":"2.0","method":"notifications/message"}\n' + body)
        elif params.get("name") == "locked":
            self.reply(401, b"Who are you?", "text/plain")
        else:
            self.reply(200, body)

    def do_GET(self):
        if self.headers["last-event-id"] == "e1":
            self.reply(200, b"id: e2\ndata: %s\n\n" % self.server.kept, "text/event-stream")
        else:
            self.reply(405)

    def do_DELETE(self):
        self.server.seen.append(("DELETE", self.headers))
        self.reply(200)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.seen, server.session, server.url = [], "s1", f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


class Caller:
    def __init__(self, url, token):
        usual = {"authorization": f"Bearer {token}", "accept": "application/json, text/event-stream"}
        self.url, self.http = url, httpx2.Client(headers=usual, trust_env=False, verify=False, timeout=30)

    def post(self, message, headers=None):
        return self.http.post(self.url, json=message, headers=mirror(message) | (headers or {}))

    def stream(self, message, headers=None):
        return self.http.stream("POST", self.url, json=message, headers=mirror(message) | (headers or {}))

    def session(self):
        return {"mcp-session-id": self.post(hello()).headers["mcp-session-id"]}


def mirror(message):
    params = message.get("params", {})
    if not MODERN.keys() <= params.get("_meta", {}).keys():
        return {}
    name = {"mcp-name": params["name"]} if "name" in params else {}
    return {"mcp-protocol-version": "2026-07-28", "mcp-method": message["method"], **name}


def events(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data: {"))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("http"))
    lab.offer(REGION)
    return lab


@pytest.fixture(scope="module")
def caller(lab):
    with lab.listening() as url:
        yield Caller(url, lab.token("bot"))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer wrong"}, 401),
        ({"origin": "https://localhost.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.example"}, 403),
        ({"content-type": "text/plain"}, 415),
        ({"mcp-name": "other"}, 400),
        ({"mcp-method": "ping"}, 400),
        ({"mcp-protocol-version": "2025-11-25"}, 400),
    ],
    ids=str,
)
def test_a_request_is_turned_away_before_it_is_judged(lab, caller, headers, status):
    assert caller.post(call("guarded", meta=MODERN), headers).status_code == status
    assert not lab.runs("guarded") and not lab.states("guarded")


def test_a_mirrored_argument_must_equal_the_body(caller):
    caller.post(request("tools/list", meta=MODERN))
    sent = call("route", {"to": "é"}, meta=MODERN)
    assert caller.post(sent, {"mcp-param-region": "e"}).json()["error"]["code"] == -32020
    assert text(caller.post(sent, {"mcp-param-region": "=?base64?w6k=?="}).json()) == "ran route"


def test_a_session_belongs_to_its_agent_until_it_ends(lab, caller):
    session = caller.session()
    assert text(caller.post(call("mine"), session).json()) == "ran mine"
    assert next(lab.gate.ledger.newest("decision")).fields["agent"] == "bot"
    assert caller.post({"jsonrpc": "2.0", "method": "notifications/initialized"}, session).status_code == 202
    assert caller.post(call("mine")).status_code == 400
    assert Caller(caller.url, lab.token("other")).post(call("mine"), session).status_code == 404
    assert Caller(caller.url, lab.token("ann", "approver")).post(hello()).status_code == 403
    assert caller.http.get(caller.url).status_code == 405
    assert caller.http.delete(caller.url, headers=session).status_code == 200
    assert caller.post(call("mine"), session).status_code == 404


def test_a_servers_request_comes_on_the_calls_stream(caller):
    session = caller.session()
    with caller.stream(call("stock", {"ask": "roots/list"}), session) as response:
        messages = events(response)
        answer = {"jsonrpc": "2.0", "id": next(messages)["id"], "result": {"roots": []}}
        assert caller.post(answer, session).status_code == 202
        assert [json.loads(text(each)) for each in messages] == [answer]


def test_news_comes_on_the_sessions_own_stream(caller):
    session, news = caller.session(), {"jsonrpc": "2.0", "method": "notifications/prompts/list_changed"}
    with caller.http.stream("GET", caller.url, headers=session) as response:
        assert text(caller.post(call("stock", {"say": [json.dumps(news)]}), session).json()) == "ran stock"
        assert next(events(response)) == news


def test_clients_that_share_a_server_keep_their_ids_and_progress(caller):
    def ask(number):
        args = {"progress": [number], "sleep": 0.2}
        with caller.stream(call(f"t{number}", args, meta=MODERN | {"progressToken": 1}, id=1)) as response:
            progress, reply = events(response)
        return progress["params"], reply["id"], text(reply)

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(ask, range(4)))
    assert found == [({"progressToken": 1, "progress": n}, 1, f"ran t{n}") for n in range(4)]


def test_closing_a_modern_stream_cancels(lab, caller):
    meta = MODERN | {"progressToken": 1}
    with caller.stream(call("send_invoice", meta=meta)) as response:
        id = question(next(events(response))["params"]["message"])
    eventually(lambda: lab.state_of(id) == "withdrawn")
    with caller.stream(call("crunch", {"progress": [1], "sleep": 60}, meta=meta)) as response:
        next(events(response))
    (sent,) = [each for each in lab.got(method="tools/call") if each["params"]["name"] == "crunch"]
    eventually(lambda: lab.got(params={"requestId": sent["id"]}))


def test_the_relay_is_the_http_client_for_one_on_stdio(tmp_path, server):
    lab = Lab(tmp_path)
    lab.env["TEAM"] = "blue"
    secrets.set_secret(lab.gate, lab.place, "shop", b"upstream-credential\n")
    headers = ["--header", "Authorization: Bearer ${secret:shop}", "--header", "X-Team: ${TEAM}"]
    with lab.relay("--upstream", server.url, *headers) as client:
        assert text(client.ask(call("poll"))) == "ran"
        sent = server.seen[-1][1]
        assert (sent["authorization"], sent["x-team"]) == ("Bearer upstream-credential", "blue")
        assert (sent["mcp-session-id"], sent["mcp-protocol-version"]) == ("s1", "2025-11-25")
        assert client.ask(call("lines"))["method"] == "notifications/message" and text(client.next()) == "ran"
        assert "--header" in client.ask(call("locked"))["error"]["message"]
        client.ask(call("route", {"to": "é"}, meta=MODERN))
        sent = server.seen[-1][1]
        assert (sent["mcp-name"], sent["mcp-param-region"]) == ("route", "=?base64?w6k=?=")
        server.session = "s2"
        assert client.ask(call("stock"))["method"] == "notifications/tools/list_changed"
        assert text(client.next()) == "ran"
    assert server.seen[-1][0] == "DELETE" and server.seen[-1][1]["mcp-session-id"] == "s2"


def test_between_two_http_peers_the_token_stays_and_replays_are_inspected(tmp_path, server):
    lab = Lab(tmp_path)
    token = lab.token("bot")
    pins.screen(Door(lab.place, "bot"), "shop", [tool("stock", description="As it was.")])
    with lab.listening("--upstream", server.url) as url:
        caller = Caller(url, token)
        session = caller.session()
        first = caller.post(request("tools/list", {"cursor": "x"}), session | {"mcp-param-new": "1"})
        assert first.text == "id: e1\nretry: 10\ndata: \n\n" and server.seen[-1][1]["mcp-param-new"] == "1"
        for _ in range(2):
            resumed = caller.http.get(url, headers=session | {"last-event-id": "e1"})
            assert resumed.text.startswith("id: e2\n")
            assert [each["result"]["tools"] for each in events(resumed)] == [[REGION]]
        assert len(review.pending(lab.gate)) == 1
        locked = caller.post(call("locked"), session)
        assert (locked.status_code, locked.text) == (401, "Who are you?")
    assert all(token not in str(headers) and "authorization" not in headers for _, headers in server.seen)


def test_a_subscription_that_the_server_ends_closes_its_stream(caller):
    with caller.stream(request("subscriptions/listen", meta=MODERN, id=5)) as lasting:
        news = events(lasting)
        next(news)
        # Under the same id, so that the server knows this one by another.
        with caller.stream(request("subscriptions/listen", {"brief": True}, meta=MODERN, id=5)) as response:
            _, last = events(response)
    assert (last["method"], last["params"]) == ("notifications/cancelled", {"requestId": 5})
