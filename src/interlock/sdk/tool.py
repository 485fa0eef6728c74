"""`@gate.tool`: a function that runs only once the gate has allowed that very call."""

import functools
import inspect
import os
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from interlock.model.decision import Answer
from interlock.model.errors import InterlockError, ProposalError
from interlock.model.proposal import Claim, Conclusion, Proposal, Status
from interlock.sdk.arguments import encode
from interlock.sdk.blocking import finish
from interlock.sdk.errors import ApprovalRequired, CheckFailed, Denied, Refused, Rejected, log
from interlock.sdk.link import Link
from interlock.sdk.signature import Hook, Signature
from interlock.sdk.undo import Compensations

Effects = Iterable[Claim | str] | Claim | str
Acting = tuple[str | None, str | None]
"""The end user and the task."""


class ToolOptions(TypedDict, total=False):
    name: str
    """For rules and the ledger. By default the function's."""
    wait: float
    """How many seconds to wait for a person before raising `ApprovalRequired`."""
    ignore: Collection[str]
    """Parameters that are no part of the call, such as a framework's context."""
    represent: Mapping[str, Callable[[Any], object]]
    """For a parameter, a function that gives what stands for its value in the call."""
    effects: Effects | Callable[..., Effects]
    """What the tool does. A function is given the arguments that it names."""
    check: Callable[..., bool | Awaitable[bool]]
    """Given the result, and the arguments that it names."""
    undo: Callable[..., object]
    """The compensation. Given the arguments that it names, and `result` if it names that."""


class Setting(Struct):
    """What all the tools of one gate share."""

    blocking: Link
    awaiting: Link
    workspace: str
    wait: float
    acting: ContextVar[Acting]
    last_id: ContextVar[str | None]
    compensations: Compensations


def claims(effects: Effects) -> tuple[Claim, ...]:
    found = []
    for each in [effects] if isinstance(effects, str | Claim) else effects:
        claim = Claim(each) if isinstance(each, str) else each
        if isinstance(claim, Claim) and isinstance(claim.path, os.PathLike):
            claim = replace(claim, path=os.fspath(claim.path))
        if not isinstance(claim, Claim) or not all(
            isinstance(part, str | None) for part in (claim.kind, claim.path, claim.host, claim.target)
        ):
            raise ProposalError(
                "a declared effect is neither a kind nor a Claim of texts",
                hint='Write it as "data.send" or Claim("file.delete", path=path).',
            )
        found.append(claim)
    return tuple(found)


def govern(setting: Setting, function: Any, options: ToolOptions) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(govern(setting, function.__func__, options))
    tool = _Tool(setting, function, options)

    # The function is called from here and not from a shared coroutine, which would alter a StopIteration.
    def blocking(*args: Any, **kwargs: Any) -> Any:
        link = setting.blocking
        call = finish(tool.admit(link, args, kwargs))
        try:
            result = function(*call.bound.args, **call.bound.kwargs)
        except BaseException as error:
            finish(tool.failed(link, call, error))
            raise
        if inspect.iscoroutine(result):  # an async function behind a plain decorator
            return settle(call, lambda: result)
        finish(tool.returned(link, call, result))
        return result

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        call = await tool.admit(setting.awaiting, args, kwargs)
        return await settle(call, lambda: function(*call.bound.args, **call.bound.kwargs))

    async def settle(call: _Call, start: Callable[[], Awaitable[Any]]) -> Any:
        link = setting.awaiting
        try:
            result = await start()
        except BaseException as error:
            # A coroutine that is being closed may not be suspended again.
            await tool.failed(setting.blocking if isinstance(error, GeneratorExit) else link, call, error)
            raise
        await tool.returned(link, call, result)
        return result

    wrapper: Any = functools.wraps(function)(awaiting if tool.is_async else blocking)
    if not hasattr(function, "__name__"):
        wrapper.__name__ = wrapper.__qualname__ = tool.name
    wrapper.__interlock_tool__ = tool
    return wrapper


