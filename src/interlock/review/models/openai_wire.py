"""Chat completions, as OpenAI and the many servers that copy it speak them."""

from typing import Annotated, Any

import httpx2
import msgspec
import openai
import openai.resources.chat  # or the client would import it later, on the event loop
from msgspec import Meta, Struct

from interlock.review.models.results import Reply, Tokens
from interlock.review.models.wire import NO_KEY, RETRIES, Request, refused, unreachable


class _Part(Struct):
    type: str
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Completion(Struct):
    """The client does not check the shape of what it is sent."""

    choices: Annotated[list[_Choice], Meta(min_length=1, max_length=1)]
    usage: _Usage | None = None


def headers(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def options_for(request: Request) -> dict[str, Any]:
    form = {"name": "answer", "strict": True, "schema": request.schema}
    options = {"response_format": {"type": "json_schema", "json_schema": form}}
    if f".{httpx2.URL(request.url).host}".endswith(".api.openai.com"):
        # Unless told otherwise, it keeps each question where a project logs its calls.
        return {**options, "max_completion_tokens": request.settings.max_tokens, "store": False}
    # Other servers would ignore the limit's new name, and some refuse a field that they do not know.
    return {**options, "max_tokens": request.settings.max_tokens}


async def send(http: httpx2.AsyncClient, request: Request) -> Reply:
    client = openai.AsyncOpenAI(api_key=NO_KEY, base_url=request.url, max_retries=RETRIES, http_client=http)
    options = options_for(request)
    while True:
        try:
            response = await client.chat.completions.with_raw_response.create(
                model=request.settings.model,
                messages=[
                    {"role": "system", "content": request.system},
                    {"role": "user", "content": request.user},
                ],
                **options,
            )
            return _reply(msgspec.json.decode(response.http_response.content, type=_Completion))
        except openai.APIConnectionError as error:
            raise unreachable(error) from None
        except openai.APIStatusError as error:
            if error.status_code not in (400, 422) or not _adapt(options, error.response.text):
                raise refused(error.status_code, error.response.text) from None


def _adapt(options: dict[str, Any], complaint: str) -> bool:
    """Drop or rename an option that the server says it lacks. The schema is in the system message too."""
    if "max_tokens" in options and "max_completion_tokens" in complaint:
        options["max_completion_tokens"] = options.pop("max_tokens")
        return True
    if "response_format" in complaint or "json_schema" in complaint:
        return options.pop("response_format", None) is not None
    return False


def _reply(completion: _Completion) -> Reply:
    choice, usage = completion.choices[0], completion.usage or _Usage()
    tokens = Tokens(usage.prompt_tokens or 0, usage.completion_tokens or 0)
    text = choice.message.content or ""
    if not isinstance(text, str):
        text = "".join(part.text for part in text if part.type == "text")
    if choice.message.refusal or choice.finish_reason == "content_filter":
        return Reply(choice.message.refusal or "", "refusal", tokens)
    if choice.finish_reason == "length":
        return Reply(text, "truncated", tokens)
    return Reply(text, "complete" if choice.finish_reason in ("stop", "eos") else "other", tokens)
