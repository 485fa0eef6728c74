"""`gate.run`: a command, through `interlock run`. The sandbox forks, which a threaded program must not."""

import json
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, TypedDict

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from interlock import client
from interlock.model.errors import InterlockError, ProposalError, SandboxError
from interlock.model.report import Changes, Cost, Isolation, Outcome, Product, StepResult, Usage
from interlock.sdk.capture import Capture, Watch

Command = str | Sequence[str | os.PathLike[str]]
Inputs = Mapping[str, str | os.PathLike[str] | int | float | bool | None]
_GRACE_SECONDS = 30
_MOST_BYTES = 64 << 20


class RunOptions(TypedDict, total=False):
    cwd: str | os.PathLike[str]
    """Relative to the gate's folder."""
    env: Mapping[str, str]
    """Added to this process's environment."""
    input: str | bytes
    timeout: float
    """After this many seconds the command gets SIGTERM."""
    most_bytes: int
    """Of each of stdout and stderr. Beyond that, the middle is left out."""
    wait: float
    dry_run: bool
    user: str
    task: str
    on: str
    """Names or labels. One of those nodes runs it, with `cwd` in its workspace and without `env`."""


class PathwayCall(Struct, frozen=True):
    name: str
    """`SKILL/PATHWAY`."""
    inputs: Mapping[str, str]

    @classmethod
    def of(cls, name: str, given: Inputs) -> "PathwayCall":
        inputs = {}
        for key, value in given.items():
            if not (isinstance(key, str) and key.isidentifier()):
                raise ProposalError(f"{key!r} cannot be an input's name", hint="See `interlock skill show`.")
            if isinstance(value, str | os.PathLike):
                inputs[key] = os.fsdecode(value)
            elif isinstance(value, bool | int | float):
                inputs[key] = json.dumps(value)
            elif value is not None:
                raise ProposalError(
                    f"the input {key} is a {type(value).__name__}",
                    hint="Give text, a path, a number or a boolean.",
                )
        return cls(name, inputs)


def printable(changes: Changes, most: int | None = None) -> Changes:
    """A client drops a whole reply that holds a lone surrogate, and the agent would run the command again."""
    return Changes(*([_as_text(path) for path in paths[:most]] for paths in astuple(changes)))


def printable_products(products: Iterable[Product]) -> list[Product]:
    return [replace(each, path=_as_text(each.path)) for each in products]


def _as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


class RunReport(Struct, frozen=True, kw_only=True):
    """What `interlock run --report` writes, and the command's output."""

    id: str | None
    outcome: Outcome
    exit_code: int | None
    isolation: Isolation
    rules: list[str]
    changes: Changes
    hosts: tuple[str, ...] = ()
    signal: int | None = None
    usage: Usage | None = None
    notes: tuple[str, ...] = ()
    steps: tuple[StepResult, ...] = ()
    products: tuple[Product, ...] = ()
    failed: Literal["step", "product", "check"] | None = None
    """Only a pathway has these three."""
    cost: Cost | None = None
    """If the pathway has a price."""
    node: str | None = None
    stdout_bytes: bytes = b""
    stderr_bytes: bytes = b""

    @property
    def ok(self) -> bool:
        """The command has succeeded, and its changes have landed."""
        return self.outcome == "committed" and self.exit_code == 0 and self.failed is None

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        """It ends with Interlock's own words, if the command was held, asked about or denied."""
        return self.stderr_bytes.decode(errors="replace")


class Launch(Struct):
    """How a gate's commands find that same gate."""

    home: str
    cwd: str
    pinned: Mapping[str, str]
    """Variables that no `env` may change."""
    flags: Mapping[str, str | None]


