"""The `interlock` command: hands a request to the warm daemon, or else carries it out in this process.

Starting Python is most of what a hook costs, so this file imports only modules that are built in, and
also runs as a script under `python -I -S`.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import sys

if sys.platform == "linux":
    import posix

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

SOCKET = "daemon.sock"
READY, ACCEPTED, DECLINED, OUTDATED = b"R", b"A", b"D", b"O"
STARTS_DAEMON = ("run", "shell", "hook", "check")
SERVED = (*STARTS_DAEMON, "pending", "show", "approve", "reject", "undo", "log")
SIGNALS = (1, 2, 3, 15)
"""SIGHUP, SIGINT, SIGQUIT and SIGTERM, by number because Windows lacks some of the names."""
HOOK_SECONDS = 8.0
"""Hosts let a call go ahead when its hook times out, so the hook must give up first."""
_READY_SECONDS = 1.0


def name_of(words: "list[str]") -> str:
    """The kind of request. Of `skill`, only `run` is served, and as a `run`."""
    return "run" if words[:2] == ["skill", "run"] else "".join(words[:1])


def command() -> list[str]:
    """The quickest way to start this file. Neither the current folder nor a variable can divert it."""
    return [sys.executable, "-I", "-S", __file__]


def installation() -> tuple[str, int, int]:
    """Differs after an upgrade, or between two installations."""
    status = posix.stat(__file__)
    return __file__, status.st_ino, status.st_mtime_ns


def home_of(environment: "Mapping[str, str]", user_home: str) -> str:
    xdg = environment.get("XDG_STATE_HOME", "")
    usual = xdg if xdg.startswith("/") else f"{user_home}/.local/state"
    return expanded(environment.get("INTERLOCK_HOME", ""), user_home) or f"{usual}/interlock"


def expanded(path: str, user_home: str) -> str:
    """No shell has seen a variable that comes from a host's settings or a unit's."""
    return user_home + path[1:] if path.partition("/")[0] == "~" else path


def connect(home: str) -> _socket.socket:
    """Returns once a daemon is listening to this connection."""
    # Through a descriptor, because a socket's address may be only 107 bytes long.
    folder = posix.open(home, posix.O_PATH | posix.O_DIRECTORY)
    connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        connection.settimeout(_READY_SECONDS)
        connection.connect(f"/proc/self/fd/{folder}/{SOCKET}")
        peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if int.from_bytes(peer[4:8], sys.byteorder) != posix.geteuid():
            raise PermissionError("another user's daemon")
        if connection.recv(1) != READY:
            raise ConnectionResetError("the daemon is leaving")
    except OSError:
        connection.close()
        raise
    finally:
        posix.close(folder)
    connection.settimeout(None)
    return connection


def send(connection: _socket.socket, request: "tuple[Any, ...]", descriptors: "tuple[int, ...]" = ()) -> None:
    body = marshal.dumps(request)
    rights = b"".join(each.to_bytes(4, sys.byteorder) for each in descriptors)
    ancillary = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)] if rights else []
    connection.sendmsg([len(body).to_bytes(4, "big")], ancillary)
    connection.sendall(body)


def _ask_daemon(words: "list[str]") -> "int | bytes":
    """The exit status if the daemon took the request, or else why it did not."""
    encoding = sys.getfilesystemencoding()
    names = ("INTERLOCK_HOME", "XDG_STATE_HOME", "HOME", "INTERLOCK_NO_DAEMON", "INTERLOCK_SANDBOX")
    given = {
        name: posix.environ.get(name.encode(), b"").decode(encoding, "surrogateescape") for name in names
    }
    if given["INTERLOCK_NO_DAEMON"] or given["INTERLOCK_SANDBOX"] or encoding != "utf-8":
        return DECLINED
    try:
        for stream in (0, 1, 2):
            posix.fstat(stream)
        here = posix.open(".", posix.O_PATH)
    except OSError:
        return DECLINED
    try:
        connection = connect(home_of(given, given["HOME"]))
    except (TimeoutError, BlockingIOError, PermissionError):
        return DECLINED
    except OSError:
        return OUTDATED
    # Until it says that it has accepted, the daemon does nothing, so trying again here is safe.
    held = _signal.pthread_sigmask(_signal.SIG_BLOCK, SIGNALS)
    try:
        ignored = [number for number in SIGNALS if _signal.getsignal(number) == _signal.SIG_IGN]
        # The daemon's process is killed when this pipe closes, as this one would have been.
        lifeline, _ = posix.pipe()
        send(connection, (installation(), words, posix.environ, ignored), (0, 1, 2, here, lifeline))
        answer = connection.recv(5, _socket.MSG_WAITALL)
        if answer[:1] == ACCEPTED:
            worker = int.from_bytes(answer[1:], "big")
            for number in set(SIGNALS).difference(ignored):
                _signal.signal(number, lambda number, _: _pass_on(number, worker))
    except OSError:
        answer = b""
    finally:
        _signal.pthread_sigmask(_signal.SIG_SETMASK, held)
        posix.close(here)
    if answer[:1] != ACCEPTED:
        connection.close()
        return answer[:1] or OUTDATED
    try:
        status = connection.recv(2, _socket.MSG_WAITALL)
    except OSError:
        status = b""
    return int.from_bytes(status, "big", signed=True) if len(status) == 2 else _lost(words)


def _pass_on(number: int, worker: int) -> None:
    try:  # noqa: SIM105 (contextlib takes a millisecond to import)
        posix.kill(worker, number)
    except ProcessLookupError:
        pass


def _lost(words: "list[str]") -> int:
    """The request may have been carried out, so it must not be tried again."""
    posix.write(
        2, b"interlock: error: the daemon ended without an answer. See `interlock log` before you retry.\n"
    )
    return 125 if name_of(words) in ("run", "shell") else 1


def _too_late() -> int:
    sys.stderr.write(
        "interlock: blocked: no decision was reached in time, so this call is still unanswered.\n"
    )
    sys.stderr.flush()
    return 2


def _in_process(words: "list[str]", *, start_daemon: bool) -> int:
    if sys.flags.no_site:
        import site

        site.main()
        # For a user-level installation, whose folder isolated mode leaves out.
        sys.path.append(__file__.rsplit("/", 2)[0])
    if words[:1] == ["hook"]:
        import os
        import threading

        left = _signal.setitimer(_signal.ITIMER_REAL, 0)[0] if sys.platform == "linux" else HOOK_SECONDS
        # A thread, because a wait for the database's lock would hold up a signal handler.
        watchdog = threading.Timer(left, lambda: os._exit(_too_late()))
        watchdog.daemon = True
        watchdog.start()
    from interlock.cli.app import carry_out, prepare_to_exit

    status = carry_out(words)
    if start_daemon:
        from interlock.daemon.control import start

        start()
    prepare_to_exit()
    return status


def main() -> None:
    words = sys.argv[1:]
    is_hook = words[:1] == ["hook"]
    try:
        if is_hook and sys.platform == "linux":
            _signal.signal(_signal.SIGALRM, lambda *_: posix._exit(_too_late()))
            _signal.setitimer(_signal.ITIMER_REAL, HOOK_SECONDS)
        served = sys.platform == "linux" and name_of(words) in SERVED
        status = _ask_daemon(words) if served else DECLINED
        handed_over = isinstance(status, int)
        if not isinstance(status, int):
            status = _in_process(words, start_daemon=status == OUTDATED and name_of(words) in STARTS_DAEMON)
    except BaseException as error:
        if not is_hook:
            raise
        status, handed_over = 1, False
        sys.stderr.write(f"interlock: {error!r}\n")
    # Most hosts let a call go ahead after any other status.
    if is_hook and status not in (0, 2):
        sys.stderr.write("interlock: blocked: the hook failed, so this call is not allowed.\n")
        status = 2
    if status < 0:
        _signal.signal(-status, _signal.SIG_DFL)
        _signal.raise_signal(-status)
    if handed_over:
        sys.stderr.flush()
        posix._exit(status)
    raise SystemExit(status)


if __name__ == "__main__":
    main()
