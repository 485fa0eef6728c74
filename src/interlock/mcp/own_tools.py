"""The table of Interlock's own tools. None of them answers a question, or names an agent or a workspace."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import astuple

from interlock.formats.secrets import conceal
from interlock.gate.calls.door import Door
from interlock.gate.reading.explain import describe_changes, describe_matches
from interlock.mcp.framing import Json
from interlock.model.change import is_within
from interlock.model.decision import Verdict
from interlock.model.errors import ProposalError
from interlock.model.proposal import Proposal, State
from interlock.model.report import Changes, Isolation, Outcome
from interlock.sdk import run as staged

_MOST_BYTES = 24 << 10
_MOST_PATHS = 100
_PROGRESS_SECONDS = 5
_NEXT_STEPS = {
    "asked": "No one has answered yet. Nothing has run.",
    "held": "No one has answered yet. Nothing has landed.",
    "approved": "Make exactly the same call again, and it will go through once.",
    "used": "The approval has been used.",
    "committed": "It is done. Do not repeat it.",
    "rejected": "A person said no. Ask them what they want instead.",
    "expired": "No one answered in time. Propose it again if it is still needed.",
}


class Caller(Struct, frozen=True):
    door: Door
    task: str | None
    cancelled: threading.Event
    progress: Callable[[float], None]

    def patience(self, seconds: float) -> Callable[[], bool]:
        """A test of whether to go on waiting, which also shows the client that the call is alive."""
        start, told = time.monotonic(), 0.0

        def lasts() -> bool:
            nonlocal told
            if (passed := time.monotonic() - start) >= told + _PROGRESS_SECONDS:
                self.progress(told := int(passed))
            return passed < seconds and not self.cancelled.is_set()

        return lasts


class Arguments(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Result(Struct, frozen=True):
    @property
    def is_error(self) -> bool:
        return False

    def text(self) -> str:
        """All of it, for a client that does not show structured results."""
        raise NotImplementedError


class Tool(Struct, frozen=True):
    title: str
    description: str
    takes: type[Arguments] | Json
    """With a JSON Schema, the call checks its own arguments."""
    gives: type[Result]
    call: Callable[[Caller, Any], Result]
    only_reads: bool
    hints: dict[str, bool] = {}

    def arguments(self, given: object) -> object:
        return msgspec.convert(given, dict[str, Any] if isinstance(self.takes, dict) else self.takes)

    def definition(self, name: str) -> Json:
        hints = dict.fromkeys(("readOnlyHint", "idempotentHint"), self.only_reads)
        hints |= dict.fromkeys(("destructiveHint", "openWorldHint"), not self.only_reads)
        return {
            "name": name,
            "title": self.title,
            "description": self.description,
            "inputSchema": self.takes
            if isinstance(self.takes, dict)
            else _inline(msgspec.json.schema(self.takes)),
            "outputSchema": _inline(msgspec.json.schema(self.gives)),
            "annotations": hints | self.hints,
        }


def _inline(schema: Any, named: Json | None = None) -> Any:
    """MCP wants an object at the top, and not every model's API follows a `$ref`."""
    if isinstance(schema, list):
        return [_inline(each, named) for each in schema]
    if not isinstance(schema, dict):
        return schema
    named = named or schema["$defs"]
    if "$ref" in schema:
        return _inline(named[schema["$ref"].rpartition("/")[2]], named)
    return {key: _inline(value, named) for key, value in schema.items()}


class Run(Arguments, frozen=True):
    command: Annotated[str, Meta(min_length=1, description="A bash script. Its input is empty.")]
    folder: Annotated[str, Meta(description="Where it starts, within the workspace.")] = "."
    timeout_seconds: Annotated[float, Meta(gt=0, le=3600, description="It is stopped after this.")] = 120
    dry_run: Annotated[bool, Meta(description="List what would change, and land nothing.")] = False


class Ran(Result, frozen=True):
    id: str | None
    outcome: Outcome
    exit_code: Annotated[int | None, Meta(description="Null if the command did not run.")]
    isolation: Isolation
    rules: list[str]
    changes: Changes
    hosts: Annotated[list[str], Meta(description="What was sent to these cannot be taken back.")]
    stdout: str
    stderr: Annotated[str, Meta(description="Ends with Interlock's reasons and the next step, if any.")]
    truncated: Annotated[bool, Meta(description="Some output or changed paths are left out.")]
    timed_out: bool

    @property
    def is_error(self) -> bool:
        return self.outcome not in ("committed", "previewed") or self.exit_code != 0 or self.timed_out

    def text(self) -> str:
        status = "" if self.exit_code is None else f", exit status {self.exit_code}"
        head = f"{self.outcome} {(self.id or '')[:12]}{status}."
        if self.outcome == "committed" and not self.truncated:
            head += f" Landed: {describe_changes(self.changes)}."
        if self.timed_out:
            head += " It was stopped at its time limit. Raise timeout_seconds, or start it with `&`."
        streams = (
            f"[{name}]\n{text}" for name, text in (("stdout", self.stdout), ("stderr", self.stderr)) if text
        )
        return "\n".join([head, *streams])


