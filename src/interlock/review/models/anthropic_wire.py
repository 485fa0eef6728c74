"""Anthropic's Messages API."""

from typing import Any

import anthropic
import anthropic.resources.messages  # or the client would import it later, on the event loop
import httpx2
import msgspec
from msgspec import Struct

from interlock.review.models.results import Reply, Tokens
from interlock.review.models.wire import NO_KEY, RETRIES, Request, refused, unreachable


class _Block(Struct):
    type: str
    text: str = ""


class _Usage(Struct):
    input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens: int | None = None


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None = None
    usage: _Usage | None = None


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})


async def send(http: httpx2.AsyncClient, request: Request) -> Reply:
    client = anthropic.AsyncAnthropic(
        api_key=NO_KEY,
        base_url=request.url,
        max_retries=RETRIES,
        http_client=http,
        open_telemetry=False,  # a variable could make it export each question
        timeout=request.settings.seconds,  # without one, it refuses a large `max_tokens`
    )
    schema = anthropic.transform_schema(request.schema)
    options: dict[str, Any] = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
    while True:
        try:
            response = await client.messages.with_raw_response.create(
                model=request.settings.model,
                max_tokens=request.settings.max_tokens,
                system=request.system,
                messages=[{"role": "user", "content": request.user}],
                **options,
            )
            return _reply(msgspec.json.decode(await response.read(), type=_Message))
        except anthropic.APIConnectionError as error:
            raise unreachable(error) from None
        except anthropic.APIStatusError as error:
            complaint = error.response.text
            lacks_schemas = "output_config" in complaint or "output format" in complaint
            if not (error.status_code == 400 and options and lacks_schemas):
                raise refused(error.status_code, complaint) from None
            options = {}  # the schema is in the system message too


def _reply(message: _Message) -> Reply:
    usage = message.usage or _Usage()
    read = usage.input_tokens, usage.cache_creation_input_tokens, usage.cache_read_input_tokens
    tokens = Tokens(sum(filter(None, read)), usage.output_tokens or 0)
    text = "".join(block.text for block in message.content if block.type == "text")
    match message.stop_reason:
        case "end_turn":
            return Reply(text, "complete", tokens)
        case "refusal":
            return Reply("", "refusal", tokens)
        case "max_tokens" | "model_context_window_exceeded":
            return Reply(text, "truncated", tokens)
    return Reply(text, "other", tokens)