class Run:
    def __init__(
        self, launch: Launch, token: str | None, command: Command | PathwayCall, options: RunOptions
    ) -> None:
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"run has no option {min(unknown)!r}")
        if sys.platform == "win32":
            raise SandboxError(
                "run needs the sandbox, which Windows does not have",
                hint="Use WSL 2, or propose(command=...) and run the command yourself if it is allowed.",
            )
        if not command:
            raise ProposalError("there is no command to run", hint="Give a script, or a list of words.")
        on = options.get("on")
        if on is not None and (not token or options.get("env")):
            raise ProposalError(
                "work for a node needs a gateway, and takes no env", hint="Drop `on` or `env`."
            )
        self._options, self._is_pathway = options, isinstance(command, PathwayCall)
        # The sandbox hides Interlock's home, so the command can neither read the token nor forge the report.
        os.makedirs(launch.home, 0o700, exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(prefix="run-", dir=launch.home)
        self._report = os.path.join(self._folder.name, "report.json")
        flags = {**launch.flags, "report": self._report}
        flags |= {name: str(value) for name in ("wait", "user", "task") if (value := options.get(name))}
        if on is not None:
            flags |= {"on": on, "cwd": os.fspath(options["cwd"]) if "cwd" in options else None}
        try:
            if token:
                flags["token-file"] = path = os.path.join(self._folder.name, "token")
                with open(path, "x", opener=lambda path, mode: os.open(path, mode, 0o600)) as file:
                    file.write(token)
            words = [f"--{name}={value}" for name, value in flags.items() if value is not None]
            words += ["--dry-run"] * options.get("dry_run", False) + ["--any"] * (on is not None)
            if isinstance(command, PathwayCall):
                settings = (f"--set={name}={value}" for name, value in command.inputs.items())
                words = ["skill", "run", *words, *settings, "--", command.name]
            elif isinstance(command, str):
                words = ["run", *words, "-c", command]
            else:
                words = ["run", *words, "--", *(os.fspath(word) for word in command)]
            self._process = subprocess.Popen(
                [*client.command(), *words],
                cwd=os.path.join(launch.cwd, options.get("cwd", ".") if on is None else "."),
                env={**os.environ, **options.get("env", {}), **launch.pinned},
                stdin=subprocess.PIPE if options.get("input") else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except (OSError, ValueError) as error:
            self._folder.cleanup()
            raise SandboxError(f"cannot start the command: {error}", hint="It has not run.") from error

    def stop(self) -> None:
        """From any thread. `finish` still returns the report."""
        self._process.terminate()

    def finish(self, watch: Watch | None = None) -> RunReport:
        given = self._options.get("input") or b""
        data = given.encode(errors="surrogateescape") if isinstance(given, str) else given
        with self._folder, self._process as process:
            capture = Capture(process, data, self._options.get("most_bytes", _MOST_BYTES), watch)
            try:
                seconds = self._options.get("timeout")
                capture.until_end(math.inf if seconds is None else seconds)
            finally:
                self.stop()
                if process.returncode is None and not capture.until_end(_GRACE_SECONDS):
                    process.kill()
            out, err = bytes(capture.out), bytes(capture.err)
            try:
                with open(self._report, "rb") as file:
                    told = json.load(file)
                if isinstance(told, dict) and told.get("outcome") == "unknown":
                    raise InterlockError(
                        err[-2000:].decode(errors="replace").strip(), hint="It may have run."
                    )
                report = msgspec.convert(told, RunReport)
            except (OSError, ValueError, msgspec.MsgspecError):
                raise InterlockError(
                    f"`interlock run` ended with status {process.returncode} and no report: "
                    + err[-2000:].decode(errors="replace").strip(),
                    hint="See `interlock log` before you try again.",
                ) from None
        if report.outcome == "failed" and report.exit_code is None:
            said = err[-2000:].decode(errors="replace").strip()
            if self._is_pathway and report.id is None:
                raise ProposalError(said, hint="See `interlock skill show`.")
            raise SandboxError(said, hint="See `interlock doctor`.")
        return replace(report, stdout_bytes=out, stderr_bytes=err)
