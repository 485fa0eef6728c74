"""Who the keeper and the command are: their user namespace, its ids and their capabilities."""

import os
from collections.abc import Callable

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bubblewrap, linux

_KEEPER_CAPABILITIES = linux.FILE_CAPABILITIES | linux.CAP_SYS_PTRACE


def enter_namespaces(program: str, have_ids_mapped: Callable[[], None]) -> None:
    """Move into user and mount namespaces in which this process may mount."""
    user, group = os.geteuid(), os.getegid()
    try:
        if user == 0:
            linux.unshare(linux.NEW_USER)
            have_ids_mapped()
        elif bubblewrap.apparmor_restricts():
            # Bubblewrap makes it, so that the profile can name that one program and not all of Python.
            maker = bubblewrap.Running(program, ["--unshare-user", "--dev-bind", "/", "/"])
            linux.join(maker.pidfd, linux.NEW_USER)
            maker.release()
        else:
            linux.unshare(linux.NEW_USER)
            linux.write("/proc/self/setgroups", b"deny")
            linux.write("/proc/self/uid_map", b"%d %d 1" % (user, user))
            linux.write("/proc/self/gid_map", b"%d %d 1" % (group, group))
        copy_mounts()
    except OSError as error:
        raise SandboxError(
            f"the sandbox cannot start: this machine refuses a user namespace ({error.strerror})",
            hint=bubblewrap.namespace_fix(program),
        ) from error


def copy_mounts() -> None:
    linux.unshare(linux.NEW_MOUNT)
    # A disk that the host mounts later would otherwise appear inside, writable.
    linux.mount(None, "/", flags=linux.MS_REC | linux.MS_PRIVATE)


def map_all_ids(pid: int) -> None:
    """Give root's holder every id that root has. Only a process outside the namespace may."""
    for table in ("uid_map", "gid_map"):
        ranges = (line.split() for line in linux.read(f"/proc/self/{table}").splitlines())
        linux.write(f"/proc/{pid}/{table}", b"".join(b"%s %s %s\n" % (at, at, n) for at, _, n in ranges))


def join_sandbox(first_process: int, *, own_network: bool) -> None:
    """Enter bubblewrap's namespaces, and keep only the capabilities that the supervisor needs."""
    namespaces = linux.NEW_MOUNT | linux.NEW_PID | linux.NEW_IPC | linux.NEW_UTS | linux.NEW_NET * own_network
    if os.geteuid() == 0:
        # In a namespace of its own, user 0 could mount kernel file systems whose files it owns.
        linux.write("/proc/sys/user/max_user_namespaces", b"0")
    else:
        namespaces |= linux.NEW_USER
    linux.join(first_process, namespaces)
    linux.bound_capabilities(_command_capabilities())
    override_modes(False)


def _command_capabilities() -> int:
    return linux.FILE_CAPABILITIES if os.geteuid() == 0 else 0


def override_modes(on: bool) -> None:
    """Switch between the command's own rights over files and the right to ignore their modes."""
    over_files = linux.FILE_CAPABILITIES if on else _command_capabilities()
    linux.set_capabilities(over_files | linux.CAP_SYS_PTRACE, _KEEPER_CAPABILITIES)
