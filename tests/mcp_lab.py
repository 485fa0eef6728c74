"""A real `interlock mcp` in front of a mock server, with a client that speaks raw JSON-RPC."""

import itertools
import json
import queue
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

from harness import Project

from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.reading import history

HERE = Path(__file__).parent / "mcp"
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
POLICY = """
rule = [
  { id = "shop", verdict = "allow", server = "shop", effect = ["tool.call", "resource.read", "server.request"] },
  { id = "no-refunds", verdict = "deny", tool = "refund_*" },
  { id = "people", verdict = "ask", tool = ["send_invoice", "set_quota", "ask/*"] },
  { id = "no-sampling", verdict = "deny", tool = "sampling/createMessage" },
  { id = "no-diary", verdict = "deny", path = "~/diary" },
]
"""
_ids = itertools.count(1000)


def eventually(probe, seconds=20):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def tool(name, **more):
    return {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}, **more}


def request(method, params=None, *, meta=None, id=None):
    params = (params or {}) | ({"_meta": meta} if meta else {})
    return {"jsonrpc": "2.0", "id": next(_ids) if id is None else id, "method": method, "params": params}


def call(name, args=None, *, meta=None, id=None, **more):
    return request("tools/call", {"name": name, "arguments": args or {}, **more}, meta=meta, id=id)


def hello(revision="2025-11-25"):
    client = {"name": "test", "version": "1"}
    return request("initialize", {"protocolVersion": revision, "capabilities": {}, "clientInfo": client})


def text(reply):
    return reply["result"]["content"][0]["text"]


def question(words):
    return re.search(r"interlock approve (\w+)", words)[1]


class Lab(Project):
    def __init__(self, root, policy=POLICY):
        super().__init__(root)
        self.policy(policy)
        self.offer(tool("stock"))
        self.place = Place.of(str(self.path), self.env)
        self.gate = Home.of(self.place)
        self.mock = [sys.executable, "-S", str(HERE / "mock_server.py"), str(self.root)]

    def offer(self, *tools):
        (self.root / "tools.json").write_text(json.dumps(tools))

    def lines(self):
        log = self.root / "got.jsonl"
        return log.read_bytes().split(b"\n")[:-1] if log.exists() else []

    def got(self, **members):
        return [each for each in map(json.loads, self.lines()) if members.items() <= each.items()]

    def runs(self, name):
        return sum(each["params"]["name"] == name for each in self.got(method="tools/call"))

    def approve(self, id):
        review.approve(self.gate, self.place, id)

    def reject(self, id, note=""):
        review.reject(self.gate, id, note)

    def state_of(self, id):
        return self.gate.find(id).state

    def states(self, name):
        """Of the actions of that tool, oldest first."""
        return [each.row.state for each in history.stories(self.gate) if each.action.tool == name][::-1]

    def token(self, name, role="agent"):
        return agents.add(self.gate, self.place, name, role)

    @contextmanager
    def relay(self, *words, revision="2025-11-25", name="shop"):
        client = Client(self.start("mcp", "--name", name, *(words or ("--", *self.mock)), text=False))
        try:
            if revision:
                assert "result" in client.ask(hello(revision))
                client.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            yield client
        finally:
            client.close()
        assert "Traceback" not in client.err, client.err

    @contextmanager
    def listening(self, *words):
        """Yields the URL."""
        process = self.start("mcp", "--name", "shop", "--listen", 0, *(words or ("--", *self.mock)))
        try:
            first = process.stderr.readline()
            assert "serving" in first, first + process.stderr.read()
            said = []
            reader = threading.Thread(target=lambda: said.extend(process.stderr), daemon=True)
            reader.start()
            yield first.split()[-1]
        finally:
            process.terminate()
            process.wait(20)
        reader.join(5)
        assert process.returncode == 0 and "Traceback" not in "".join(said), "".join(said)


class Client:
    def __init__(self, process):
        self.process, self.err, self._lines = process, "", queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line[:-1])
        self._lines.put(b"the relay has closed its output")

    def send(self, message):
        self.process.stdin.write(
            (message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n"
        )
        self.process.stdin.flush()
        return message

    def line(self):
        return self._lines.get(timeout=30)

    def next(self):
        return json.loads(self.line())

    def ask(self, message):
        """The very next message, so that anything unexpected fails the test."""
        self.send(message)
        return self.next()

    def is_quiet(self):
        ping = request("ping")
        return self.ask(ping).get("id") == ping["id"]

    def close(self):
        self.process.stdin.close()
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
        self.err += self.process.stderr.read().decode()
        return self.process.returncode