def proposal_of(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Proposal:
    """What a governed function would propose, if it were called so."""
    tool: _Tool | None = getattr(function, "__interlock_tool__", None)
    if tool is None:
        raise TypeError("this is not a function that @gate.tool has returned")
    if inspect.ismethod(function):
        args = (function.__self__, *args)
    return tool.proposal(tool.signature.values(args, kwargs))


def _is(test: Callable[[Any], bool], function: Any) -> bool:
    """Also behind other decorators, and for an object that can be called."""
    return any(map(test, (function, inspect.unwrap(function), type(function).__call__)))


class _Call(Struct):
    id: str
    bound: inspect.BoundArguments
    for_undo: bytes | None


class _Tool:
    def __init__(self, setting: Setting, function: Any, options: ToolOptions) -> None:
        if unknown := options.keys() - ToolOptions.__optional_keys__:
            raise TypeError(f"@gate.tool has no option {min(unknown)!r}")
        if not callable(function) or isinstance(function, type):
            raise TypeError(
                f"@gate.tool takes a function, not a {type(function).__name__}. "
                "Put it below a framework's decorator, and give a name as `name=`."
            )
        self.name: str = options.get("name") or getattr(function, "__name__", "")
        if self.name in ("", "<lambda>"):
            raise TypeError("this function has no name for rules to match. Give one as `name=`.")
        if _is(inspect.isgeneratorfunction, function) or _is(inspect.isasyncgenfunction, function):
            raise TypeError(
                f"{self.name} is a generator, whose work could happen long after the decision. "
                "Return a list, or govern the function that it calls for each item."
            )
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
            type(function).__call__
        )
        self._setting = setting
        self._wait = options.get("wait", setting.wait)
        self.signature = Signature(function, options.get("ignore", ()), options.get("represent", {}))
        names = list(self.signature.parameters)
        effects, check, undo = options.get("effects", ()), options.get("check"), options.get("undo")
        self._effects = Hook("effects", effects, names) if callable(effects) else claims(effects)
        self._check = check and Hook("check", check, names, leading=1)
        if check and _is(inspect.iscoroutinefunction, check) and not self.is_async:
            raise TypeError(f"the check of {self.name} is async, so the tool must be too")
        self._undo = undo and Hook("undo", undo, [*names, "result"])
        if self._undo:
            if "result" in names and "result" in self._undo.names:
                raise TypeError(f"`result` is ambiguous for `undo`, since {self.name} has such a parameter")
            setting.compensations.register(self.name, self._undo)

    def proposal(self, values: Mapping[str, Any]) -> Proposal:
        form, effects = self.signature.form(values), self._effects
        if isinstance(effects, Hook):
            effects = claims(effects.function(**effects.pick(values)))
        user, task = self._setting.acting.get()
        return Proposal(tool=self.name, args=form, effects=effects, user=user, task=task)

    async def admit(self, link: Link, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Call:
        signature = self.signature
        bound = signature.bind(args, kwargs)
        proposal = self.proposal(bound.arguments)
        copies = signature.copy(bound.arguments)
        for_undo = None
        if self._undo:
            for_undo = self._setting.compensations.pack(self._undo.pick(copies, signature.left_out))
        id = await self._allowed(link, proposal)
        call = _Call(id, bound, for_undo)
        # The caller's own objects if they are still what was allowed, so that a tool can alter them.
        allowed = encode(proposal.args)
        if not self._is_still(bound.arguments, allowed):
            bound.arguments.update(copies)
            if not self._is_still(copies, allowed):
                error = ProposalError(
                    f"an argument of {self.name} changed while the gate decided, so it has not been called",
                    hint="Call it again.",
                )
                await self.failed(link, call, error)
                raise error
        self._setting.last_id.set(id)
        return call

    def _is_still(self, values: Mapping[str, Any], allowed: bytes) -> bool:
        try:
            return encode(self.signature.form(values)) == allowed
        except (InterlockError, RuntimeError):  # the second, if another thread is changing a dict just now
            return False

    async def _allowed(self, link: Link, proposal: Proposal) -> str:
        deadline = time.monotonic() + self._wait
        while (answer := await link.propose(proposal)).verdict == "ask":
            if (left := deadline - time.monotonic()) > 0:
                status = await self._status(link, answer.id, left)
                if status and status.state == "rejected":
                    raise self._rejected(status)
                # Another caller may use the approval first, and then the question is raised anew.
                if status and status.state in ("approved", "used"):
                    continue
            raise self._refusal(ApprovalRequired, answer)
        if answer.rules == ["rejected"] and (status := await self._status(link, answer.id, 0)):
            raise self._rejected(status)
        if answer.verdict != "allow":
            raise self._refusal(Denied, answer)
        return answer.id

    async def _status(self, link: Link, id: str, seconds: float) -> Status | None:
        try:
            return await link.wait(id, seconds)
        except InterlockError as error:
            log.warning("cannot learn what became of %s: %s", id[:12], error)
            return None

    def _refusal(self, kind: type[Refused], answer: Answer) -> Refused:
        from interlock.gate.reading.explain import describe_answer

        lines = describe_answer(answer, self._setting.workspace)
        message = "\n".join(lines).replace("denied . ", "denied. ", 1)
        return kind(message, id=answer.id, tool=self.name, matches=answer.matches)

    def _rejected(self, status: Status) -> Rejected:
        message = f"rejected {status.id[:12]}. A person has said no, so this has not been done."
        if status.note:
            message += f"\nTheir note: {status.note}"
        return Rejected(message, id=status.id, tool=self.name, note=status.note)

    async def failed(self, link: Link, call: _Call, error: BaseException) -> None:
        """The error's text could hold a result, and those stay out of the ledger."""
        await self._conclude(link, call, Conclusion(ok=False, note=f"It raised {type(error).__name__}."))

    async def returned(self, link: Link, call: _Call, result: Any) -> None:
        if self._undo and call.for_undo:
            try:
                kept = self._undo.pick({"result": result})
                await link.aside(self._setting.compensations.offer, call.id, self.name, call.for_undo, kept)
            except Exception as error:
                log.error("%s has run as %s, but cannot be undone: %s", self.name, call.id[:12], error)
        passed, cause = None, None
        if self._check:
            try:
                outcome = self._check.function(result, **self._check.pick(call.bound.arguments))
                if inspect.isawaitable(outcome) and link.blocks:
                    raise TypeError("a tool that is not async cannot await its check")
                passed = bool(await outcome if inspect.isawaitable(outcome) else outcome)
            except Exception as error:
                passed, cause = False, error
        await self._conclude(link, call, Conclusion(ok=True, check=passed))
        if passed is False:
            raise CheckFailed(
                f"{self.name} has run as {call.id[:12]}, but its result did not pass its check",
                hint="`gate.undo(error.id)` takes it back." if self._undo else "See to what it has done.",
                id=call.id,
                result=result,
            ) from cause

    async def _conclude(self, link: Link, call: _Call, conclusion: Conclusion) -> None:
        """An error from here would make the caller think that the function had not run, and run it again."""
        self._setting.last_id.set(call.id)  # once more, after any tools that the function has called
        try:
            await link.conclude(call.id, conclusion)
        except Exception as error:
            log.error(
                "%s has run as %s, but its outcome is not on record: %s", self.name, call.id[:12], error
            )
