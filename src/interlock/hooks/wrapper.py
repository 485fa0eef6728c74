"""Claude Code's shell, on a stage.

The host hands every command line to the program in CLAUDE_CODE_SHELL_PREFIX: the agent's, and also those
of hooks, the status line and MCP servers. That program is the launcher, which sends the agent's here.
"""

import hashlib
import os
import re
import shlex
import time
from collections.abc import Mapping
from contextlib import suppress

from msgspec import Struct

from interlock import client
from interlock.gate.calls import propose
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import policy_for
from interlock.gate.running import run as gate
from interlock.hooks.dialects import CLAUDE_CODE
from interlock.hooks.dialects.base import Call
from interlock.hooks.hosts import HOSTS
from interlock.hooks.payload import Fields
from interlock.hooks.project import place_in
from interlock.model.action import Action
from interlock.model.errors import SandboxError
from interlock.model.report import Report
from interlock.sandbox.confine import SIDE_CHANNEL

PREFIX = "CLAUDE_CODE_SHELL_PREFIX"
_SESSION = "CLAUDE_CODE_SESSION_ID"
_SESSION_SECONDS = 30 * 24 * 3600

# Bash, because dash drops the variables of an MCP server whose names it could not use itself.
_SORTING = """\
# Written by `interlock install claude-code`.
# The host marks its own commands with CLAUDE_PROJECT_DIR. It marks the agent's in AI_AGENT and by the end
# of the line. The agent can add marks of its kind, but remove none.
if [[ $CLAUDE_PROJECT_DIR && $AI_AGENT != claude-code*_agent && $1 != *'pwd -P >|'* ]]; then
    [[ $CLAUDE_PID ]] && exec /bin/sh -c "$1"
    exec "$BASH" --norc -p -c "$1"
fi
"""
_LAST_WORDS = ' shell -- "$1"\n'

_WORD = r"""(?:'[^']*+'|"'"|\\.|[\w@%+=:,./-])++"""
_ENDING = re.compile(rf"(?:^|&& )(eval ({_WORD})(?: < /dev/null)?) && pwd -P >\| ({_WORD})\Z")
_QUOTED = re.compile(r"""'([^']*)'|"(')"|\\(.)""")
_SERVER_COMMAND = re.compile(
    r"interlock (?:ps(?: --json)?|stop --all|(?:stop|output(?: -n \d+)?)(?: (?P<id>[0-9a-f]+))?(?: -n \d+)?)"
)
_LOCAL_FIELDS = frozenset(
    """command description timeout timeout_ms persistent run_in_background dangerouslyDisableSandbox
    allowed_domains""".split()
)


def launcher_path(place: Place) -> str:
    return f"{place.state}/claude-shell"


def launcher_text(place: Place, bash: str) -> str:
    start = f"INTERLOCK_HOME={shlex.quote(place.state)} exec {shlex.join(client.command())}"
    settings = HOSTS[CLAUDE_CODE.name].path(place)
    gone = (
        "interlock: error: Interlock has been moved or removed, so the command has not run. Install it and "
        f"run `interlock install claude-code`, or take its hooks and {PREFIX} out of {settings}."
    )
    check = f"[[ -e {shlex.quote(client.__file__)} ]] || {{ echo {shlex.quote(gone)} >&2; exit 125; }}\n"
    return f"#!{bash} -p\n{_SORTING}{check}{start}{_LAST_WORDS}"


def has_launcher(place: Place) -> bool:
    with suppress(OSError), open(path := launcher_path(place), errors="surrogateescape") as file:
        body = file.read().partition("\n")[2]
        return body.startswith(_SORTING) and body.endswith(_LAST_WORDS) and os.access(path, os.X_OK)
    return False


def is_in_force(place: Place, payload: Fields) -> bool:
    """Whether the very session that sent `payload` has the launcher as its prefix."""
    session = place.environment.get(_SESSION)
    return (
        session is not None
        and session == payload.get(str, "session_id")
        and place.environment.get(PREFIX) == launcher_path(place)
        and has_launcher(place)
    )


def will_run(call: Call) -> bool:
    """A field that is not known here might send the command somewhere else."""
    return _LOCAL_FIELDS.issuperset(call.given.values)


