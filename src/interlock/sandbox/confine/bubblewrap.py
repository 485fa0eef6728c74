"""Has bubblewrap make the namespaces, around a shell that only holds them open for the keeper to join."""

import fcntl
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from shlex import quote

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux
from interlock.sandbox.confine.paths import find_program

_START_SECONDS = 30
_READY = b"sandbox-ready\n"
_IDLE_SHELL = ("/bin/sh", "-c", "trap '' HUP INT QUIT TERM; echo sandbox-ready; read _")
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"


def locate(search_path: str, workspace: str) -> str:
    program = find_program("bwrap", search_path, workspace)
    if program is None:
        raise SandboxError(
            "the sandbox cannot start: bubblewrap (bwrap) is not on PATH, outside the workspace",
            hint="Install it: sudo apt install bubblewrap (or dnf, pacman, zypper).",
        )
    return program


def apparmor_restricts() -> bool:
    """Whether only programs with an AppArmor profile may use user namespaces, as on Ubuntu 24.04."""
    return _setting(_APPARMOR_SWITCH) == b"1"


def _setting(path: str) -> bytes | None:
    with suppress(OSError):
        return linux.read(path).strip()
    return None


def namespace_fix(program: str) -> str:
    """The narrowest change that lets this machine make user namespaces."""
    for name, value in (("kernel.unprivileged_userns_clone", 1), ("user.max_user_namespaces", 15000)):
        if _setting("/proc/sys/" + name.replace(".", "/")) == b"0":
            return f"User namespaces are switched off; allow them with: sudo sysctl {name}={value}"
    profile = os.path.join(os.path.dirname(os.path.dirname(__file__)), "fallback", "bwrap.apparmor")
    target, program = "/etc/apparmor.d/interlock-bwrap", os.path.realpath(program)
    copy = f"sudo cp {quote(profile)} {target}"
    if program != "/usr/bin/bwrap":
        copy = f"sed {quote(f's|/usr/bin/bwrap|{program}|')} {quote(profile)} | sudo tee {target}"
    fix = f"give bubblewrap an AppArmor profile: {copy} && sudo apparmor_parser -r {target}"
    if apparmor_restricts():
        return f"AppArmor restricts user namespaces here; {fix}"
    return (
        "User namespaces are probably forbidden here. A container must be started with a seccomp profile "
        "that allows them (Docker: --security-opt seccomp=FILE, with clone, unshare, setns and the mount "
        f"calls allowed, and --security-opt apparmor=unconfined).\nOn Ubuntu 24.04 and later, {fix}"
    )


def confinement(root: str, devices: Iterable[str], *, own_network: bool) -> list[str]:
    """The options that make `root` the whole world."""
    options = ["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--cap-drop", "ALL"]
    options += ["--unshare-net"] * own_network
    options += ["--bind", root, "/", "--proc", "/proc", "--dev", "/dev"]
    if os.path.isdir(f"{root}/dev/shm"):
        options += ["--bind", f"{root}/dev/shm", "/dev/shm"]
    for device in devices:
        options += ["--dev-bind-try", device, device]
    for stream in filter(os.isatty, range(3)):
        # The terminal needs a name inside, or `tty` and its like deny that there is one.
        with suppress(OSError):
            options += ["--dev-bind-try", os.ttyname(stream), "/dev/console"]
            break
    if os.geteuid() == 0:
        # The kernel's settings yield to user 0 even when it has no capability.
        return [*options, "--remount-ro", "/proc"]
    return [*options, "--unshare-user"]


class Running:
    """A running bubblewrap. Its namespaces last until `release`, or until this process dies."""

    def __init__(self, program: str, options: list[str]) -> None:
        hold, self._lifeline = os.pipe()
        output, output_end = os.pipe()
        facts, facts_end = os.pipe()
        sources = [
            fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 4) for fd in (hold, output_end, output_end, facts_end)
        ]
        # It gets no variables, since one such as LD_PRELOAD could make it run code from the workspace, and
        # a session of its own, so that Ctrl-C does not end it under a command that handles the signal.
        self.process = os.posix_spawn(
            program,
            [program, "--die-with-parent", "--info-fd", "3", *options, "--", *_IDLE_SHELL],
            {},
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(sources)],
            setsid=True,
        )
        for fd in (hold, output_end, facts_end, *sources):
            os.close(fd)
        said = _read_until(output, _READY)
        first = said.endswith(_READY) and re.search(rb'"child-pid": *(\d+)', _read_until(facts, b"}"))
        if not first:
            reason = " ".join(said.decode(errors="replace").split()) or f"{program} gave no reason"
            raise SandboxError(f"the sandbox cannot start: {reason}", hint=_fix(program, reason))
        self.first_pid = int(first[1])
        self.pidfd = os.pidfd_open(self.first_pid)
        """The first process in the namespaces. In a process space of its own, all others die with it."""

    def release(self) -> None:
        os.close(self._lifeline)
        os.waitpid(self.process, 0)


def _read_until(pipe: int, end: bytes) -> bytes:
    text = b""
    while end not in text and linux.wait_for([pipe], _START_SECONDS):
        if not (more := os.read(pipe, 4096)) or len(text) > 4096:
            break
        text += more
    os.close(pipe)
    return text


def _fix(program: str, reason: str) -> str:
    if "mount proc" in reason:
        return (
            "Part of /proc is masked, as in a container; start that with "
            "--security-opt systempaths=unconfined (Docker) or --security-opt unmask=ALL (Podman)."
        )
    if re.search("namespace|uid map|permi", reason, re.IGNORECASE):
        return namespace_fix(program)
    return f"Check that {program} is bubblewrap 0.6 or later; `interlock doctor` tries each part."
