"""An agent built on the official A2A server, and callers that reach it through a real gateway."""

import asyncio
import json
import socket
import threading
import time
import uuid

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.responses import Response

from interlock.gate.approvals import review

SECRET = "upstream-credential-0123456789"
POLICY = """
[agents]
quarantine_after = 0

[[rule]]
id = "desk"
verdict = "allow"
tool = ["desk", "plain"]

[[rule]]
id = "refunds"
verdict = "ask"
effect = "agent.delegate"
args = { text = { pattern = ".*refund.*" } }
reason = "Refunds cost money."

[[rule]]
id = "no-wiping"
verdict = "deny"
effect = "agent.delegate"
args = { text = { pattern = ".*wipe.*" } }
"""


class Desk(AgentExecutor):
    """What it does depends on the words in the message."""

    def __init__(self):
        self.go = threading.Event()

    async def execute(self, context, queue):
        text = context.get_user_input()
        if "chat" in text:
            reply = new_text_message(f"re: {text}", context_id=context.context_id, task_id=context.task_id)
            return await queue.enqueue_event(reply)
        if context.current_task is None:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(queue, context.task_id, context.context_id)
        await task.start_work()
        while "slow" in text and not self.go.is_set():
            await asyncio.sleep(0.02)
        if "unclear" in text:
            return await task.requires_input(task.new_agent_message([new_text_part("Which order?")]))
        if "impossible" in text:
            return await task.failed()
        await task.add_artifact([new_text_part(f"done: {text}")])
        return await task.complete()

    async def cancel(self, context, queue):
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class Agent:
    """Serves `/desk`, which streams, and `/plain`, which does not. It keeps every call that it gets."""

    def __init__(self):
        self.desk, self.calls, self.instead = Desk(), [], None
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._app = Starlette(routes=self._routes("desk", True) + self._routes("plain", False))
        config = uvicorn.Config(
            self._serve, log_config=None, interface="asgi3", lifespan="off", timeout_graceful_shutdown=1
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],))

    def _routes(self, name, streams):
        # Like many a card, it gives an address other than the one that it was fetched from.
        elsewhere = self.url.replace("127.0.0.1", "localhost")
        card = AgentCard(
            name="Help desk",
            description="Answers customers.",
            version="1",
            supported_interfaces=[
                AgentInterface(
                    url=f"{elsewhere}/{name}/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
                )
            ],
            capabilities=AgentCapabilities(streaming=streams, push_notifications=True),
            default_input_modes=["text/plain"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="orders", name="Orders", description="Looks after orders.", tags=["shop"])],
        )
        handler = DefaultRequestHandler(self.desk, InMemoryTaskStore(), card)
        cards = create_agent_card_routes(card, card_url=f"/{name}/.well-known/agent-card.json")
        return cards + create_jsonrpc_routes(handler, f"/{name}/rpc")

    async def _serve(self, scope, receive, send):
        events = [await receive()]
        while events[-1].get("more_body"):
            events.append(await receive())
        if body := b"".join(event.get("body", b"") for event in events):
            self.calls.append(
                json.loads(body) | {"headers": {k.decode(): v.decode() for k, v in scope["headers"]}}
            )

        async def again():
            return events.pop(0) if events else await receive()

        async def with_cookie(event):
            if event["type"] == "http.response.start":
                event["headers"] = [*event["headers"], (b"set-cookie", b"session=1; Path=/")]
            await send(event)

        answer = self.instead and self.instead(scope["method"])
        await (Response(*answer) if answer else self._app)(scope, again, with_cookie)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.desk.go.set()
        self._server.should_exit = True
        self._thread.join()

    def received(self, params):
        """The calls that carried this message."""
        id = params["message"]["messageId"]
        return [call for call in self.calls if call["params"].get("message", {}).get("messageId") == id]


def says(text, **members):
    return {
        "message": {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}], **members}
    }


def state(task):
    return task["status"]["state"].removeprefix("TASK_STATE_")


def words(task):
    return task["status"]["message"]["parts"][0]["text"]


def action(task):
    return task["status"]["message"]["metadata"]["interlock"]["id"]


def eventually(test):
    deadline = time.monotonic() + 60
    while not (found := test()):
        assert time.monotonic() < deadline
        time.sleep(0.03)
    return found


class Caller:
    def __init__(self, gateway, name="bot", to="desk"):
        self.gateway, self.name, self.path = gateway, name, f"/a2a/{to}"
        gateway.client(name)

    def post(self, headers=(), **options):
        return self.gateway.client(self.name).post(
            self.path, headers={"A2A-Version": "1.0", **dict(headers)}, **options
        )

    def call(self, method, params, headers=()):
        return self.post(headers, json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()

    def result(self, method, params):
        reply = self.call(method, params)
        assert "result" in reply, reply
        return reply["result"]

    def error(self, method, params):
        return self.call(method, params)["error"]["code"]

    def send(self, params):
        return self.result("SendMessage", params)["task"]

    def get(self, task):
        return self.result("GetTask", {"id": task["id"]})

    def reaches(self, task, wanted):
        return eventually(lambda: state(now := self.get(task)) == wanted and now)

    def approve(self, task):
        review.approve(self.gateway.home, self.gateway.place, action(task))

    def states(self):
        """Of this caller's actions, oldest first."""
        query = "SELECT state FROM actions WHERE agent = ? ORDER BY serial"
        return [row[0] for row in self.gateway.home.store.query(query, (self.name,))]