def scratch_folders(environment: Mapping[str, str]) -> list[str]:
    """Patterns for the existing folders in which the agent is expected to make scratch files."""
    base = os.path.realpath(environment.get("CLAUDE_CODE_TMPDIR") or environment.get("TMPDIR") or "/tmp")
    session = f"{re.escape(base)}/claude-{os.getuid()}/[^/]+/{re.escape(environment[_SESSION])}"
    return ["/tmp", re.escape(base), f"{session}(/scratchpad(/.*)?)?"]


def _session_note(place: Place) -> str:
    session = hashlib.sha256(os.fsencode(place.environment.get(_SESSION, ""))).hexdigest()
    return f"{place.state}/sessions/{session[:24]}"


def _pinned_workspace(place: Place) -> str | None:
    with suppress(OSError):
        return os.readlink(_session_note(place))
    return None


def pin_workspace(place: Place) -> None:
    """The host tells its project folder to hooks, but not to the shell."""
    if _pinned_workspace(place) == place.workspace:
        return
    folder = os.path.dirname(note := _session_note(place))
    os.makedirs(folder, exist_ok=True)
    for entry in os.scandir(folder):
        with suppress(OSError):
            if entry.stat(follow_symlinks=False).st_mtime < time.time() - _SESSION_SECONDS:
                os.unlink(entry)
    os.symlink(place.workspace, draft := f"{note}.{os.urandom(8).hex()}")
    os.replace(draft, note)


def session_place(here: Place) -> Place:
    """A command that a person types into the host comes with no hook call, and may be the session's first."""
    if not os.access(here.state, os.W_OK):
        raise SandboxError(
            f"Interlock's home {here.state} cannot be written, so the command has not run",
            hint="If Claude Code's own sandbox is on, turn it off or install with --hook-only.",
        )
    place = place_in(_pinned_workspace(here) or here.cwd, here.cwd, here.environment)
    if _SESSION in place.environment:
        pin_workspace(place)
    return place


class Line(Struct, frozen=True):
    command: str
    """The agent's own."""
    text: str
    """All that the shell is to run."""
    cwd_file: str | None = None
    """Where the host looks for the folder that the command ended in."""

    @classmethod
    def parse(cls, line: str) -> "Line":
        # The leftmost match, since the agent's command may hold a look-alike.
        found = _ENDING.search(line)
        if found is None:
            return cls(line, line)
        command, cwd_file = (_QUOTED.sub(r"\1\2\3", word) for word in found.group(2, 3))
        text = f"{line[: found.end(1)]} {SIDE_CHANNEL}>&- && pwd -P >&{SIDE_CHANNEL}"
        return cls(command, text, cwd_file)


def manage_servers(place: Place, text: str) -> int | None:
    """Run `interlock ps`, `output` or `stop` for this workspace. Gives its status, or None for other lines.

    They cannot work in the sandbox, and the agent has no other way to what its commands left running.
    """
    command = Line.parse(text).command.strip().removesuffix(" 2>&1")
    if not (found := _SERVER_COMMAND.fullmatch(command)):
        return None
    import subprocess

    home = Home.of(place)
    task = place.environment.get("INTERLOCK_TASK") or None
    action = Action(
        agent=CLAUDE_CODE.name, workspace=place.workspace, cwd=place.cwd, script=command, task=task
    )
    if propose.check(home, place, policy_for(home, place), action)[0].verdict != "allow":
        return None
    if found["id"] and home.find(found["id"]).workspace != place.workspace:
        return None
    environment = {**place.environment, "INTERLOCK_WORKSPACE": place.workspace}
    return subprocess.call([*client.command(), *command.split()[1:]], cwd=place.workspace, env=environment)


def run(place: Place, text: str) -> Report:
    line = Line.parse(text)
    # The line loads a snapshot that the host took of this shell.
    shell = place.environment.get("SHELL", "")
    name = os.path.basename(shell)
    argv = (shell, "-c") if "zsh" in name else (shell if "bash" in name else "bash", *gate.BASH_OPTIONS)
    with open(os.memfd_create("cwd"), "rb", buffering=0) as side_channel:
        carrier = gate.Carrier((*argv, line.text), side_channel.fileno() if line.cwd_file else None)
        report = gate.run(Home.of(place), place, CLAUDE_CODE.name, script=line.command, carrier=carrier)
        folder = os.pread(side_channel.fileno(), 4096, 0).removesuffix(b"\n")
    if line.cwd_file and report.outcome == "committed" and os.path.isabs(folder) and os.path.isdir(folder):
        # Exclusively, because the command may have landed a link at that path.
        with suppress(OSError), open(line.cwd_file, "xb") as file:
            file.write(folder + b"\n")
    return report
