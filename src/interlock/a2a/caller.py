"""One caller's view of one upstream: how its tasks stand there, kept in step with the gate."""

from contextlib import suppress

from msgspec.structs import replace

from interlock.a2a.delegations import Delegation, Delegations, OvertakenError
from interlock.a2a.protocol import ACTIVE, UNSUCCESSFUL, A2AError, Event, Json
from interlock.a2a.upstream import Upstream
from interlock.gate.actions import MovedOnError
from interlock.gate.calls.door import Door
from interlock.model.proposal import Conclusion


class Caller:
    def __init__(self, door: Door, upstream: Upstream, extensions: str) -> None:
        self.door = door
        self.home = door.home
        self.upstream = upstream
        self.extensions = extensions
        self.delegations = Delegations(self.home.store, upstream.name, door.agent)

    async def conclude(self, action: str, *, ok: bool, note: str) -> None:
        if self.door.own(action).state == "allowed":
            with suppress(MovedOnError):
                await self.door.conclude_async(action, Conclusion(ok=ok, note=note))

    async def observe(self, asked: Delegation, event: Event) -> Json:
        """Note what the upstream has said of a task, and return it as the caller may see it."""
        if event.state is not None:
            now = self.delegations.get(asked.id)
            if (now.phase, now.action) == ("sent", asked.action):
                if now.state != event.state:
                    with suppress(OvertakenError):
                        await self.delegations.move(now, replace(now, state=event.state))
                if event.state not in ACTIVE:
                    await self.conclude(now.action, ok=event.state not in UNSUCCESSFUL, note=event.state)
        return event.renamed(asked.id, asked.context, self.delegations.own_ids)

    async def ask_upstream(self, method: str, delegation: Delegation, history: int | None = None) -> Json:
        """The caller's other parameters stay here, since only a message is judged."""
        params = {"id": delegation.their_id} | ({} if history is None else {"historyLength": history})
        event = Event.of({"task": await self.upstream.result(self.home, method, params, self.extensions)})
        task: Json = (await self.observe(delegation, event))["task"]
        return task

    async def task(self, delegation: Delegation, history: int | None = None) -> Json:
        if delegation.phase == "sent":
            return await self.ask_upstream("GetTask", delegation, history)
        return delegation.as_task()

    async def abandon(self, delegation: Delegation) -> None:
        """A task that has ended here must not go on upstream, where nobody would see it."""
        if delegation.their_id:
            with suppress(A2AError):
                await self.ask_upstream("CancelTask", delegation)
