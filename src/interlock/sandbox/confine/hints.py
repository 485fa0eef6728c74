"""Tells from a failed command's last words whether the sandbox was the cause."""

import os
import re
import signal
import stat
from collections.abc import Iterator
from contextlib import suppress

from interlock.model.change import is_within
from interlock.sandbox.confine import environment, linux
from interlock.sandbox.confine.meter import limit_hint
from interlock.sandbox.confine.plan import Access, Plan
from interlock.sandbox.confine.spec import Spec
from interlock.sandbox.stage.veil import is_among

_READ_ONLY = r"(?i)read-only file ?system|\bEROFS\b"
_BUSY = r"(?i)resource busy|\bEBUSY\b"
_UNREACHED = (
    r"(?i)no such file|not found|not exist|not accessible|permission denied|refused|"
    r"(?:cannot|can't|could ?n[o']t|unable to|failed to) |\bE(?:NOENT|ACCES|CONNREFUSED)\b"
)
_NO_NETWORK = (
    r"(?i)temporary failure (?:in name resolution|resolving)|could(?: not|n't) resolve (?:host|proxy)|"
    r"network is unreachable|name or service not known|\b(?:EAI_AGAIN|ENETUNREACH|ENOTFOUND)\b|"
    r"dial (?:tcp|udp):? lookup"
)
_REFUSED = r"(?i)connection refused|ECONNREFUSED|(?:failed to|could(?: not|n't)) connect"
_PORT = r"(?:port[ =]|[\w\]]:|/dev/tcp/[^/ ]+/)(\d{2,5})\b"
_OVERFLOW = r"(?i)value too large for (?:defined )?data type|\bEOVERFLOW\b"
_NO_FORK = r"(?i)\b(?:fork|spawn|thread)\b.*(?:temporarily unavailable|EAGAIN)|can't start new thread"
_NO_AGENT = "connection to your authentication agent"
_NOT_SET = r"(?i)error|missing|unset|not set|be set|\bset\b|unbound|undefined|not defined|require|empty|found"
_MISSING = r"(?i)no module named|cannot find module|cannot open shared object|no makefile|no such file"
_NO_REPOSITORY = r"(?i)not a git repository"
_GRANT = "a person can grant it in a task, in a pathway's `reads`, or under `strict` by a rule for file.read"
_OUTSIDE = "a person can run it outside Interlock"


def explain(status: int, stderr: str, spec: Spec, plan: Plan) -> str | None:
    if status == 128 + signal.SIGSYS:
        return f"The sandbox runs only 64-bit programs; if this one is not, {_OUTSIDE}."
    withheld = environment.withheld(spec)
    # Where two lines would give a hint, the later one is nearer to the failure.
    for line in reversed(stderr.splitlines()):
        hint = (
            _about_files(line, spec, plan) or _about_network(line, spec) or _about_variables(line, withheld)
        )
        if not hint and spec.limits.processes and re.search(_NO_FORK, line):
            hint = limit_hint(f"may have no more than {spec.limits.processes} processes", "processes")
        if hint:
            return hint
    refusals = [line for line in stderr.splitlines() if re.search(r"(?i)connection refused", line)]
    # Python, for one, does not say which port it tried.
    if refusals and not any(re.search(_PORT, line) for line in refusals):
        return (
            "The sandbox has its own localhost; if the server runs outside Interlock, "
            "a person can add its port to `[network] host_ports` in the policy."
        )
    # A program that misses a module or its settings does not say where they were.
    if plan.elsewhere is Access.UNSHOWN and re.search(_MISSING, stderr):
        return f"The sandbox shows only the granted paths; if what is missing lies elsewhere, {_GRANT}."
    return None


