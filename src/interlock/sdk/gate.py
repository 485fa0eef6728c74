"""`Gate` and `AsyncGate`: one agent's way to Interlock, embedded or through a gateway."""

import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

from interlock.gate.place import Place
from interlock.gate.tasks import View
from interlock.model.decision import Answer, Decision
from interlock.model.errors import InterlockError, ProposalError
from interlock.model.proposal import Conclusion, Proposal, Status
from interlock.model.receipt import Receipt
from interlock.sdk.arguments import canonical_arguments
from interlock.sdk.blocking import finish
from interlock.sdk.errors import no_decision
from interlock.sdk.link import Link
from interlock.sdk.local import Local
from interlock.sdk.run import Command, Inputs, Launch, PathwayCall, Run, RunOptions, RunReport
from interlock.sdk.tasks import Grant, draft_of
from interlock.sdk.tool import Acting, Effects, Setting, ToolOptions, claims, govern, proposal_of
from interlock.sdk.undo import Compensations

if TYPE_CHECKING:
    from interlock.sdk.remote import Remote

Function = TypeVar("Function", bound=Callable[..., Any])
Folder = str | os.PathLike[str]


class _Common:
    def __init__(
        self,
        agent: str | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        user: str | None = None,
        task: str | None = None,
        wait: float = 0,
        home: Folder | None = None,
        workspace: Folder | None = None,
        timeout: float = 10,
        ca_file: Folder | None = None,
    ) -> None:
        """With `url` and `token`, a gateway decides, and the token says who the agent is.

        `user`, `task` and `wait` are the defaults for every call. `home` and `workspace` stand in for
        $INTERLOCK_HOME and $INTERLOCK_WORKSPACE. `timeout` and `ca_file` are for the gateway.
        """
        # An unset variable must not quietly turn a gateway's client into a gate of its own.
        if (url is None) != (token is None):
            raise InterlockError("a gateway needs both a url and a token", hint="Give both, or neither.")
        environment, folder = dict(os.environ), None
        if home is not None:
            environment["INTERLOCK_HOME"] = os.path.abspath(os.path.expanduser(home))
        if workspace is not None:
            environment["INTERLOCK_WORKSPACE"] = folder = os.path.abspath(os.path.expanduser(workspace))
        place = Place.of(folder or os.getcwd(), environment)
        self._door: Local | Remote
        self._remote: Remote | None = None
        if url is None or token is None:
            agent = environment.get("INTERLOCK_AGENT") or "local" if agent is None else agent
            if not (isinstance(agent, str) and agent.strip() and agent.isprintable()):
                raise InterlockError(f"{agent!r} cannot be an agent's name", hint="Use printable text.")
            self._door = Local(place, agent)
            flags: dict[str, str | None] = {"agent": agent}
        else:
            from interlock.sdk import remote

            ca_path = None if ca_file is None else os.fspath(ca_file)
            self._door = self._remote = remote.Remote(url, token, timeout=timeout, ca_file=ca_path)
            flags = {"url": self._remote.url, "ca-file": self._remote.ca_file}
        pinned = {
            "INTERLOCK_HOME": place.state,
            "INTERLOCK_WORKSPACE": place.workspace,
            "HOME": place.user_home,
            "INTERLOCK_TASK": "",  # it is given as a flag
        }
        self._launch = Launch(place.state, place.cwd, pinned, flags)
        self._blocking, self._awaiting = Link(self._door, blocks=True), Link(self._door, blocks=False)
        task = environment.get("INTERLOCK_TASK") if task is None else task
        self._acting = ContextVar("acting", default=_acting_for((None, None), user, task or None))  # noqa: B039
        self._compensations = Compensations(self._blocking, place.state)
        self._setting = Setting(
            self._blocking,
            self._awaiting,
            place.workspace,
            wait,
            self._acting,
            ContextVar("last_id", default=None),
            self._compensations,
        )

    def __repr__(self) -> str:
        name, value = next(iter(self._launch.flags.items()))
        return f"{type(self).__name__}({name}={value!r})"

    @overload
    def tool(self, function: Function, /, **options: Unpack[ToolOptions]) -> Function: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[Function], Function]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Govern a function: unless allowed, a call raises `Denied` or `ApprovalRequired`."""
        if function is None:
            return lambda function: govern(self._setting, function, options)
        return govern(self._setting, function, options)

    @property
    def last_id(self) -> str | None:
        """Of the last tool call that was allowed in this thread or asyncio task. Within a tool, its own."""
        return self._setting.last_id.get()

    @contextmanager
    def acting_for(self, user: str | None = None, *, task: str | None = None) -> Iterator[None]:
        """Name the end user and the task for the block. What is not given stays as it is."""
        token = self._acting.set(_acting_for(self._acting.get(), user, task))
        try:
            yield
        finally:
            self._acting.reset(token)

    def _proposal(
        self,
        tool: str | None,
        args: Mapping[str, Any] | None,
        command: str | None,
        effects: Effects,
        user: str | None,
        task: str | None,
    ) -> Proposal:
        acting = self._acting.get()
        if user is not None or task is not None:
            acting = _acting_for(acting, user, task)
        if type(command if tool is None else tool) is not str and not isinstance(tool or command, str):
            raise ProposalError("a proposal needs either a tool or a command", hint="Give one, as text.")
        return Proposal(
            tool=tool,
            args=canonical_arguments(args) if args is not None else None if tool is None else {},
            command=command,
            effects=claims(effects) if effects else (),
            user=acting[0],
            task=acting[1],
        )

    def _start(self, command: Command | PathwayCall, options: RunOptions) -> Run:
        user, task = _acting_for(self._acting.get(), options.get("user"), options.get("task"))
        acting: Any = {"user": user, "task": task}
        options = {"wait": self._setting.wait, **options, **acting}
        return Run(self._launch, self._remote.token if self._remote else None, command, options)


def _acting_for(before: Acting, user: str | None, task: str | None) -> Acting:
    if not (isinstance(user, str | None) and isinstance(task, str | None)):
        raise ProposalError("a user and a task are named by text", hint="Give `str(user_id)` or `task.id`.")
    return before[0] if user is None else user, before[1] if task is None else task


class Gate(_Common):
    """Safe to share between threads, and to use after a fork. A failure to decide denies."""

    def check(
        self,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        command: str | None = None,
        effects: Effects = (),
        user: str | None = None,
        task: str | None = None,
    ) -> Decision:
        """Decide on a tool call or a shell command, and record nothing."""
        try:
            return self._door.check(self._proposal(tool, args, command, effects, user, task))
        except InterlockError as error:
            return Decision("deny", no_decision(error), "")

    def check_call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Decision:
        """`check` exactly what a call of this governed function would propose."""
        try:
            return self._door.check(proposal_of(function, args, kwargs))
        except InterlockError as error:
            return Decision("deny", no_decision(error), "")

    def propose(
        self,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        command: str | None = None,
        effects: Effects = (),
        user: str | None = None,
        task: str | None = None,
    ) -> Answer:
        """Decide and record. After `allow`, carry the action out and `report` on it."""
        return finish(self._blocking.propose(self._proposal(tool, args, command, effects, user, task)))

    def status(self, id: str) -> Status:
        return self._door.status(id)

    def wait(self, id: str, seconds: float = math.inf) -> Status:
        """Return once a person has answered, or after that many seconds. If `approved`, propose again."""
        return self._door.wait(id, seconds)

    def withdraw(self, id: str) -> bool:
        """Take back a question or an unused approval. Return whether there was one."""
        return self._door.withdraw(id)

    def report(self, id: str, *, ok: bool = True, check: bool | None = None, note: str = "") -> None:
        """Record how an allowed action has ended, once."""
        self._door.conclude(id, Conclusion(ok=ok, check=check, note=note))

    def receipt(self, id: str) -> Receipt:
        """The action's latest record, with the proof that it is in the ledger."""
        return self._door.receipt(id)

    def run(self, command: Command, **options: Unpack[RunOptions]) -> RunReport:
        """Run a bash script or a list of words on a stage. The report says whether it has landed."""
        return self._start(command, options).finish()

    def run_skill(
        self, pathway: str, inputs: Inputs | None = None, **options: Unpack[RunOptions]
    ) -> RunReport:
        """Run `SKILL/PATHWAY` of this machine's library. A wrong name or input raises `ProposalError`."""
        return self._start(PathwayCall.of(pathway, inputs or {}), options).finish()

    def undo(self, id: str) -> Any:
        """Run the compensation of a tool call, once only, and return what it returns."""
        return finish(self._compensations.undo(self._blocking, id))

    def undoable(self) -> list[str]:
        """The ids of this agent's latest calls that have an unused compensation, newest first."""
        return [each.id for each in self._door.compensations("offered")]

    def undo_requested(self) -> list[str]:
        """Run the compensations that `interlock undo` has asked for. Return the ids now undone."""
        return finish(self._compensations.undo_requested(self._blocking))

    def subtask(self, parent: str | None = None, **grant: Unpack[Grant]) -> View:
        """Narrow a task of this agent's, by default the one that it is acting for."""
        return self._door.create_task(draft_of(parent or self._acting.get()[1], grant))

    def show_task(self, id: str) -> View:
        """What it grants, and what has been spent."""
        return self._door.show_task(id)

    def close_task(self, id: str) -> View:
        return self._door.close_task(id)

    def close(self) -> None:
        """Drop the connections to the gateway. A later call opens new ones."""
        if self._remote:
            self._remote.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncGate(_Common):
    """`Gate` for asyncio. It belongs to no event loop, so it can be made at import and used in several."""

    async def check(
        self,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        command: str | None = None,
        effects: Effects = (),
        user: str | None = None,
        task: str | None = None,
    ) -> Decision:
        return await self._check(self._proposal(tool, args, command, effects, user, task))

    async def check_call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Decision:
        return await self._check(proposal_of(function, args, kwargs))

    async def _check(self, proposal: Proposal) -> Decision:
        try:
            return await self._door.check_async(proposal)
        except InterlockError as error:
            return Decision("deny", no_decision(error), "")

    async def propose(
        self,
        tool: str | None = None,
        args: Mapping[str, Any] | None = None,
        *,
        command: str | None = None,
        effects: Effects = (),
        user: str | None = None,
        task: str | None = None,
    ) -> Answer:
        try:
            return await self._door.propose_async(self._proposal(tool, args, command, effects, user, task))
        except InterlockError as error:
            return Answer("", "deny", no_decision(error))

    async def status(self, id: str) -> Status:
        return await self._door.wait_async(id, 0)

    async def wait(self, id: str, seconds: float = math.inf) -> Status:
        return await self._door.wait_async(id, seconds)

    async def withdraw(self, id: str) -> bool:
        return await self._awaiting.aside(self._door.withdraw, id)

    async def report(self, id: str, *, ok: bool = True, check: bool | None = None, note: str = "") -> None:
        await self._door.conclude_async(id, Conclusion(ok=ok, check=check, note=note))

    async def receipt(self, id: str) -> Receipt:
        return await self._awaiting.aside(self._door.receipt, id)

    async def run(self, command: Command, **options: Unpack[RunOptions]) -> RunReport:
        return await self._run(command, options)

    async def run_skill(
        self, pathway: str, inputs: Inputs | None = None, **options: Unpack[RunOptions]
    ) -> RunReport:
        return await self._run(PathwayCall.of(pathway, inputs or {}), options)

    async def _run(self, command: Command | PathwayCall, options: RunOptions) -> RunReport:
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        run = self._start(command, options)
        # A thread of its own: long commands would use up the loop's, which the ledger's writes need.
        thread = ThreadPoolExecutor(1)
        try:
            return await asyncio.shield(asyncio.wrap_future(thread.submit(run.finish)))
        finally:
            run.stop()
            thread.shutdown(wait=False)

    async def undo(self, id: str) -> Any:
        return await self._compensations.undo(self._awaiting, id)

    async def undoable(self) -> list[str]:
        return [each.id for each in await self._awaiting.aside(self._door.compensations, "offered")]

    async def undo_requested(self) -> list[str]:
        return await self._compensations.undo_requested(self._awaiting)

    async def subtask(self, parent: str | None = None, **grant: Unpack[Grant]) -> View:
        draft = draft_of(parent or self._acting.get()[1], grant)
        return await self._awaiting.aside(self._door.create_task, draft)

    async def show_task(self, id: str) -> View:
        return await self._awaiting.aside(self._door.show_task, id)

    async def close_task(self, id: str) -> View:
        return await self._awaiting.aside(self._door.close_task, id)

    async def close(self) -> None:
        if self._remote:
            await self._remote.close_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
