"""JSON-RPC as MCP uses it: lines, messages and the envelopes of replies."""

import json
import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from interlock.formats import peer_json

MAX_BYTES = 64 << 20
CHUNK_BYTES = 64 << 10
PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION = -32020, -32021, -32022
LEGACY = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
VERSION_KEY, SUBSCRIPTION_KEY = f"{META}protocolVersion", f"{META}subscriptionId"
CAPABILITIES_KEY, CLIENT_KEY = f"{META}clientCapabilities", f"{META}clientInfo"
CANCELLED, PROGRESS = "notifications/cancelled", "notifications/progress"
INITIALIZED, LIST_CHANGED = "notifications/initialized", "notifications/tools/list_changed"
LISTEN = "subscriptions/listen"

Id = str | int
Json = dict[str, Any]

_END_BYTES = 512
_ENVELOPE = frozenset(("jsonrpc", "id", "method", "params", "result", "error"))
_JUDGED = frozenset(("name", "arguments", "uri"))
_ID = rb'"id"\s*:\s*(-?\d{1,19}|"(?:[^"\\]|\\.)*")\s*'
_BEFORE_MEMBER = re.compile(r"\s*[\[,]\s*")
_OUTCOME = rb'"(?:result|error)"'
_SIMPLE = rb'(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*,?)*\s*'


class ProtocolError(Exception):
    """Bytes that are no acceptable message. `id` is that of the request or reply that they seem to be."""

    def __init__(self, code: int, text: str, data: bytes = b"") -> None:
        super().__init__(text)
        self.code = code
        head, tail = data[:_END_BYTES].removeprefix(b"data:"), data[-_END_BYTES:]
        first = re.match(rb"\s*\{" + _SIMPLE + _ID + rb"[,}]", head)
        found = first or re.search(_ID + b",?" + _SIMPLE + rb"\}\s*$", tail)
        self.is_reply = bool(re.match(rb"\s*\{" + _SIMPLE + rb"(?:%s,%s)?" % (_ID, _SIMPLE) + _OUTCOME, head))
        try:
            self.id: Id | None = json.loads(found[1]) if found else None
        except ValueError:
            self.id = None

    @property
    def reply(self) -> "Message":
        return error(self.id, self.code, f"Interlock cannot pass this message on: {self}.")


def too_large(ends: bytes) -> ProtocolError:
    return ProtocolError(INVALID_REQUEST, f"it is larger than the limit of {MAX_BYTES >> 20} MiB", ends)


class Message(Struct, gc=False):
    """A request has a `method` and an `id`, a notification only the first, a reply only the second."""

    raw: bytes
    """One line, without its end."""
    body: Json
    method: str | None
    id: Id | None
    event: bytes = b""
    """The other fields of the server-sent event that carried it."""

    @classmethod
    def of(cls, body: Json, event: bytes = b"") -> "Message":
        raw = json.dumps(body, separators=(",", ":")).encode()
        return cls(raw, body, body.get("method"), body.get("id"), event)

    @property
    def params(self) -> Json:
        return member(self.body, "params")

    @property
    def result(self) -> Json:
        return member(self.body, "result")

    @property
    def meta(self) -> Json:
        return member(self.params, "_meta")

    @property
    def progress_token(self) -> Id | None:
        return as_id(self.meta.get("progressToken"))

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def is_modern(self) -> bool:
        """From 2026-07-28 on, each request names its revision, and there is no `initialize`."""
        return VERSION_KEY in self.meta


def member(value: Any, name: str) -> Json:
    """The object under that name, or an empty one."""
    found = value.get(name) if isinstance(value, dict) else None
    return found if isinstance(found, dict) else {}


def as_id(value: Any) -> Id | None:
    return value if type(value) in (str, int) else None


