"""The holder: one process for each workspace in use, which keeps what its commands share.

That is a user namespace, a loopback, and the overlays for /tmp and the caches. The first keeper forks it.
Each keeper stays connected while it lives, and the holder leaves soon after the last one.
"""

import fcntl
import gc
import hashlib
import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from interlock.model.errors import SandboxError
from interlock.model.settings import NetworkSettings
from interlock.sandbox.confine import identity, linux, stdio, view
from interlock.sandbox.confine.channel import Channel
from interlock.sandbox.confine.mounts import Mounts
from interlock.sandbox.confine.plan import Plan, Shared
from interlock.sandbox.confine.ports import Loopback
from interlock.sandbox.stage.disk import remove_tree

_PROTOCOL = 1
_IDLE_SECONDS = 3.0
_CHECK_SECONDS = 0.25
_NAMESPACES = ("user", "mnt", "net", "pid")
_ATTEMPTS = 3


class Membership:
    """A keeper's tie to its workspace's holder."""

    def __init__(self, plan: Plan, bubblewrap: str, ports: NetworkSettings | None) -> None:
        """With no `ports`, those that are forwarded stay as they are."""
        self.mounts = Mounts()
        shared = [access for access in plan.places.values() if isinstance(access, Shared)]
        wanted = [
            (each.root, each.upper, each is plan.tmp, bool(self.mounts.beneath(each.root))) for each in shared
        ]
        for _ in range(_ATTEMPTS):  # One that is leaving hangs up.
            self._channel = _connect(plan, bubblewrap)
            self._channel.send(
                "join", wanted, sorted(plan.in_use), ports and (ports.host_ports, ports.publish)
            )
            if answer := self._channel.receive():
                break
            self._channel.close()
        else:
            raise SandboxError("the sandbox cannot start: its holder has gone", hint="run the command again")
        self.scaffold: str
        self.unpublished: list[int]
        self.scaffold, errors, self.unpublished = answer
        self.user, self.network, *trees = self._channel.descriptors
        self.trees: dict[str, int | OSError] = {
            each.root: OSError(error, os.strerror(error)) if error else trees.pop(0)
            for each, error in zip(shared, errors, strict=True)
        }


@contextmanager
def _locked(folder: str) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield fd
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)
        os.close(fd)


def _connect(plan: Plan, bubblewrap: str) -> Channel:
    boot = linux.read("/proc/sys/kernel/random/boot_id")[:8].decode()
    # A caller in other namespaces has other files and another host.
    spaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in _NAMESPACES]
    facts = (_PROTOCOL, plan.workspace, spaces, os.stat("/")[1:3], os.geteuid(), os.getegid(), os.getgroups())
    name = f"{boot}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:24]}"
    os.makedirs(folder := f"{plan.state}/holders", 0o700, exist_ok=True)
    with _locked(folder) as fd:
        address = f"{linux.fd_path(fd)}/{name}"  # An address may be only 107 bytes long.
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        if connection.connect_ex(address):
            for old in os.listdir(fd):
                if old == name or not old.startswith(boot):
                    with suppress(OSError):
                        (remove_tree if "." in old else os.unlink)(f"{folder}/{old}")
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(address)
                listener.listen(socket.SOMAXCONN)
                connection.connect(address)
                _start(listener, f"{folder}/{name}", bubblewrap)
    return Channel(connection)


def _start(listener: socket.socket, path: str, bubblewrap: str) -> None:
    ours, theirs = Channel.pair()
    if (pid := os.fork()) == 0:
        _hold(listener, path, bubblewrap, theirs)
    theirs.close()
    while (message := ours.receive()) == ("map ids",):
        with suppress(OSError):  # It finds out at its next step, and explains.
            identity.map_all_ids(pid)
        ours.send("mapped")
    ours.close()
    if message:
        raise SandboxError(message[0], hint=message[1])


def _hold(listener: socket.socket, path: str, bubblewrap: str, starter: Channel) -> NoReturn:
    def have_ids_mapped() -> None:
        starter.send("map ids")
        starter.receive()

    try:
        os.setsid()
        os.chdir("/")
        stdio.discard(0, 1, 2)
        linux.close_all_but(listener.fileno(), starter.fd)
        linux.retitle(b"interlock: holder")
        gc.freeze()
        gc.enable()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        for kind in _NAMESPACES:
            os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)  # So that no other gets its number.
        identity.enter_namespaces(bubblewrap, have_ids_mapped)
        holder = _Holder(listener, path)
        starter.close()
        holder.run()
    except SandboxError as error:
        starter.send(str(error), error.hint)
    except OSError as error:
        starter.send(f"the sandbox cannot start: {error}", "`interlock doctor` tries each part of it")
    finally:
        os._exit(0)


