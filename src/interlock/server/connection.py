"""Bounds what a connection can cost before its request has been read, and sends an answer in one piece."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_MOST_HEAD_BYTES = 64 << 10


class _Pairing:
    """Stands in for an answer's transport. uvicorn writes head and body apart, and each write is a packet."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._held = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._held:
            self._held += data
            self.flush()
        else:
            self._held = data
            self._loop.call_soon(self.flush)

    def flush(self) -> None:
        data, self._held = self._held, b""
        if data and not self.is_closing():
            self._transport.write(data)

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Connection(HttpToolsProtocol):
    _head_bytes = 0
    _patience: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._pairing = _Pairing(transport, self.loop)
        self._await_request()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._patience:
            self._patience.cancel()

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        self._head_bytes += len(data)
        super().data_received(data)
        if self.cycle is not cycle:
            self._head_bytes = 0
            if self._patience:
                self._patience.cancel()
                self._patience = None
        elif self._head_bytes > _MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than {_MOST_HEAD_BYTES >> 10} KiB.")
        elif self._patience is None and (cycle is None or cycle.response_complete):
            self._await_request()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self.cycle.transport = self._pairing  # type: ignore[assignment]

    def on_response_complete(self) -> None:
        self._pairing.flush()
        super().on_response_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def _await_request(self) -> None:
        self._patience = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
