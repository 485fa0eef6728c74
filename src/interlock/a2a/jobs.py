"""The runs behind the gateway's own A2A tasks. Each starts once, and goes on when its caller leaves."""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.a2a.delegations import Delegation, Delegations, OvertakenError
from interlock.a2a.protocol import (
    AUTH_REQUIRED,
    CANCELED,
    COMPLETED,
    FAILED,
    REJECTED,
    WORKING,
    A2AError,
    Json,
)
from interlock.gate.actions import now_ms
from interlock.gate.calls.door import Door
from interlock.gate.reading.explain import describe_changes
from interlock.gate.reading.history import story
from interlock.gate.records import Also
from interlock.gate.rules.policies import policy_for
from interlock.model.errors import InterlockError, LedgerError
from interlock.sdk.run import Launch, PathwayCall, Run, RunReport, printable, printable_products
from interlock.skills import inputs, library
from interlock.skills.offers import is_chosen

_MOST_RUNS = 16
_MOST_BYTES = 256 << 10
_SECONDS = 3600
_LEASE_SECONDS = 20
_working: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
"""By A2A task, with what stops it."""


def chosen(door: Door) -> Sequence[str]:
    return policy_for(door.home, door.place).settings.skills.a2a


class Job(Struct, frozen=True):
    call: PathwayCall
    seconds: float
    task: str | None
    user: str | None

    @classmethod
    def of(cls, door: Door, name: str, given: Mapping[str, Any], task: str | None, user: str | None) -> "Job":
        if not (patterns := chosen(door)):
            raise A2AError(
                "UNSUPPORTED_OPERATION",
                "This gateway runs no pathways. Its operator can name some in the policy's `skills.a2a`.",
            )
        skill, _, short = name.rpartition("/")
        pathway, workspace = None, door.place.workspace
        if is_chosen(name, patterns):
            with suppress(library.UnknownSkillError):
                pinned = library.find(door.home, skill)
                pathway = pinned.skill.pathways.get(short) if pinned.name == skill else None
        if pathway is None:
            raise A2AError("INVALID_PARAMS", "No such pathway is offered. Use the id of a skill on the card.")
        try:
            values = inputs.validate(pathway, given, workspace, workspace)
        except InterlockError as error:
            raise A2AError("INVALID_PARAMS", f"Nothing ran, because {error}. {error.hint}") from error
        return cls(PathwayCall(name, values), _SECONDS + (pathway.timeout or 0), task, user)

    def start(self, door: Door) -> Run:
        place = door.place
        pinned = {"INTERLOCK_HOME": place.state, "INTERLOCK_WORKSPACE": place.workspace, "INTERLOCK_TASK": ""}
        flags = {"agent": door.agent, "task": self.task, "user": self.user}
        launch = Launch(place.state, place.workspace, pinned, flags)
        return Run(launch, None, self.call, {"most_bytes": _MOST_BYTES, "timeout": self.seconds})


def _lease() -> int:
    return now_ms() + 1000 * _LEASE_SECONDS


def _said(own: Delegation, text: str, result: Json) -> bytes:
    message = msgspec.json.decode(own.saying(text, id=result["id"], rules=result["rules"]))
    message["parts"].append({"data": result, "mediaType": "application/json"})
    return msgspec.json.encode(message)


def _result(report: RunReport) -> Json:
    told = ("id", "outcome", "exit_code", "rules", "hosts", "steps", "stdout", "stderr")
    paths = {"changes": printable(report.changes), "products": printable_products(report.products)}
    return (
        {name: getattr(report, name) for name in told}
        | paths
        | ({"cost": report.cost} if report.cost else {})
    )