class _Holder:
    def __init__(self, listener: socket.socket, path: str) -> None:
        self._listener, self._path, self._identity = listener, path, os.stat(path)
        self._loopback = Loopback()
        self._user = os.open("/proc/self/ns/user", os.O_RDONLY)
        self._folder = f"{path}.{os.urandom(4).hex()}"
        os.umask(0o022)
        os.makedirs(scaffold := f"{self._folder}/mounts")
        linux.mount("tmpfs", scaffold, "mode=700")
        self._scaffold = scaffold
        self._overlays: dict[str, tuple[object, str]] = {}
        """By root: what it was made of, and its folder in the scaffold."""
        self._keepers: dict[int, Channel] = {}

    def run(self) -> None:
        last_used = time.monotonic()
        while self._is_current():
            waiting = [self._listener.fileno(), *self._keepers, *self._loopback.descriptors()]
            ready = linux.wait_for(waiting, _CHECK_SECONDS)
            if self._keepers:
                last_used = time.monotonic()
            self._loopback.accept(ready)
            for fd in self._keepers.keys() & ready:
                self._serve(self._keepers[fd])
            if self._listener.fileno() in ready:
                with suppress(OSError):
                    channel = Channel(self._listener.accept()[0])
                    self._keepers[channel.fd] = channel
            if not self._keepers and time.monotonic() - last_used > _IDLE_SECONDS:
                with _locked(os.path.dirname(self._path)):
                    if not linux.wait_for([self._listener.fileno()], 0):
                        os.unlink(self._path)
        self._listener.close()
        self._loopback.forward((), ())
        linux.unmount(self._scaffold)
        remove_tree(self._folder)

    def _is_current(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(self._identity, os.stat(self._path))
        return False

    def _serve(self, keeper: Channel) -> None:
        match keeper.receive():
            case ("join", wanted, in_use, ports):
                self._admit(keeper, wanted, in_use, ports)
            case _:
                del self._keepers[keeper.fd]
                keeper.close()

    def _admit(self, keeper: Channel, wanted: list[Any], in_use: list[str], ports: Any) -> None:
        errors, trees = [], []
        for root, upper, is_tmp, has_mounts in wanted:
            try:
                trees.append(linux.clone_mount(self._overlay(root, upper, is_tmp, has_mounts, in_use)))
                errors.append(0)
            except OSError as error:
                errors.append(error.errno or -1)
        unpublished = self._loopback.forward(*ports) if ports else []
        keeper.send(
            self._scaffold, errors, unpublished, descriptors=[self._user, self._loopback.namespace, *trees]
        )
        for tree in trees:
            os.close(tree)

    def _overlay(self, root: str, upper: str, is_tmp: bool, has_mounts: bool, in_use: list[str]) -> str:
        """Mount it, or bring it up to date. Returns where it is."""
        os.makedirs(upper, 0o700, exist_ok=True)
        outlined = is_tmp and has_mounts
        real = not outlined and os.path.isdir(root)
        parts = (real and os.stat(root)[1:3], os.stat(upper)[1:3])
        known, folder = self._overlays.get(root, (None, ""))
        if known != parts:
            folder = f"{self._scaffold}/{(name := os.urandom(8).hex())}"
            for each in (folder, f"{folder}/lower", f"{folder}/merged", work := f"{self._folder}/{name}"):
                os.mkdir(each)
            if is_tmp:
                os.chmod(upper, 0o1777)
            # A cache is trusted after a crash, so its programs' syncs must be real.
            options = view.WRITABLE + ",volatile" * is_tmp
            try:
                linux.overlay(f"{folder}/merged", options, root if real else f"{folder}/lower", upper, work)
            except OSError:
                remove_tree(work)
                remove_tree(folder)
                raise
            # The kernel makes these with no permissions, which would trip up `rm -r` and backups.
            for name in ("work", "work/incompat", "work/incompat/volatile", "work/incompat/volatile/dirty"):
                with suppress(FileNotFoundError):
                    os.chmod(f"{work}/{name}", 0o700)
            self._overlays[root] = parts, folder
        if outlined:
            view.outline(root, f"{folder}/lower", in_use)
        # An overlay remembers what it has found in its layers, or not found. This makes it forget.
        linux.mount(None, f"{folder}/merged", flags=linux.MS_REMOUNT)
        return f"{folder}/merged"
