"""Typed messages over one connection, the same at both ends.

A frame is a header, the name of the message's class, and the message in MessagePack.
"""

import asyncio
import inspect
import logging
import math
import struct
from collections.abc import Awaitable, Callable
from enum import IntEnum
from functools import partial
from itertools import count
from typing import Any, TypeVar, cast, overload

from msgspec import Struct, msgpack

from interlock.formats.secrets import scrub
from interlock.model.errors import InterlockError, LedgerError, LimitError, VerificationError

Message = TypeVar("Message", bound=Struct)
Reply = TypeVar("Reply")

MOST_BYTES = 16 << 20
BEAT_SECONDS = 10.0
_SILENT_BEATS = 3
_MOST_AT_WORK = 1024
_MOST_BYTES_WAITING = 4 * MOST_BYTES
"""Of messages whose handlers are at work, and again of what the peer has not read."""
_LONGEST_PROBLEM = 2000
_PARTING_SECONDS = 2
_HEADER = struct.Struct("!BBQI")
"""The kind, the length of the name, the number of the question, and the length of the message."""
_UNDECODABLE = (ValueError, TypeError, RecursionError, OverflowError)
_SAME_VERSION = "Run the same version of Interlock on the gateway and the node."

_log = logging.getLogger(__name__)
_at_work: set[asyncio.Future[Any]] = set()
"""A handler outlives its link, and the loop keeps only weak references."""


class LinkLostError(InterlockError):
    """The link has ended, or no reply came in time. What was sent may or may not have arrived."""


class RefusedError(InterlockError):
    """The peer answered with an error. Its words are untrusted text."""


class ShutOutError(RefusedError):
    """The gateway will not have this node, so trying again is of no use."""


class UnavailableError(RefusedError):
    """The peer cannot use its database just now. That says nothing about the message, so ask again."""


class _Kind(IntEnum):
    BEAT = 0
    TELL = 1
    ASK = 2
    REPLY = 3
    PROBLEM = 4
    BYE = 5


class _Problem(Struct, frozen=True):
    message: str
    hint: str
    is_final: bool
    is_passing: bool = False

    @classmethod
    def of(cls, error: InterlockError) -> "_Problem":
        message, hint = (scrub(text).encode(errors="replace").decode() for text in (str(error), error.hint))
        is_passing = isinstance(error, LedgerError) and not isinstance(error, VerificationError)
        return cls(message, hint, isinstance(error, ShutOutError), is_passing)

    def error(self) -> RefusedError:
        kind = ShutOutError if self.is_final else UnavailableError if self.is_passing else RefusedError
        return kind(self.message[:_LONGEST_PROBLEM], hint=self.hint[:_LONGEST_PROBLEM])


class Handlers(dict[bytes, tuple[msgpack.Decoder[Any], Callable[["Link", Any], Any]]]):
    def on(self, kind: type[Message], handler: Callable[["Link", Message], object]) -> None:
        """What `handler` returns is the reply, and an InterlockError that it raises is the peer's to see.

        Handlers start in the order of arrival. A plain function must not block. A coroutine gets a task of
        its own, which goes on if the link ends.
        """
        if (name := kind.__name__.encode()) in self:
            raise ValueError(f"two kinds of message are named {kind.__name__}")
        self[name] = msgpack.Decoder(kind), handler


