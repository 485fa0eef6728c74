import asyncio
import ssl
from contextlib import asynccontextmanager

import httpx
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import get_artifact_text, new_text_message
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils.errors import PushNotificationNotSupportedError, TaskNotFoundError, UnsupportedOperationError
from a2a_lab import eventually

from interlock.gate.approvals import review

pytestmark = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])


@asynccontextmanager
async def connected(bot, binding, streaming=True):
    headers = {"Authorization": f"Bearer {bot.gateway.token(bot.name)}"}
    no_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    async with httpx.AsyncClient(headers=headers, trust_env=False, verify=no_tls, timeout=60) as http:
        config = ClientConfig(httpx_client=http, streaming=streaming, supported_protocol_bindings=[binding])
        yield await create_client(bot.gateway.url + bot.path, config)


async def send(client, text):
    request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
    return [event async for event in client.send_message(request)]


def test_an_allowed_message_gets_the_agents_answer(bot, agent, binding):
    async def main():
        async with connected(bot, binding, streaming=False) as client:
            [event] = await send(client, "hello")
            assert event.task.status.state == TaskState.TASK_STATE_COMPLETED
            assert get_artifact_text(event.task.artifacts[0]) == "done: hello"
            assert await client.get_task(GetTaskRequest(id=event.task.id)) == event.task
            listed = await client.list_tasks(ListTasksRequest(include_artifacts=True))
            assert list(listed.tasks) == [event.task]

    asyncio.run(main())
    assert bot.states() == ["committed"]


def test_a_stream_keeps_its_order_and_one_id(bot, agent, binding):
    async def main():
        async with connected(bot, binding) as client:
            return await send(client, "hello")

    first, *rest = events = asyncio.run(main())
    kinds = [event.WhichOneof("payload") for event in events]
    assert kinds == ["task", "status_update", "artifact_update", "status_update"]
    updates = [getattr(event, event.WhichOneof("payload")) for event in rest]
    assert {(each.task_id, each.context_id) for each in updates} == {(first.task.id, first.task.context_id)}
    assert bot.states() == ["committed"]


def test_a_subscriber_sees_the_task_go_on_after_approval(bot, agent, gateway, binding):
    async def main():
        async with connected(bot, binding) as client:
            [asked] = await send(client, "refund 7")
            assert asked.task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED
            events = client.subscribe(SubscribeToTaskRequest(id=asked.task.id))
            assert (await anext(events)).task == asked.task
            review.approve(gateway.home, gateway.place, asked.task.status.message.metadata["interlock"]["id"])
            return [event async for event in events]

    events = asyncio.run(main())
    assert not any(event.HasField("task") for event in events)
    artifacts = [event.artifact_update.artifact for event in events if event.HasField("artifact_update")]
    assert [get_artifact_text(each) for each in artifacts] == ["done: refund 7"]
    assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
    eventually(lambda: bot.states() == ["used", "committed"])


def test_refusals_arrive_in_the_protocols_terms(bot, agent, binding):
    async def main():
        async with connected(bot, binding) as client:
            [denied] = await send(client, "wipe it")
            assert denied.task.status.state == TaskState.TASK_STATE_REJECTED
            [asked] = await send(client, "refund 7")
            canceled = await client.cancel_task(CancelTaskRequest(id=asked.task.id))
            assert canceled.status.state == TaskState.TASK_STATE_CANCELED
            with pytest.raises(TaskNotFoundError):
                await client.get_task(GetTaskRequest(id="none"))
            with pytest.raises(UnsupportedOperationError):
                await anext(client.subscribe(SubscribeToTaskRequest(id=asked.task.id)))
            with pytest.raises(PushNotificationNotSupportedError):
                await client.create_task_push_notification_config(
                    TaskPushNotificationConfig(task_id=asked.task.id, url=agent.url)
                )

    asyncio.run(main())
    assert bot.states() == ["denied", "withdrawn"]
