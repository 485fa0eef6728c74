"""A scripted model server on loopback, which speaks OpenAI's wire and Anthropic's.

    with ModelServer(lambda asked: {"vote": "approve"}) as server:
        policy = server.table("small")            # [model.small]
        ...
        server.asked[0].data                      # what the model was shown

A script is a function of an `Asked`, or a list of replies of which the last repeats. A reply is a dict
(the answer), a str (the model's exact text), a `Says` or a `Raw`.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ENDINGS = {
    "complete": ("stop", "end_turn"),
    "truncated": ("length", "max_tokens"),
    "refusal": ("content_filter", "refusal"),
    "unenforced": ("error", "schema_enforcement_failed"),
    "tool": ("tool_calls", "tool_use"),
}


@dataclass
class Says:
    answer: object = ""
    ending: str = "complete"
    after: float = 0
    """Seconds of silence first. They end early when the server closes."""
    read: int | None = None
    """The count of input tokens to report."""


@dataclass
class Raw:
    status: int = 500
    body: object = ""
    headers: dict = field(default_factory=lambda: {"retry-after-ms": "1"})
    drip: float = 0
    """Seconds between the body's bytes."""


@dataclass
class Asked:
    path: str
    headers: dict
    body: dict

    @property
    def provider(self):
        return "anthropic" if self.path.endswith("/messages") else "openai"

    @property
    def model(self):
        return self.body["model"]

    @property
    def system(self):
        return self.body.get("system") or self.body["messages"][0]["content"]

    @property
    def user(self):
        return self.body["messages"][-1]["content"]

    @property
    def data(self):
        return json.loads(self.user)

    @property
    def fields(self):
        """The names that the answer must have, which tell one kind of question from another."""
        return set(json.loads(self.system.rpartition("\n")[2])["properties"])


def _envelope(asked, says):
    text = says.answer if isinstance(says.answer, str) else json.dumps(says.answer)
    read = len(asked.system + asked.user) // 2 if says.read is None else says.read
    finish_reason, stop_reason = _ENDINGS[says.ending]
    if asked.provider == "anthropic":
        return {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "text", "text": text}],
            "stop_reason": stop_reason,
            "usage": {"input_tokens": read, "output_tokens": len(text) // 2},
        }
    return {
        "object": "chat.completion",
        "choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": read, "completion_tokens": len(text) // 2},
    }


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        lab = self.server.lab
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        asked = Asked(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        reply = lab.reply_to(asked)
        if not isinstance(reply, Raw):
            says = reply if isinstance(reply, Says) else Says(reply)
            lab.closed.wait(says.after)
            reply = Raw(200, _envelope(asked, says), {})
        content = (reply.body if isinstance(reply.body, str) else json.dumps(reply.body)).encode()
        headers = {"content-type": "application/json", "content-length": str(len(content))} | reply.headers
        with suppress(OSError):  # the client may have given up
            self.send_response(reply.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            for piece in (bytes([byte]) for byte in content) if reply.drip else [content]:
                self.wfile.write(piece)
                lab.closed.wait(reply.drip)

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 64


class ModelServer:
    def __init__(self, script=(), *, tls=None):
        self.play(script)
        self.closed = threading.Event()
        self._lock = threading.Lock()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.lab = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.origin}/v1"

    def play(self, script):
        """Start afresh with another script."""
        self.script, self.asked = script, []

    def reply_to(self, asked):
        with self._lock:
            self.asked.append(asked)
            count = len(self.asked)
        return self.script(asked) if callable(self.script) else self.script[min(count, len(self.script)) - 1]

    def table(self, name, provider="openai", **more):
        """A policy's `[model.NAME]`. The server sees NAME as the model."""
        keys = {"provider": provider, "url": self.url, "model": name} | more
        return f"[model.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()