def _about_files(line: str, spec: Spec, plan: Plan) -> str | None:
    read_only = re.search(_READ_ONLY, line)
    blocked, unreached = read_only or re.search(_BUSY, line), re.search(_UNREACHED, line)
    for path in _paths(line, spec.cwd) if blocked or unreached else ():
        place, access = plan.place_of(path)
        if access is Access.INSTALLATION and blocked:
            return (
                f"{place!r} is part of Interlock's own installation, which is read-only in the sandbox; "
                "install Interlock outside the workspace, for example with pipx."
            )
        if access is Access.HIDDEN and (blocked or os.path.exists(path)):
            if place == plan.state:
                return f"Interlock's home is hidden in the sandbox; {_OUTSIDE}."
            return (
                f"The sandbox hides {place!r}; a person can change `reveal` or `hide` "
                "under [sandbox] in the policy."
            )
        if unreached and _is_unshown(path, plan):
            return f"The sandbox shows only the granted paths, and {path!r} is not among them; {_GRANT}."
        if unreached and not plan.is_staged(path) and _is_socket(path):
            return (
                f"The sandbox cannot reach the host's socket {path!r}; if the command needs it, {_OUTSIDE}."
            )
    if re.search(_NO_REPOSITORY, line) and _is_unshown(f"{plan.workspace}/.git", plan):
        return f"The sandbox shows only the granted paths, and .git holds every committed file; {_GRANT}."
    if read_only and not spec.layers:
        return (
            f"Nothing is writable in the sandbox, because the workspace {plan.workspace!r} is too wide; "
            "run the command from a project's folder."
        )
    if read_only:
        return (
            f"The sandbox is read-only outside the workspace; write under {plan.workspace!r} or /tmp, "
            "or have a person add a cache folder to `caches` under [sandbox] in the policy."
        )
    if re.search(_OVERFLOW, line) and os.geteuid():
        return (
            "The sandbox can change only files that have your user and your primary group; "
            "a person can fix that with chown or chgrp."
        )
    return None


def _paths(line: str, cwd: str) -> Iterator[str]:
    quoted = re.findall("['\"`\u2018]([^'\"`\u2019]+)['\"`\u2019]", line)
    words = re.findall("[^\\s'\"`\u2018\u2019:,;=()\\[\\]]+", line)
    for word in (*quoted, *(word.rstrip(".?") for word in words)):
        with suppress(OSError, ValueError, RecursionError):  # Any text can come here, not only paths.
            if 0 < len(word) < 1024:
                yield os.path.realpath(os.path.join(cwd, word))


def _is_unshown(path: str, plan: Plan) -> bool:
    access = plan.place_of(path)[1]
    is_seen = is_among(path, plan.shown) or any(is_within(each, path) for each in (*plan.shown, plan.cwd))
    is_narrowed = access is Access.UNSHOWN or not isinstance(access, Access)
    return is_narrowed and not is_seen and os.path.lexists(path)


def _is_socket(path: str) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(os.stat(path).st_mode)
    return False


def _about_network(line: str, spec: Spec) -> str | None:
    if re.search(_NO_NETWORK, line) and spec.proxy:
        return f"The sandbox has no network but $HTTPS_PROXY; if the command cannot use that, {_OUTSIDE}."
    if re.search(_NO_NETWORK, line):
        return f"The sandbox has no network; if the command needs it, {_OUTSIDE}."
    if re.search(_REFUSED, line):
        for port in re.findall(_PORT, line):
            if int(port) in _host_ports() and int(port) not in spec.ports.publish:
                return (
                    f"The sandbox has its own localhost and cannot reach the host's port {port}; "
                    "a person can add it to `[network] host_ports` in the policy."
                )
    return None


def _host_ports() -> Iterator[int]:
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            listening = re.findall(rb":([0-9A-F]{4}) [0-9A-F:]+ 0A ", linux.read(f"/proc/net/{table}"))
            yield from (int(port, 16) for port in listening)


def _about_variables(line: str, withheld: set[str]) -> str | None:
    if _NO_AGENT in line and "SSH_AUTH_SOCK" in withheld:
        return f"The sandbox cannot reach the SSH agent; if the command needs it, {_OUTSIDE}."
    named = withheld.intersection(re.findall(r"\w+", line))
    if named and re.search(_NOT_SET, line):
        return (
            f"The sandbox withholds the variable {min(named)}; a person can add it to `pass_env` "
            "under [sandbox] in the policy."
        )
    return None
