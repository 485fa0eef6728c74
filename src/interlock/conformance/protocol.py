"""Both ends of the line protocol: one JSON object a line, requests in and answers out."""

import codecs
import json
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Final

import msgspec
from msgspec import Struct

from interlock.conformance.suites import Answer, Vector
from interlock.model.errors import InterlockError

_MOST_BYTES: Final = 16 << 20
_REPLY: Final = 'print one line of {"id": N, "output": {...}} for each request, and all else on stderr'


class _Request(Struct):
    id: int
    suite: str
    input: dict[str, Any]


class _Reply(Struct):
    id: int
    output: dict[str, Any] | None
    why: str | None = None


def serve(lines: Iterable[bytes], answer: Callable[[str, dict[str, Any]], Answer]) -> Iterator[str]:
    for number, line in _filled(lines):
        try:
            request = msgspec.json.decode(line, type=_Request)
        except (ValueError, RecursionError) as error:
            hint = 'send {"id": N, "suite": "...", "input": {...}}'
            raise InterlockError(f"line {number} is not a request: {error}", hint=hint) from None
        given = answer(request.suite, request.input)
        yield json.dumps({"id": request.id, "output": given.output, "why": given.why})


def ask(command: Sequence[str], vectors: Sequence[Vector], seconds: float) -> list[Answer]:
    """The command's answer to each vector. It is told neither a vector's name nor what that expects."""
    requests = (
        json.dumps({"id": n, "suite": each.suite, "input": each.input}) for n, each in enumerate(vectors)
    )
    printed, trouble = _run(command, "".join(f"{line}\n" for line in requests).encode(), seconds)
    if trouble:
        printed = printed.rpartition(b"\n")[0]  # It may have been stopped within a line.
    answers: dict[int, Answer] = {}
    for number, line in _filled(printed.split(b"\n")):
        where = f"line {number} of the command's output"
        try:
            reply = msgspec.json.decode(line, type=_Reply)
        except (ValueError, RecursionError) as error:
            raise InterlockError(f"{where} is not an answer: {error}", hint=_REPLY) from None
        if reply.id in answers or not 0 <= reply.id < len(vectors):
            raise InterlockError(f"{where} has the id {reply.id}, which is unknown or answered", hint=_REPLY)
        answers[reply.id] = Answer(reply.output, reply.why or "")
    if not answers:
        raise InterlockError(f"{command[0]} {trouble or 'ended'} with no answer", hint=_REPLY)
    silence = Answer(None, f"the command {trouble or 'ended'} before it answered")
    return [answers.get(number, silence) for number in range(len(vectors))]


def _filled(lines: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    bare = (line.removeprefix(codecs.BOM_UTF8).strip() for line in lines)
    return ((number, line) for number, line in enumerate(bare, 1) if line)


def _run(command: Sequence[str], requests: bytes, seconds: float) -> tuple[bytes, str]:
    """What the command printed, and what went wrong with it, if anything did."""
    # From a file, so that neither side can wait for the other, however the command buffers.
    with tempfile.TemporaryFile() as file:
        file.write(requests)
        file.seek(0)
        try:
            process = subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            hint = "give the program and its arguments after --, as separate words"
            raise InterlockError(f"cannot start {command[0]}: {error.strerror}", hint=hint) from None
    late = threading.Event()

    def stop() -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)

    def time_out() -> None:
        late.set()
        stop()

    timer = threading.Timer(seconds, time_out)
    with process:
        assert process.stdout
        try:
            timer.start()
            printed = process.stdout.read(_MOST_BYTES + 1)
            if len(printed) > _MOST_BYTES:
                raise InterlockError(f"{command[0]} printed more than {_MOST_BYTES >> 20} MiB", hint=_REPLY)
            status = process.wait()
        finally:
            timer.cancel()
            stop()
    if late.is_set():
        return printed, f"was stopped after {seconds:g} s"
    return printed, f"exited with status {status}" if status else ""
