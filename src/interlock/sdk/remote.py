"""A gateway's door: the methods of `gate.calls.door.Door`, over HTTP."""

import os
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from interlock.gate.actions import MovedOnError
from interlock.gate.calls.compensate import Compensation, Step
from interlock.gate.tasks import Draft, UnknownTaskError, View
from interlock.model.decision import Answer, Decision, Match, Verdict
from interlock.model.errors import UnknownActionError
from interlock.model.proposal import Conclusion, Proposal, Status
from interlock.model.receipt import Receipt
from interlock.sdk.blocking import finish, sleep_blocking
from interlock.sdk.errors import GatewayError
from interlock.sdk.exchange import Exchange

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 2.0
_LONGEST_POLL = 20.0


class _Verdict(Struct):
    verdict: Verdict
    rules: list[str]
    matches: tuple[Match, ...] = ()

    def reasons(self) -> tuple[Match, ...]:
        return self.matches or tuple(Match(rule, self.verdict, "", ()) for rule in self.rules)


class _Answered(_Verdict, kw_only=True):
    id: str

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.id):
            raise ValueError("the id is not an action's")


class _Checked(_Verdict, kw_only=True):
    policy: str


class Remote(Exchange):
    def check(self, proposal: Proposal) -> Decision:
        return finish(self._check(self._blocking, proposal))

    async def check_async(self, proposal: Proposal) -> Decision:
        return await self._check(self.request_async, proposal)

    def propose(self, proposal: Proposal) -> Answer:
        return finish(self._propose(self._blocking, proposal))

    async def propose_async(self, proposal: Proposal) -> Answer:
        return await self._propose(self.request_async, proposal)

    def conclude(self, id: str, conclusion: Conclusion) -> None:
        self.request("POST", _of(id, "/outcome"), conclusion, Status)

    async def conclude_async(self, id: str, conclusion: Conclusion) -> None:
        await self.request_async("POST", _of(id, "/outcome"), conclusion, Status)

    def wait(self, id: str, seconds: float) -> Status:
        return finish(self._wait(self._blocking, sleep_blocking, id, seconds))

    async def wait_async(self, id: str, seconds: float) -> Status:
        import asyncio

        return await self._wait(self.request_async, asyncio.sleep, id, seconds)

    def status(self, id: str) -> Status:
        return self.wait(id, 0)

    def withdraw(self, id: str) -> bool:
        with suppress(MovedOnError):
            return bool(self.request("POST", _of(id, "/withdraw"), None, Status).state == "withdrawn")
        return False

    def receipt(self, id: str) -> Receipt:
        receipt: Receipt = self.request("GET", _of(id, "/receipt"), None, Receipt)
        return receipt

    def compensate(self, id: str, step: Step) -> Compensation:
        found: Compensation = self.request("POST", _of(id, "/compensation"), step, Compensation, key=step.key)
        return found

    def compensations(self, state: Literal["offered", "requested"]) -> list[Compensation]:
        found: list[Compensation] = self.request(
            "GET", f"/v1/compensations?state={state}", None, list[Compensation]
        )
        return found

    def create_task(self, draft: Draft) -> View:
        view: View = self.request("POST", "/v1/tasks", draft, View)
        return view

    def show_task(self, id: str) -> View:
        view: View = self.request("GET", _of(id, "", "task"), None, View)
        return view

    def close_task(self, id: str) -> View:
        view: View = self.request("POST", _of(id, "/close", "task"), None, View, key=_new_key())
        return view

    async def _check(self, request: Callable[..., Awaitable[Any]], proposal: Proposal) -> Decision:
        told: _Checked = await request("POST", "/v1/checks", proposal, _Checked, key=_new_key())
        return Decision(told.verdict, told.reasons(), told.policy)

    async def _propose(self, request: Callable[..., Awaitable[Any]], proposal: Proposal) -> Answer:
        told: _Answered = await request("POST", "/v1/actions", proposal, _Answered, key=_new_key())
        return Answer(told.id, told.verdict, told.reasons())

    async def _wait(
        self,
        request: Callable[..., Awaitable[Any]],
        sleep: Callable[[float], Awaitable[None]],
        id: str,
        seconds: float,
    ) -> Status:
        deadline = time.monotonic() + seconds
        while True:
            poll = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL)
            try:
                status: Status = await request(
                    "GET", _of(id, f"?wait={poll:.3f}"), None, Status, seconds=poll
                )
            except GatewayError:
                # A person can take hours, and the gateway may well be restarted meanwhile.
                if time.monotonic() >= deadline:
                    raise
                await sleep(min(poll, _LONGEST_PAUSE))
                continue
            if status.state not in ("asked", "held") or time.monotonic() >= deadline:
                return status
            await sleep(_SHORTEST_PAUSE)


def _new_key() -> str:
    return os.urandom(16).hex()


def _of(id: str, rest: str, noun: Literal["action", "task"] = "action") -> str:
    if not re.fullmatch("[0-9a-fA-F]+", id := id.strip()):
        raise (UnknownActionError if noun == "action" else UnknownTaskError)(
            f"no {noun} has an id that starts with {id!r}", hint="An id is hexadecimal."
        )
    return f"/v1/{noun}s/{id}{rest}"
