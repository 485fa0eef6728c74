"""Keeps what a compensation will need, on the machine of the program that has it, and runs it once."""

import inspect
import os
import pickle
import time
from contextlib import suppress
from typing import Any

from interlock.gate.calls.compensate import Step, UndoError
from interlock.model.errors import InterlockError, ProposalError
from interlock.sdk.errors import Refused, log
from interlock.sdk.link import Link
from interlock.sdk.signature import Hook

KEPT_DAYS = 30
_DAY = 86_400


class Compensations:
    def __init__(self, link: Link, home: str) -> None:
        self._link = link
        self.folder = os.path.join(home, "compensations")
        self._hooks: dict[str, Hook] = {}
        self._swept = 0.0

    def register(self, tool: str, hook: Hook) -> None:
        if self._hooks.setdefault(tool, hook).function != hook.function:
            raise TypeError(
                f"this gate has another tool called {tool} with an `undo`, and could run the wrong one. "
                "Give each its own `name=`."
            )

    def pack(self, values: dict[str, Any]) -> bytes:
        try:
            return pickle.dumps(values)
        except Exception as error:
            raise ProposalError(
                f"what the tool's `undo` asks for cannot be kept: {error}",
                hint="Let it name only arguments that can be pickled.",
            ) from error

    def offer(self, id: str, tool: str, arguments: bytes, result: dict[str, Any]) -> None:
        from interlock.store.files import write_new

        data = pickle.dumps((tool, arguments, self.pack(result)))
        os.makedirs(os.path.dirname(self.folder), 0o700, exist_ok=True)
        os.makedirs(self.folder, 0o700, exist_ok=True)
        write_new(self._path(id), data)
        self._link.door.compensate(id, Step("offer", os.urandom(16).hex()))
        self._sweep()

    def _sweep(self) -> None:
        if (now := time.time()) - self._swept > _DAY:
            self._swept = now
            for entry in list(os.scandir(self.folder)):
                with suppress(OSError):
                    if now - entry.stat().st_mtime > KEPT_DAYS * _DAY:
                        os.unlink(entry.path)

    def _path(self, id: str) -> str:
        if not (id.isascii() and id.isalnum()):
            raise UndoError(f"{id!r} is not an action's id", hint="Check the gateway's address.")
        return os.path.join(self.folder, id)

    def _load(self, id: str) -> tuple[Hook, dict[str, Any]]:
        """Unpickling runs code, so it is only for a file that nobody but this user can have written."""
        try:
            with open(self._path(id), "rb") as file:
                status = os.fstat(file.fileno())
                if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
                    raise PermissionError("others can write to its file")
                tool, *packed = pickle.load(file)
            if tool in self._hooks:
                return self._hooks[tool], pickle.loads(packed[0]) | pickle.loads(packed[1])
        except FileNotFoundError:
            raise UndoError(
                f"nothing is kept here to undo {id[:12]} with",
                hint=f"A call of a tool with `undo=` can be undone once, for {KEPT_DAYS} days, where it was "
                "made. A command is taken back with `interlock undo`.",
            ) from None
        except Exception as error:
            raise UndoError(
                f"cannot read what was kept to undo {id[:12]}: {error}",
                hint="Undo it as the user, and with the version of the program, that made the call.",
            ) from error
        raise UndoError(
            f"{id[:12]} is a call of {tool}, for which this gate has no `undo`",
            hint="Define that tool first.",
        )

    async def undo(self, link: Link, prefix: str) -> Any:
        status = await link.wait(prefix, 0)
        if status.state == "undone":
            raise UndoError(
                f"{status.id[:12]} has been undone already", hint="To redo it, call the tool again."
            )
        return await self._run(link, status.id, *await link.aside(self._load, status.id))

    async def undo_requested(self, link: Link) -> list[str]:
        done = []
        for each in await link.aside(link.door.compensations, "requested"):
            try:
                loaded = await link.aside(self._load, each.id)
            except UndoError as error:
                log.info("%s; it is left to another program", error)
                continue
            try:
                await self._run(link, each.id, *loaded)
                done.append(each.id)
            except (UndoError, Refused) as error:
                log.error("%s is not undone: %s", each.id[:12], error)
        return done

    async def _run(self, link: Link, id: str, hook: Hook, values: dict[str, Any]) -> Any:
        key, function = os.urandom(16).hex(), hook.function
        try:
            inspect.signature(function).bind(**values)
        except TypeError as error:
            raise UndoError(
                f"the compensation's parameters have changed since {id[:12]}: {error}",
                hint="Undo it with the version of the program that made the call.",
            ) from error
        if link.blocks and inspect.iscoroutinefunction(function) and _is_in_loop():
            raise UndoError("this compensation is async", hint="Within an event loop, use AsyncGate.undo.")
        await link.aside(link.door.compensate, id, Step("begin", key))
        try:
            result = await link.aside(function, **values)
            if inspect.iscoroutine(result):
                import asyncio

                result = asyncio.run(result) if link.blocks else await result
        except Exception as error:
            # A compensation that is a tool itself, and was refused, has not started.
            tool = getattr(function, "__interlock_tool__", None)
            if tool and isinstance(error, Refused) and error.tool == tool.name:
                await self._end(link, id, Step("release", key))
                raise
            await self._end(link, id, Step("failed", key, f"It raised {type(error).__name__}."))
            raise UndoError(
                f"the compensation of {id[:12]} has failed: {error!r}",
                hint=f"`interlock undo {id[:12]} --again` lets it run once more.",
            ) from error
        await self._end(link, id, Step("done", key))
        with suppress(OSError):
            os.unlink(self._path(id))
        return result

    async def _end(self, link: Link, id: str, step: Step) -> None:
        try:
            await link.aside(link.door.compensate, id, step)
        except InterlockError as error:
            log.error(
                "the end of the compensation of %s (%s) is not on record: %s", id[:12], step.name, error
            )


def _is_in_loop() -> bool:
    import asyncio

    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