class Link(asyncio.Protocol):
    """Use it only on its loop's thread. Text in a message must be free of lone surrogates."""

    def __init__(self, handlers: Handlers, allowance: float = math.inf) -> None:
        """`allowance` is how many bytes the peer may still send in all."""
        self.handlers, self.allowance = handlers, allowance
        self.node = ""
        """The node's name, once the gateway has admitted it."""
        self.certificate: bytes | None = None
        """The peer's, which TLS has verified."""
        self.compared = -math.inf
        """On a gateway: when the node last showed its ledger over this link, by the monotonic clock."""
        self.when_made: Callable[[], None] = lambda: None
        """Called after the handshake, and before the first message."""
        self._loop = asyncio.get_running_loop()
        self._is_made = False
        self.ended: asyncio.Future[InterlockError] = self._loop.create_future()
        """Gives the reason. Wait for it with `wait`, since cancelling it would take it from others."""
        self._received = bytearray()
        self._questions: dict[int, asyncio.Future[bytes]] = {}
        self._numbers = count(1)
        self._writable = asyncio.Event()
        self._working = self._working_bytes = self._silent_beats = 0
        self._is_paused = False

    @property
    def is_up(self) -> bool:
        return not self.ended.done()

    async def wait(self) -> InterlockError:
        return await asyncio.shield(self.ended)

    def post(self, message: Struct) -> None:
        """For a small message that needs no reply. It is dropped if the link has ended."""
        self._send(_Kind.TELL, 0, message)

    @overload
    async def ask(self, message: Struct, reply: type[Reply], timeout: float | None = None) -> Reply: ...
    @overload
    async def ask(self, message: Struct, reply: Any = None, timeout: float | None = None) -> Any: ...
    async def ask(self, message: Struct, reply: Any = None, timeout: float | None = None) -> Any:
        """Returns the peer's reply, of the type `reply`. It waits while the peer is behind with reading."""
        number = next(self._numbers)
        try:
            async with asyncio.timeout(timeout):
                await self._room()
                self._questions[number] = answer = self._loop.create_future()
                self._send(_Kind.ASK, number, message)
                data = await answer
        except TimeoutError:
            raise LinkLostError(f"no reply came within {timeout:g} seconds", hint="Try again.") from None
        finally:
            self._questions.pop(number, None)
        try:
            return msgpack.decode(data, type=reply)
        except _UNDECODABLE:
            raise RefusedError(
                f"the reply to {type(message).__name__} is malformed", hint=_SAME_VERSION
            ) from None

    def close(self, why: InterlockError | None = None) -> None:
        """The peer is told `why`."""
        if not self._is_made:
            return
        if why is not None:
            self._send(_Kind.BYE, 0, _Problem.of(why))
        if self._end(why or LinkLostError("the link was closed")):
            self._transport.close()
            self._timer = self._loop.call_later(_PARTING_SECONDS, self._transport.abort)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if tls := transport.get_extra_info("ssl_object"):
            self.certificate = tls.getpeercert(binary_form=True)
        self._writable.set()
        self._timer = self._loop.call_later(BEAT_SECONDS, self._beat)
        self._is_made = True
        self.when_made()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._is_made:
            self._end(LinkLostError("the connection was lost"))
            self._timer.cancel()

    def pause_writing(self) -> None:
        if self.is_up:
            self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        self.allowance -= len(data)
        if self.allowance < 0:
            self.close(LimitError("too much was sent before admission", hint=_SAME_VERSION))
        if self.is_up:
            self._received += data
            self._take_frames()

    def _end(self, why: InterlockError) -> bool:
        if not self.is_up:
            return False
        self.ended.set_result(why)
        self._timer.cancel()
        self._writable.set()
        self._received.clear()
        for answer in self._questions.values():
            if not answer.done():
                answer.set_exception(self._lost())
        return True

    def _lost(self) -> LinkLostError:
        why = self.ended.result()
        return LinkLostError(str(why), hint=why.hint)

    async def _room(self) -> None:
        while not self._writable.is_set():
            await self._writable.wait()
        if not self.is_up:
            raise self._lost()

    def _beat(self) -> None:
        """Counts beats and not seconds, so that a stall of this process is not blamed on the peer."""
        self._timer = self._loop.call_later(BEAT_SECONDS, self._beat)
        self._silent_beats += not self._is_paused
        if self._silent_beats > _SILENT_BEATS:
            self.close(LinkLostError("the other end has gone silent"))
        else:
            self._write(_HEADER.pack(_Kind.BEAT, 0, 0, 0))

    def _send(self, kind: _Kind, number: int, message: object) -> None:
        name = type(message).__name__.encode() if kind in (_Kind.TELL, _Kind.ASK) else b""
        if len(data := msgpack.encode(message)) > MOST_BYTES:
            raise LimitError(f"a message must be under {MOST_BYTES >> 20} MiB", hint="Send less at once.")
        self._write(_HEADER.pack(kind, len(name), number, len(data)) + name + data)

    def _write(self, frame: bytes) -> None:
        if not self.is_up or self._transport.is_closing():
            return
        if self._transport.get_write_buffer_size() > _MOST_BYTES_WAITING:
            self._end(LinkLostError("the other end has stopped reading"))
            self._transport.abort()
        else:
            self._transport.write(frame)

    def _is_full(self) -> bool:
        return self._working >= _MOST_AT_WORK or self._working_bytes >= _MOST_BYTES_WAITING

    def _take_frames(self) -> None:
        received = self._received
        while len(received) >= _HEADER.size:
            kind, name_size, number, size = _HEADER.unpack_from(received)
            if size > MOST_BYTES:
                return self.close(LimitError(f"a message was over the limit of {MOST_BYTES >> 20} MiB"))
            if len(received) < (end := (start := _HEADER.size + name_size) + size):
                break
            if kind == _Kind.TELL and self._is_full():
                if not self._is_paused:
                    self._is_paused = True
                    self._transport.pause_reading()
                break
            name, data = bytes(received[_HEADER.size : start]), bytes(received[start:end])
            del received[:end]
            try:
                self._take(_Kind(kind), name, number, data)
            except _UNDECODABLE:
                self.close(RefusedError("a message was malformed", hint=_SAME_VERSION))
        return None

    def _take(self, kind: _Kind, name: bytes, number: int, data: bytes) -> None:
        if kind in (_Kind.TELL, _Kind.ASK):
            self._handle(name, number if kind == _Kind.ASK else None, data)
        elif kind == _Kind.BYE:
            self._end(msgpack.decode(data, type=_Problem).error())
            self._transport.abort()
        elif kind != _Kind.BEAT and (answer := self._questions.get(number)) and not answer.done():
            if kind == _Kind.REPLY:
                answer.set_result(data)
            else:
                answer.set_exception(msgpack.decode(data, type=_Problem).error())

    def _handle(self, name: bytes, number: int | None, data: bytes) -> None:
        try:
            if name not in self.handlers:
                raise RefusedError(f"no message named {name.decode()!r} is taken here", hint=_SAME_VERSION)
            if self._is_full():  # Waiting could hold up the very replies that the handlers need.
                raise LimitError("too many requests are under way on this link", hint="Try again.")
            decoder, handler = self.handlers[name]
            try:
                message = decoder.decode(data)
            except _UNDECODABLE:
                raise RefusedError(f"a {name.decode()} was malformed", hint=_SAME_VERSION) from None
            if inspect.isawaitable(result := handler(self, message)):
                self._start(result, number, len(data))
            elif number is not None:
                self._send(_Kind.REPLY, number, result)
        except Exception as error:
            self._fail(number, error)

    def _start(self, work: Awaitable[object], number: int | None, size: int) -> None:
        self._working += 1
        self._working_bytes += size
        _at_work.add(task := asyncio.ensure_future(work))
        task.add_done_callback(partial(self._finish, number, size))

    def _finish(self, number: int | None, size: int, task: asyncio.Future[object]) -> None:
        _at_work.discard(task)
        self._working -= 1
        self._working_bytes -= size
        try:
            if task.cancelled():
                return self.close()
            result = task.result()
            if number is not None:
                self._send(_Kind.REPLY, number, result)
        except Exception as error:
            self._fail(number, error)
        if self._is_paused and self.is_up and not self._is_full():
            self._is_paused = False
            self._transport.resume_reading()
            self._take_frames()
        return None

    def _fail(self, number: int | None, error: Exception) -> None:
        if not isinstance(error, InterlockError):
            _log.error("a message could not be handled", exc_info=error)
            error = InterlockError("the other end met a fault", hint="Its log says where.")
        if number is None:  # Nobody awaits an answer, and both ends must not go on as if it had been taken.
            self.close(error)
        else:
            self._send(_Kind.PROBLEM, number, _Problem.of(error))