class Lines:
    """Cuts a stream at each newline. Of a line past the limit only the ends are kept, to find its id."""

    def __init__(self, *, keep_blank: bool = False) -> None:
        self._keep_blank = keep_blank
        self._start = bytearray()
        self._overflowed = False

    def feed(self, chunk: bytes) -> Iterator[bytes | ProtocolError]:
        """An empty chunk ends the stream."""
        *ended, rest = (chunk or b"\n").split(b"\n")
        for line in ended:
            if self._start:
                line = b"".join((self._start, line))
                self._start.clear()
            if self._overflowed or len(line) > MAX_BYTES:
                self._overflowed = False
                yield too_large(line)
            elif self._keep_blank or (line and not line.isspace()):
                yield line
        self._start += rest
        if self._overflowed or len(self._start) > MAX_BYTES:
            self._overflowed = True
            del self._start[_END_BYTES:-_END_BYTES]


def read_messages(descriptor: int) -> Iterator[Message | list[Message] | ProtocolError]:
    """Blocks, until the stream ends."""
    lines = Lines()
    while True:
        chunk = os.read(descriptor, CHUNK_BYTES)
        yield from map(parse, lines.feed(chunk))
        if not chunk:
            return


def parse(data: bytes | ProtocolError) -> Message | list[Message] | ProtocolError:
    """A message or a batch, if every reader would take these bytes to mean the same."""
    if isinstance(data, ProtocolError):
        return data
    data = data.removeprefix(b"\xef\xbb\xbf").strip()
    try:
        body = peer_json.decode(data.decode())
        # In JSON these are mere spaces, but a reader of lines would find another message between two.
        data = data.replace(b"\r", b" ").replace(b"\n", b" ")
        if not isinstance(body, list) or not body:
            return _message(data, body)
        return list(_batch(data.decode()))
    except ValueError as problem:
        return ProtocolError(PARSE_ERROR, f"it is not acceptable JSON ({problem})", data)
    except ProtocolError as problem:
        return ProtocolError(problem.code, str(problem), data)


def _batch(text: str) -> Iterator[Message]:
    """The members of a valid array, each with its own bytes."""
    end = 0
    while start := _BEFORE_MEMBER.match(text, end):
        body, end = peer_json.decode_at(text, start.end())
        yield _message(text[start.end() : end].encode(), body)


def _message(raw: bytes, body: Any) -> Message:
    if not isinstance(body, dict) or body.get("jsonrpc") != "2.0":
        raise ProtocolError(INVALID_REQUEST, "it is not a JSON-RPC 2.0 message")
    method, id = body.get("method"), body.get("id")
    if ("method" in body) + ("result" in body) + ("error" in body) != 1:
        raise ProtocolError(INVALID_REQUEST, "it needs exactly one of method, result and error")
    if "method" in body and not isinstance(method, str):
        raise ProtocolError(INVALID_REQUEST, "its method is not a string")
    needs_id = "result" in body or id is not None or (method is not None and "id" in body)
    if needs_id and as_id(id) is None:
        raise ProtocolError(INVALID_REQUEST, "its id is neither a string nor an integer")
    # Go's decoder ignores letter case, so it would act on a member that was never judged.
    for value, names in ((body, _ENVELOPE), (member(body, "params"), _JUDGED)):
        if not names.isdisjoint(map(str.casefold, value.keys() - names)):
            raise ProtocolError(INVALID_REQUEST, "a key differs from one of the protocol's only in case")
    return Message(raw, body, method, id)


def request(id: Id, method: str, params: Json) -> Message:
    return Message.of({"jsonrpc": "2.0", "id": id, "method": method, "params": params})


def notification(method: str, params: Json | None = None) -> Message:
    return Message.of({"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {}))


def result(to: Message, value: Json) -> Message:
    """The reply to a request, in that request's era."""
    kind = {"resultType": "complete"} if to.is_modern else {}
    return Message.of({"jsonrpc": "2.0", "id": to.id, "result": kind | value})


def text_result(to: Message, text: str, *, is_error: bool = False) -> Message:
    return result(to, {"content": [{"type": "text", "text": text}], "isError": is_error})


def error(id: Id | None, code: int, text: str, data: Any = None) -> Message:
    problem = {"code": code, "message": text} | ({} if data is None else {"data": data})
    return Message.of({"jsonrpc": "2.0", "id": id, "error": problem})