class Jobs:
    """One caller's. A task is `sending` while it runs, `asking` before an approval, and `sent` while held."""

    def __init__(self, door: Door) -> None:
        self._door = door
        self.delegations = Delegations(door.home.store, "", door.agent)

    async def start(self, own: Delegation, job: Job, also: Also | None = None) -> None:
        if len(_working) >= _MOST_RUNS:
            raise A2AError(
                "INTERNAL_ERROR", f"{_MOST_RUNS} pathways are running. Try again when one has ended."
            )
        if own.id in _working:
            await asyncio.sleep(0.01)
            raise OvertakenError
        running = replace(own, phase="sending", state=WORKING, said=None, held=None, lease=_lease())
        taken, stop = asyncio.ensure_future(self.delegations.move(own, running, also)), asyncio.Event()
        _working[own.id] = (work := asyncio.create_task(self._work(taken, job, stop))), stop
        work.add_done_callback(lambda _: _working.pop(own.id))
        await asyncio.shield(taken)

    async def _work(self, taken: "asyncio.Future[Delegation]", job: Job, stop: asyncio.Event) -> None:
        # If its end cannot be stored, its lease runs out, which ends it.
        with suppress(OvertakenError, LedgerError):
            own = await taken
            try:
                # Again, since the operator may have switched it off while the question was open.
                Job.of(self._door, job.call.name, job.call.inputs, job.task, job.user)
                run, thread = job.start(self._door), ThreadPoolExecutor(1)
                finishing = asyncio.wrap_future(thread.submit(run.finish))
                try:
                    while (await asyncio.wait([finishing], timeout=0.2))[1]:
                        if stop.is_set():
                            run.stop()
                        if own.lease - now_ms() < 750 * _LEASE_SECONDS:
                            own = await self.delegations.move(own, replace(own, lease=_lease()))
                finally:
                    run.stop()
                    thread.shutdown(wait=False)
                ended = self._after(own, job, finishing.result(), was_stopped=stop.is_set())
            except (A2AError, InterlockError) as error:
                ended = own.ended(CANCELED if stop.is_set() else FAILED, own.saying(str(error)))
            await self.delegations.move(own, ended)

    def _after(self, own: Delegation, job: Job, report: RunReport, *, was_stopped: bool) -> Delegation:
        result, id = _result(report), report.id or ""
        if report.ok:
            return own.ended(COMPLETED, _said(own, f"Done: {describe_changes(report.changes)}.", result))
        said = _said(own, report.stderr[-4000:].strip() or report.outcome, result)
        waiting = replace(own, action=id, state=AUTH_REQUIRED, said=said)
        if report.outcome == "asked":
            return replace(waiting, phase="asking", held=msgspec.json.encode(job))
        if report.outcome == "held":
            return replace(waiting, phase="sent")
        return own.ended(
            REJECTED if report.outcome == "denied" else CANCELED if was_stopped else FAILED, said
        )

    async def current(self, id: str, *, starts: bool = True) -> Delegation:
        """Act on what has happened meanwhile."""
        while True:
            with suppress(OvertakenError):
                return await self._advance(self.delegations.get(id), starts)

    async def _advance(self, own: Delegation, starts: bool) -> Delegation:
        door = self._door
        if own.phase == "sending" and own.lease < now_ms() and own.id not in _working:
            text = "The gateway stopped during this run. Its changes may have landed, so it is not run again."
            return await self.delegations.move(own, own.ended(FAILED, own.saying(text)))
        if own.state != AUTH_REQUIRED or (row := door.own(own.action)).is_pending:
            return own
        told = story(door.home, row)
        if ended := own.unanswered(told.status):
            return await self.delegations.move(own, ended)
        if own.held is not None:
            if starts:
                await self.start(own, msgspec.json.decode(own.held, type=Job))
            return self.delegations.get(own.id)
        # A person can approve a part of a stage, so the changes are read anew.
        landed = printable(told.report.changes)
        result = own.as_task()["status"]["message"]["parts"][1]["data"]
        products = printable_products(told.report.skill.products if told.report.skill else ())
        result |= {"outcome": "committed", "changes": landed, "products": products, "stderr": ""}
        result |= {"cost": told.cost} if told.cost else {}
        said = _said(own, f"A person approved the changes: {describe_changes(landed)}.", result)
        return await self.delegations.move(own, own.ended(COMPLETED if told.report.passed else FAILED, said))

    async def cancel(self, id: str) -> Delegation:
        self.delegations.get(id)
        if id in _working:
            work, stop = _working[id]
            stop.set()
            await asyncio.wait([work])
            if (own := self.delegations.get(id)).state == CANCELED:
                return own
        while (own := await self.current(id, starts=False)).phase == "asking":
            with suppress(OvertakenError):
                own = await self.delegations.move(
                    own, own.ended(CANCELED, own.saying("Canceled. Nothing ran."))
                )
                await asyncio.to_thread(self._door.withdraw, own.action)
                return own
        problem = {"ended": "has ended", "sent": "has run. A person can reject its changes"}
        raise A2AError(
            "TASK_NOT_CANCELABLE", f"This task {problem.get(own.phase, 'runs on another gateway')}."
        )