def _run(caller: Caller, given: Run) -> Ran:
    place = caller.door.place
    if "\0" in given.command + given.folder:
        raise ProposalError("the command or folder holds a NUL", hint="Remove it.")
    folder = os.path.realpath(os.path.join(place.cwd, given.folder))
    if not (os.path.isdir(folder) and (folder == place.cwd or is_within(folder, place.workspace))):
        raise ProposalError("that is no folder in the workspace", hint=f"Name one in {place.workspace}.")
    return carry_out(caller, folder, given.command, given.timeout_seconds, dry_run=given.dry_run)[1]


def carry_out(
    caller: Caller, folder: str, command: str | staged.PathwayCall, seconds: float, *, dry_run: bool
) -> tuple[staged.RunReport, Ran]:
    place = caller.door.place
    pinned = {"INTERLOCK_HOME": place.state, "INTERLOCK_WORKSPACE": place.workspace}
    run = staged.Run(
        staged.Launch(place.state, folder, pinned, {"agent": caller.door.agent, "task": caller.task}),
        None,
        command,
        {"dry_run": dry_run, "most_bytes": _MOST_BYTES},
    )
    lasts = caller.patience(seconds)
    with ThreadPoolExecutor(1) as thread:
        finishing = thread.submit(run.finish)
        while (stopped := bool(wait([finishing], 0.1).not_done)) and lasts():
            pass
        run.stop()
    report = finishing.result()
    changes = astuple(report.changes)
    is_long = max(len(report.stdout_bytes), len(report.stderr_bytes)) > _MOST_BYTES
    return report, Ran(
        report.id,
        report.outcome,
        report.exit_code,
        report.isolation,
        report.rules,
        staged.printable(report.changes, _MOST_PATHS),
        list(report.hosts),
        report.stdout,
        report.stderr,
        truncated=is_long or max(map(len, changes)) > _MOST_PATHS,
        timed_out=stopped,
    )


class Check(Arguments, frozen=True):
    command: Annotated[str, Meta(description="A bash script. Give this or `tool`.")] = ""
    tool: Annotated[str, Meta(description="A tool's own name, without its server's.")] = ""
    args: Annotated[dict[str, Any], Meta(description="The tool's arguments.")] = {}
    server: Annotated[str, Meta(description="The MCP server that has the tool.")] = ""


class Checked(Result, frozen=True):
    verdict: Verdict
    rules: list[str]
    reasons: list[str]

    def text(self) -> str:
        return "\n".join([self.verdict, *self.reasons])


def _check(caller: Caller, given: Check) -> Checked:
    decision = caller.door.check(
        Proposal(
            command=given.command or None,
            tool=given.tool or None,
            args=given.args or None,
            server=given.server or None,
            task=caller.task,
        )
    )
    matches = () if decision.verdict == "allow" else decision.matches
    reasons = describe_matches(matches, caller.door.place.workspace, 5)
    return Checked(decision.verdict, decision.rules, [conceal(line) for line in reasons])


class Ask(Arguments, frozen=True):
    id: Annotated[str, Meta(min_length=1, max_length=64, description="As a refusal gave it.")]
    wait_seconds: Annotated[float, Meta(ge=0, le=3600, description="How long to wait for an answer.")] = 0


class Standing(Result, frozen=True):
    id: str
    state: State
    rules: list[str]
    note: Annotated[str, Meta(description="What the person who rejected it wrote.")]
    next_step: str

    def text(self) -> str:
        note = f"\nTheir note: {self.note}" * bool(self.note)
        return f"{self.state} {self.id[:12]}. {self.next_step}".rstrip() + note


def _status(caller: Caller, given: Ask) -> Standing:
    lasts = caller.patience(given.wait_seconds)
    while caller.door.own(given.id).is_pending and lasts():
        caller.cancelled.wait(0.1)
    status = caller.door.status(given.id)
    return Standing(status.id, status.state, status.rules, status.note, _NEXT_STEPS.get(status.state, ""))


TOOLS = {
    "run": Tool(
        "Run a command",
        "Run a bash command in a sandbox, on a stage of the workspace. Its changes are judged and then land, "
        "and the user can undo them. If the outcome is `asked`, nothing ran: after approval, call again. "
        "If it is `held`, approval lands the changes: do not call again.",
        Run,
        Ran,
        _run,
        only_reads=False,
    ),
    "check": Tool(
        "Check a command or call",
        "Ask the policy about a command or a tool call, without running or recording it. A command is judged "
        "as if nothing confined it, so `run` may need no approval where this says `ask`.",
        Check,
        Checked,
        _check,
        only_reads=True,
    ),
    "status": Tool(
        "Status of a request",
        "See whether a person has answered one of your requests that was asked about or held, or wait for "
        "that. Tell the user the id first: only they can approve.",
        Ask,
        Standing,
        _status,
        only_reads=True,
    ),
}
