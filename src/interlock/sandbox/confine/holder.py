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

from interlock.model.change import is_within
from interlock.model.errors import SandboxError
from interlock.sandbox.confine import identity, linux, paths, stdio, view
from interlock.sandbox.confine.channel import Channel
from interlock.sandbox.confine.mounts import Mounts
from interlock.sandbox.confine.paths import Identities
from interlock.sandbox.confine.plan import Plan, Shared
from interlock.sandbox.confine.ports import Loopback
from interlock.sandbox.stage.disk import remove_tree

_PROTOCOL = 3
_IDLE_SECONDS = 3.0
_CHECK_SECONDS = 0.25
_NAMESPACES = ("user", "mnt", "net", "pid")
_ATTEMPTS = 3
_SCAFFOLD = "mounts"


class Membership:
    """A keeper's tie to its workspace's holder."""

    def __init__(self, plan: Plan, bubblewrap: str, *, spare: bool) -> None:
        self.mounts = Mounts()
        shared = [access for access in plan.places.values() if isinstance(access, Shared)]
        wanted = [
            (each.root, each.upper, each is plan.tmp, bool(self.mounts.beneath(each.root)), each.shows_host)
            for each in shared
        ]
        self._roots = [each.root for each in shared]
        held_open = [os.path.dirname(path) for path in plan.places]
        for _ in range(_ATTEMPTS):  # One that is leaving hangs up.
            self.channel = _connect(plan, bubblewrap)
            self.channel.send("join", wanted, sorted(plan.in_use), paths.identities(held_open), spare)
            if answer := self.channel.receive():
                break
            self.channel.close()
        else:
            raise _gone()
        self.folder: str = answer[0]
        """It is removed when the holder leaves."""
        self.scaffold, errors = f"{self.folder}/{_SCAFFOLD}", answer[1]
        self.user, self.network, *trees = self.channel.descriptors
        self.trees: dict[str, int | OSError] = {
            each.root: OSError(error, os.strerror(error)) if error else trees.pop(0)
            for each, error in zip(shared, errors, strict=True)
        }

    def begin(self, ports: tuple[tuple[int, ...], ...]) -> list[int]:
        """Just before the command. Gives the host's and the published ports, or none to leave them be.

        Returns those that cannot be published.
        """
        self.channel.send("begin", self._roots, ports)
        match self.channel.receive():
            case ("begun", unpublished):
                return list(unpublished)
        raise _gone()


def _gone() -> SandboxError:
    return SandboxError("the sandbox cannot start: its holder has gone", hint="Run the command again.")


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
    # A server could pass on files, so commands that see different ones share no loopback.
    circle = plan.workspace, plan.tmp.upper
    facts = (_PROTOCOL, circle, spaces, os.stat("/")[1:3], os.geteuid(), os.getegid(), os.getgroups())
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
        starter.send(f"the sandbox cannot start: {error}", "`interlock doctor` tries each part of it.")
    finally:
        os._exit(0)


class _Holder:
    def __init__(self, listener: socket.socket, path: str) -> None:
        self._listener, self._path, self._identity = listener, path, os.stat(path)
        self._loopback = Loopback()
        self._user = os.open("/proc/self/ns/user", os.O_RDONLY)
        self._folder = f"{path}.{os.urandom(4).hex()}"
        os.umask(0o022)
        os.makedirs(scaffold := f"{self._folder}/{_SCAFFOLD}")
        linux.mount("tmpfs", scaffold, "mode=700")
        self._scaffold = scaffold
        self._overlays: dict[str, tuple[Identities, str]] = {}
        """By root: what it was made of, and its folder in the scaffold."""
        self._keepers: dict[int, Channel] = {}
        self._spares: set[Channel] = set()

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
            case ("join", wanted, in_use, held_open, spare):
                self._admit(keeper, wanted, in_use, held_open)
                if spare:
                    self._spares.add(keeper)
            case ("begin", roots, ports):
                self._spares.discard(keeper)
                for root in roots:
                    self._refresh(root)
                keeper.send("begun", self._loopback.forward(*ports) if ports else [])
            case _:
                del self._keepers[keeper.fd]
                self._spares.discard(keeper)
                keeper.close()

    def _admit(self, keeper: Channel, wanted: list[Any], in_use: list[str], held_open: Identities) -> None:
        errors, trees = [], []
        for root, upper, is_tmp, has_mounts, shows_host in wanted:
            try:
                inner = {path: each for path, each in held_open.items() if each and is_within(path, root)}
                real = shows_host and not (is_tmp and has_mounts)
                folder = self._overlay(root, upper, inner, is_tmp=is_tmp, real=real)
                if shows_host and not real:
                    view.outline(root, f"{folder}/lower", in_use)
                self._refresh(root)
                trees.append(linux.clone_mount(f"{folder}/merged"))
                errors.append(0)
            except OSError as error:
                errors.append(error.errno or -1)
        keeper.send(self._folder, errors, descriptors=[self._user, self._loopback.namespace, *trees])
        for tree in trees:
            os.close(tree)

    def _refresh(self, root: str) -> None:
        """An overlay remembers what it has found in its layers, or not found. This makes it forget."""
        if root in self._overlays:
            linux.mount(None, f"{self._overlays[root][1]}/merged", flags=linux.MS_REMOUNT)

    def _overlay(self, root: str, upper: str, held_open: Identities, *, is_tmp: bool, real: bool) -> str:
        """Its folder in the scaffold. It cannot forget what is held open, so it is replaced with that."""
        os.makedirs(upper, 0o700, exist_ok=True)
        real = real and os.path.isdir(root)
        parts = {path: each[:2] for path, each in held_open.items()}
        parts |= {"lower": os.stat(root)[1:3] if real else (), "upper": os.stat(upper)[1:3]}
        known, folder = self._overlays.get(root, ({}, ""))
        if not known or any(known.get(name, each) != each for name, each in parts.items()):
            while known and self._spares:
                self._spares.pop().send("outdated")
            known = {}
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
            view.make_removable(work)
        self._overlays[root] = known | parts, folder
        return folder
