"""Puts one message before the gate and, if it is allowed, sends it. It outlives the request that began it."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine
from contextlib import aclosing, suppress
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from interlock.a2a import delegations
from interlock.a2a.caller import Caller
from interlock.a2a.delegations import Delegation, OvertakenError
from interlock.a2a.protocol import (
    ACTIVE,
    AUTH_REQUIRED,
    COMPLETED,
    FAILED,
    REJECTED,
    SUBMITTED,
    A2AError,
    Event,
    Json,
    RelayedError,
)
from interlock.a2a.upstream import UnreachedError
from interlock.gate.actions import now_ms
from interlock.gate.reading.explain import describe_demand
from interlock.gate.records import digest
from interlock.model.decision import Answer
from interlock.model.effect import Effect
from interlock.model.errors import LedgerError
from interlock.model.proposal import Proposal
from interlock.store import Transaction

Result = TypeVar("Result")

_LEASE_MS = 20_000
_FOLLOW_SECONDS = 24 * 3600
_running: set[asyncio.Task[Any]] = set()


def _start(work: Coroutine[Any, Any, Result]) -> asyncio.Task[Result]:
    task = asyncio.create_task(work)
    _running.add(task)  # The loop itself holds tasks only weakly.
    task.add_done_callback(_running.discard)
    return task


def message_key(caller: Caller, message: Json) -> str:
    return digest([caller.delegations.owner, message])


class Delivery:
    def __init__(self, caller: Caller, delegation: Delegation, proposal: Proposal, *, streams: bool) -> None:
        self.delegation = delegation
        self._caller = caller
        self._proposal = proposal
        self._args: Json = proposal.args or {}
        self._key = message_key(caller, self._args["request"]["message"])
        self._method = "SendStreamingMessage" if streams else "SendMessage"
        self._was_held = delegation.phase == "asking"
        self._queue: asyncio.Queue[Json | Exception | None] | None = None
        if not self._was_held:
            self._queue = asyncio.Queue(16)

    async def propose(self) -> bool:
        """Whether the message is on its way. Raises `OvertakenError`, with nothing recorded."""
        try:
            return await asyncio.shield(_start(self._propose()))
        except asyncio.CancelledError:
            self._queue = None
            raise

    async def events(self) -> AsyncGenerator[Json, None]:
        """What the upstream answers to a message that was allowed at once."""
        queue = self._queue
        assert queue is not None
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self._queue = None
            while not queue.empty():
                queue.get_nowait()

    async def _propose(self) -> bool:
        caller, before, is_new = self._caller, self.delegation, not self._was_held

        def move(tx: Transaction, answer: Answer) -> None:
            if answer.verdict == "deny":
                delegations.forget_message(tx, self._key)
            elif is_new:
                delegations.remember_message(tx, self._key, before.id)
            self.delegation = caller.delegations.swap(tx, before, self._after(before, answer))

        name = caller.upstream.name
        effect = Effect("agent.delegate", tool=name, target=name, reversible=False)
        answer = await caller.door.record_async(self._proposal, [effect], also=move)
        if await caller.door.consult_async(answer):
            before, is_new = self.delegation, False
            answer = await caller.door.record_async(self._proposal, [effect], also=move)
        if answer.verdict == "allow":
            _start(self._send())
        elif self._was_held and answer.id != before.action:
            await asyncio.to_thread(caller.door.withdraw, before.action)
        if answer.verdict == "deny":
            await caller.abandon(before)
        return answer.verdict == "allow"

    def _after(self, before: Delegation, answer: Answer) -> Delegation:
        after = replace(before, action=answer.id, said=None, held=None)
        if answer.verdict == "allow":
            return replace(after, phase="sending", state=SUBMITTED, lease=now_ms() + _LEASE_MS)
        about = {"id": answer.id, "verdict": answer.verdict, "rules": answer.rules}
        why = " ".join(f"[{match.rule}] {match.reason}".strip() for match in answer.matches)
        why += "".join(f" It needs {describe_demand(each.demand)}." for each in answer.matches if each.demand)
        if answer.verdict == "deny":
            text = f"Interlock denied this message, and has not sent it. {why}"
            return after.ended(REJECTED, after.saying(text, **about))
        text = (
            f"Interlock holds this message until a person runs `interlock approve {answer.id[:12]}`. {why} "
            "After approval, get this task, subscribe to it or write to it, and it goes on. "
            "What you write to it while it waits is not passed on."
        )
        held = msgspec.json.encode(self._proposal)
        return replace(
            after, phase="asking", state=AUTH_REQUIRED, said=after.saying(text, **about), held=held
        )

    def _request(self) -> Json:
        """What was judged, with the upstream's ids in place of the caller's."""
        own, known = self.delegation, self._caller.delegations
        message = dict(self._args["request"]["message"])
        references = (known.get(id).their_id for id in message.get("referenceTaskIds") or ())
        ids = {
            "taskId": own.their_id,
            "contextId": own.their_context or known.their_context(own.context),
            "referenceTaskIds": list(filter(None, references)),
        }
        for key, value in ids.items():
            message.pop(key, None)
            if value:
                message[key] = value
        return {**self._args["request"], "message": message}

    async def _tell(self, item: Json | Exception | None) -> None:
        if self._queue is not None:
            await self._queue.put(item)

    async def _send(self) -> None:
        caller, answered = self._caller, asyncio.Event()
        lease = _start(self._keep_lease(answered))
        try:
            extensions = self._args.get("extensions", "")
            async with aclosing(
                caller.upstream.results(caller.home, self._method, self._request(), extensions)
            ) as results:
                async for result in results:
                    event = Event.of(result)
                    answered.set()
                    await lease
                    first = self.delegation.phase == "sending"
                    await self._tell(
                        await (self._arrived(event) if first else caller.observe(self.delegation, event))
                    )
            if not answered.is_set():
                raise A2AError("INVALID_AGENT_RESPONSE", f"{caller.upstream.name} gave no answer.")
            await self._tell(None)
        except Exception as error:
            answered.set()
            try:
                await lease
                if self.delegation.phase == "sending":
                    with suppress(LedgerError):  # Then its lease runs out, which ends it.
                        await self._failed(error)
            finally:
                await self._tell(error)
        await self._follow()

    async def _keep_lease(self, answered: asyncio.Event) -> None:
        while not answered.is_set():
            try:
                await asyncio.wait_for(answered.wait(), _LEASE_MS / 4000)
            except TimeoutError:
                with suppress(LedgerError):  # There may be room again by the time of the answer.
                    await self._move(replace(self.delegation, lease=now_ms() + _LEASE_MS))

    async def _move(self, new: Delegation) -> None:
        try:
            self.delegation = await self._caller.delegations.move(self.delegation, new)
        except OvertakenError:  # This process stood still for so long that it was taken for dead.
            self.delegation = self._caller.delegations.get(new.id)

    async def _arrived(self, event: Event) -> Json:
        caller, own = self._caller, self.delegation
        created = (
            "" if event.kind == "message" else event.task
        )  # A lone message can name a task that never was.
        own = replace(own, their_id=own.their_id or created, their_context=own.their_context or event.context)
        if own.their_id:
            await self._move(replace(own, phase="sent"))
        shown = await caller.observe(own, event)
        if not own.their_id:  # The agent has answered at once, without a task.
            await self._move(own.ended(COMPLETED, msgspec.json.encode(shown.get("message"))))
        if event.kind == "message":
            await caller.conclude(own.action, ok=True, note="The agent answered with a message.")
        return shown

    async def _failed(self, error: Exception) -> None:
        own, caller = self.delegation, self._caller
        text = str(error) if isinstance(error, A2AError) else "Interlock failed."
        if isinstance(error, UnreachedError | RelayedError):
            await asyncio.to_thread(
                caller.home.store.write, lambda tx: delegations.forget_message(tx, self._key)
            )
        else:
            text += " The message may have arrived, so Interlock will not send it again."
        # A caller that hears the error itself can write to the task again.
        goes_on = own.their_id and not self._was_held
        await self._move(replace(own, phase="sent") if goes_on else own.ended(FAILED, own.saying(text)))
        await caller.conclude(own.action, ok=False, note=text)

    async def _follow(self) -> None:
        """So that the gate learns the outcome although the caller never asks for it."""
        waited, pause = 0.0, 0.5
        while waited < _FOLLOW_SECONDS:
            await asyncio.sleep(pause)
            waited, pause = waited + pause, min(pause * 1.5, 60)
            with suppress(LedgerError):
                if not await self._look():
                    return

    async def _look(self) -> bool:
        """Ask the upstream, unless the outcome is on record. Says whether to look again."""
        caller, action = self._caller, self.delegation.action
        own = caller.delegations.get(self.delegation.id)
        if (own.phase, own.action) != ("sent", action):
            return False
        if own.state not in ACTIVE and caller.door.own(action).state != "allowed":
            return False
        try:
            await caller.task(own, history=0)
        except A2AError as error:
            if error.reason == "TASK_NOT_FOUND":
                await caller.conclude(action, ok=False, note="The agent has lost the task.")
                return False
        return True
