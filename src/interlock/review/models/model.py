"""One question to one model, within its time."""

import asyncio
import re
from collections.abc import Mapping

import msgspec

from interlock.formats.secrets import learn
from interlock.gate.home import Home
from interlock.model.settings import ModelSettings
from interlock.review.models.endpoint import Endpoint, endpoint_of
from interlock.review.models.framing import framed, scrubbed
from interlock.review.models.results import Answer, Failure, NoAnswerError, Reply, T, Tokens
from interlock.review.models.shapes import parsed, schema_of
from interlock.review.models.transport import Transport
from interlock.review.models.wire import Request, Wire, refused, wire_of

_SMALLEST_CONTEXT = 2048
_MOST_SCRUBBED, _MOST_QUOTED = 20_000, 400


class Model:
    """It keeps nothing between questions, so any number may be open at once, on any event loop."""

    def __init__(self, home: Home, settings: ModelSettings) -> None:
        self._home, self.name, self._settings = home, settings.name, settings

    async def answer(
        self, instructions: str, data: Mapping[str, object], shape: type[T], *, seconds: float | None = None
    ) -> Answer[T] | Failure:
        """`instructions` are the operator's words. Whatever an agent, a program or a model wrote is `data`.

        `shape` is a Struct that does not contain itself. `seconds` can only shorten the model's own limit.
        """
        tokens = Tokens()
        try:
            secrets = self._home.secrets()
            learn(self._home.path, list(secrets.values()))
            endpoint = endpoint_of(self._settings, secrets, self._home.path)
            schema = schema_of(shape)
            request = Request(endpoint.url, self._settings, *framed(instructions, data, schema), schema)
            wire = await asyncio.to_thread(wire_of, self._settings.provider)
            limit = self._settings.seconds if seconds is None else min(seconds, self._settings.seconds)
            reply = await _exchange(wire, endpoint, request, limit)
            tokens = reply.tokens
            _check(request, reply)
            return Answer(parsed(reply.text, shape), tokens)
        except NoAnswerError as error:
            said = " ".join(scrubbed(str(error)[:_MOST_SCRUBBED]).split())[:_MOST_QUOTED]
            return Failure(error.kind, f"the model {self.name} {said}", error.hint, tokens)


async def _exchange(wire: Wire, endpoint: Endpoint, request: Request, seconds: float) -> Reply:
    transport = None
    try:
        transport = Transport(endpoint, wire.headers(endpoint.key), seconds)
        # The clients' own time-outs apply to each read of each attempt, so they bound nothing.
        async with transport.client() as http, asyncio.timeout(seconds):
            return await wire.send(http, request)
    except TimeoutError:
        if transport and transport.status >= 400:  # the time ran out while waiting to try again
            raise refused(transport.status, "") from None
        raise NoAnswerError(
            "time-out",
            f"gave no answer within {seconds:.3g} s",
            hint="Raise `seconds`, or use a faster model.",
        ) from None
    except msgspec.DecodeError as error:
        raise NoAnswerError(
            "malformed",
            f"sent a reply that is not of the `{request.settings.provider}` API: {error}",
            hint="Check its `provider` and `url`.",
        ) from None
    except NoAnswerError:
        raise
    except Exception as error:  # whatever else a client raises is no answer either
        raise NoAnswerError(
            "error", f"could not be asked: {type(error).__name__}: {error}", hint="Check its settings."
        ) from None


def _check(request: Request, reply: Reply) -> None:
    if reply.ending == "refusal":
        reason = f": {reply.text}" if reply.text else ""
        raise NoAnswerError("refusal", f"declined to answer{reason}", hint="Let a person decide.")
    if reply.ending == "truncated":
        raise NoAnswerError(
            "truncated", "was cut off before its answer ended", hint="Raise `max_tokens`, or the context."
        )
    if reply.ending == "other":
        raise NoAnswerError("malformed", "stopped without finishing an answer", hint="Try another model.")
    # Some servers silently drop what does not fit. A word takes at least about one token.
    words = len(re.findall(r"[A-Za-z]+|[0-9]+", f"{request.system} {request.user}"))
    if (reply.tokens.input or _SMALLEST_CONTEXT) < words * 0.8:
        raise NoAnswerError(
            "too-large",
            f"may not have read the whole question: it counted {reply.tokens.input:,} tokens "
            f"for {words:,} words",
            hint="Give the server a larger context, and have it report the tokens that it uses.",
        )
