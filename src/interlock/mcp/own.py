"""Serves Interlock's own tools and its guide on stdio, in both eras of MCP."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata, resources

import msgspec

from interlock.formats.secrets import conceal
from interlock.gate.calls.door import Door
from interlock.gate.place import Place
from interlock.mcp import framing
from interlock.mcp.framing import (
    CANCELLED,
    INITIALIZED,
    LEGACY,
    LIST_CHANGED,
    LISTEN,
    MODERN,
    PROGRESS,
    SUBSCRIPTION_KEY,
    UNSUPPORTED_VERSION,
    Id,
    Json,
    Message,
    ProtocolError,
)
from interlock.mcp.own_pathways import Toolbox
from interlock.mcp.own_tools import TOOLS, Caller, Tool
from interlock.model.errors import InterlockError

_NO_SUCH_RESOURCE = -32002
_MOST_CALLS = 16
_WATCH_SECONDS = 1
_GUIDE = {
    "uri": "interlock://guide",
    "name": "guide",
    "description": "What each of Interlock's refusals means, and what to do next.",
    "mimeType": "text/markdown",
}
_FOR_ALL = "Use `run` for commands, or a pathway's tool where one does the job."
_FOR_CONFINED = "You have no shell: use the pathways' tools, each a tested way to do one job."
_INSTRUCTIONS = f"""\
Interlock runs your work on a stage, judges what it changed, and only then lets it land. \
{{}} Read `outcome` in the result. `committed`: it ran and landed. \
`asked`: it has not run; tell the user the id, wait with `status`, and once it is approved make the same \
call again. `held`: it ran, but nothing landed; approval lands it, so do not run it again. \
`denied`: follow the reason, and do not seek the same effect another way. \
Only a person can approve. The resource {_GUIDE["uri"]} has the rest."""


def guide() -> str:
    return resources.files("interlock.mcp").joinpath("guide.md").read_text(encoding="utf-8")


def serve(place: Place, agent: str, task: str | None = None) -> None:
    """Until stdin ends. The place, the agent and the task are fixed here, and no message can change them."""
    task = place.environment.get("INTERLOCK_TASK") or None if task is None else task
    server = _Server(Door(place, agent), task)
    _leave_terminal()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for incoming in framing.read_messages(0):
            server.receive(incoming)
        # A client that pipes its requests in still gets the answers that are on their way.
        server.wait(1)
    finally:
        server.close()


def _leave_terminal() -> None:
    """Or a command could open /dev/tty, and read what the user types to the host."""
    if sys.platform != "win32" and os.getsid(0) != os.getpid():
        import fcntl
        import termios

        with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            fcntl.ioctl(terminal, termios.TIOCNOTTY)


def _listed(tools: dict[str, Tool]) -> list[Json]:
    return [tool.definition(name) for name, tool in tools.items()]


class _Server:
    def __init__(self, door: Door, task: str | None) -> None:
        self._door, self._task = door, task
        self._info = {"name": "interlock", "version": metadata.version("interlock")}
        self._writing = threading.Lock()
        self._calls: dict[Id | None, tuple[threading.Thread, threading.Event]] = {}
        self._toolbox = Toolbox(door, task)
        self._listeners: dict[Id | None, Json | None] = {}
        """With their notices' parameters. A client of the earlier era listens unasked, as None."""
        self._closed = threading.Event()
        threading.Thread(target=self._watch, args=[self._toolbox.tools()], daemon=True).start()

    def _watch(self, known: dict[str, Tool]) -> None:
        while not self._closed.wait(_WATCH_SECONDS):
            if (now := self._toolbox.tools()) is not known and _listed(now) != _listed(known):
                for params in list(self._listeners.values()):
                    self._send(framing.notification(LIST_CHANGED, params).raw)
            known = now

    def _listen(self, message: Message) -> None:
        """The request is never answered, since its answer would end the subscription."""
        wanted, meta = message.params.get("notifications"), {"_meta": {SUBSCRIPTION_KEY: message.id}}
        is_wanted = isinstance(wanted, dict) and wanted.get("toolsListChanged") is True
        agreed = {"notifications": {"toolsListChanged": True} if is_wanted else {}}
        self._send(framing.notification("notifications/subscriptions/acknowledged", agreed | meta).raw)
        if is_wanted:
            self._listeners[message.id] = meta

    def _about(self) -> Json:
        return {
            "capabilities": {"tools": {"listChanged": True}, "resources": {}},
            "instructions": _INSTRUCTIONS.format(
                _FOR_ALL if "run" in self._toolbox.tools() else _FOR_CONFINED
            ),
        }

    def receive(self, incoming: Message | list[Message] | ProtocolError) -> None:
        if isinstance(incoming, ProtocolError):
            self._send(framing.error(incoming.id, incoming.code, f"Unusable message: {incoming}.").raw)
        elif isinstance(incoming, Message):
            self._take(incoming, lambda reply: self._send(reply.raw) if reply else None)
        else:
            replies: list[Message | None] = []
            wanted, adding = sum(each.is_request for each in incoming), threading.Lock()

            def gather(reply: Message | None) -> None:
                with adding:
                    replies.append(reply)
                    if len(replies) == wanted and any(replies):
                        self._send(b"[%s]" % b",".join(each.raw for each in replies if each))

            for message in incoming:
                self._take(message, gather)

    def wait(self, seconds: float | None) -> None:
        for thread, _ in list(self._calls.values()):
            thread.join(seconds and seconds / max(len(self._calls), 1))

    def close(self) -> None:
        self._closed.set()
        for _, cancelled in list(self._calls.values()):
            cancelled.set()
        self.wait(None)

    def _send(self, line: bytes) -> None:
        rest = memoryview(line + b"\n")
        with self._writing, suppress(BrokenPipeError):
            while rest:
                rest = rest[os.write(1, rest) :]

    def _take(self, message: Message, reply: Callable[[Message | None], None]) -> None:
        """`reply` is called once for a request: with None, if that was cancelled."""
        if not message.is_request:
            id = framing.as_id(message.params.get("requestId"))
            if message.method == INITIALIZED:
                self._listeners[None] = None
            elif message.method == CANCELLED and id is not None:
                self._listeners.pop(id, None)
                if call := self._calls.get(id):
                    call[1].set()
        elif (version := message.meta.get(framing.VERSION_KEY, MODERN)) != MODERN:
            data = {"supported": [MODERN, *LEGACY], "requested": str(version)}
            reply(framing.error(message.id, UNSUPPORTED_VERSION, "Unsupported protocol version.", data))
        elif message.method == LISTEN and message.is_modern:
            self._listen(message)
            reply(None)
        elif message.method != "tools/call":
            reply(self._answer(message))
        elif (tool := (TOOLS | self._toolbox.tools()).get(str(message.params.get("name")))) is None:
            text = f"There is no such tool. There are: {', '.join(self._toolbox.tools())}."
            reply(framing.error(message.id, framing.INVALID_PARAMS, text))
        elif message.id in self._calls:
            reply(framing.error(message.id, framing.INVALID_REQUEST, "A request with this id is under way."))
        elif len(self._calls) >= _MOST_CALLS:
            text = f"{_MOST_CALLS} calls are under way. Try again when one has ended."
            reply(framing.text_result(message, text, is_error=True))
        else:
            cancelled = threading.Event()

            def work() -> None:
                result = self._call(tool, message, cancelled)
                del self._calls[message.id]
                reply(None if cancelled.is_set() else result)

            self._calls[message.id] = (thread := threading.Thread(target=work), cancelled)
            thread.start()

    def _answer(self, message: Message) -> Message:
        params = message.params
        value: Json
        match message.method:
            case "initialize":
                version = params["protocolVersion"] if params.get("protocolVersion") in LEGACY else LEGACY[-1]
                value = {"protocolVersion": version, "serverInfo": self._info, **self._about()}
            case "server/discover" if message.is_modern:
                value = {"supportedVersions": [MODERN, *LEGACY], **self._about()}
            case "ping" if not message.is_modern:
                value = {}
            case "tools/list":
                value = {"tools": _listed(self._toolbox.tools(afresh=True))}
            case "resources/list":
                value = {"resources": [_GUIDE]}
            case "resources/templates/list":
                value = {"resourceTemplates": []}
            case "resources/read" if params.get("uri") == _GUIDE["uri"]:
                value = {
                    "contents": [{"uri": _GUIDE["uri"], "mimeType": _GUIDE["mimeType"], "text": guide()}]
                }
            case "resources/read":
                code = framing.INVALID_PARAMS if message.is_modern else _NO_SUCH_RESOURCE
                return framing.error(message.id, code, f"The only resource is {_GUIDE['uri']}.")
            case _:
                return framing.error(message.id, framing.METHOD_NOT_FOUND, "Method not found.")
        if message.is_modern:
            value |= {"ttlMs": 0, "cacheScope": "private", "_meta": {f"{framing.META}serverInfo": self._info}}
        return framing.result(message, value)

    def _call(self, tool: Tool, message: Message, cancelled: threading.Event) -> Message:
        token = message.progress_token

        def progress(seconds: float) -> None:
            if token is not None and not cancelled.is_set():
                params = {"progressToken": token, "progress": seconds}
                self._send(framing.notification(PROGRESS, params).raw)

        try:
            given = message.params.get("arguments")
            arguments = tool.arguments({} if given is None else given)
            result = tool.call(Caller(self._door, self._task, cancelled, progress), arguments)
        except (msgspec.ValidationError, UnicodeError) as error:
            text = f"Nothing was done, because the arguments are wrong: {error}."
        except (InterlockError, OSError) as error:
            text = f"{error}. {getattr(error, 'hint', '')}".strip()
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            text = "This is a fault in Interlock. Tell the user: `interlock log` shows how far it got."
        else:
            structured = msgspec.to_builtins(result)
            content = [{"type": "text", "text": result.text()}]
            return framing.result(
                message, {"content": content, "structuredContent": structured, "isError": result.is_error}
            )
        return framing.text_result(message, conceal(text), is_error=True)
