"""What the sandbox is asked for, and what it answers."""

import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from interlock.model.report import Usage
from interlock.model.settings import LimitSettings, NetworkSettings, SandboxSettings

SIDE_CHANNEL = 9
"""The highest descriptor that every shell can redirect."""


class Layer(Struct, frozen=True):
    """An overlay over `root`, at its own path. Inside, `root` has the mode and owner of `upper`."""

    root: str
    upper: str
    work: str
    """An empty folder on the same mount as `upper`, good for one run."""


class Proxy(Struct, frozen=True):
    """A command's only way out: a TCP listener on the workspace's loopback, served from outside."""

    variables: Callable[[int], Mapping[str, str]]
    """What the command's environment gains, given the listener's port."""
    serve: Callable[[socket.socket], None]
    """Called in a fork of the caller when the first connection arrives, and never returns. That process
    is killed when the last process of the command has ended."""


class Loans(Struct, frozen=True):
    """What one command gets beyond the usual."""

    variables: Mapping[str, str] = {}
    """Set after secrets are withheld."""
    files: Mapping[str, bytes] = {}
    """For each variable, the content of a private read-only file, in memory, whose path it is set to."""
    paths: tuple[str, ...] = ()
    """Sockets, devices, or hidden files and folders (read-only), reachable at their own paths."""
    masks: Mapping[bytes, bytes] = {}
    """What to replace in the command's output, and with what."""
    folders: Mapping[str, str] = {}
    """By a path under /run, the folder to show there, read-only. It may lie in Interlock's home."""


class Lingering(Protocol):
    """The processes that a command has left running. They still write to its layers.

    The caller either calls `end`, or forks; the child then calls `adopt` and the parent `disown`. They die
    with the process that has them.
    """

    def freeze(self) -> None:
        """Returns when none of them can write any more."""

    def thaw(self) -> None: ...

    def adopt(self, log: str) -> None:
        """Take them over. What they print from now on, other than to a terminal, goes to the file `log`."""

    def follow(self, uppers: Sequence[str]) -> None:
        """The layers' upper folders have been moved here."""

    def disown(self) -> None: ...

    def descriptors(self) -> set[int]:
        """Those that a fork must keep open to adopt them."""

    def wait(self, seconds: float, *others: int) -> bool:
        """Look after them until the time is up or a descriptor is readable. False once all have ended."""

    def processes(self) -> list[tuple[int, list[str]]]:
        """The id of each on the host, and its words."""

    def open_root(self, root: str) -> int:
        """A descriptor of a layer's root as they see it, to write through the mount."""

    def end(self) -> Usage:
        """SIGTERM, then SIGKILL. Returns when none is alive."""


class Spec(Struct, frozen=True):
    argv: Sequence[str]
    cwd: str
    environment: Mapping[str, str]
    workspace: str
    layers: tuple[Layer, ...]
    """Empty when nothing may be writable."""
    tmp: str
    """Where the workspace's commands' writes to /tmp are kept."""
    caches: str
    """Likewise for caches."""
    scratch: str
    """A folder in Interlock's home for what ends with the command."""
    state: str
    """Interlock's home."""
    settings: SandboxSettings = SandboxSettings()
    side_channel: int | None = None
    """A descriptor with no path behind it, which the command gets as SIDE_CHANNEL."""
    proxy: Proxy | None = None
    ports: NetworkSettings = NetworkSettings()
    loans: Loans = Loans()
    limits: LimitSettings = LimitSettings()
    before_start: Callable[[], None] | None = None
    """Called when all is ready, so that a wait of the caller's can pass during the set-up."""
    when_lasting: Callable[[Lingering], None] | None = None
    """Called once, if the command still runs after a second. It may look at the processes, and fork."""
    apart: bool = False
    """A loopback of its own, and nothing that it writes or starts is kept. For a dry run."""
    pristine: bool = False
    """With `apart`: it sees the host's /tmp and caches, without what other commands have written there."""
    shown: Sequence[str] | None = None
    """If given, it sees only these real paths, the system and its toolchains. Its /tmp and caches then start
    empty, and it shares them and a loopback only with commands that have the same `tmp`."""
    private: str | None = None
    """With `apart`: where its /tmp stays for a later command. The caller removes that folder."""
    variables: Mapping[str, str] | None = None
    """If given, it gets these. `environment` then only tells what to show and to hide."""
    has_input: bool = True
    """Whether it gets this process's stdin, or else /dev/null."""
    on_output: Callable[[bytes], None] | None = None
    """Gets a copy of its stdout, masked."""


class Exit(Struct, frozen=True):
    status: int
    """As a shell gives it: 128+n for a signal, 127 for no such command, 126 for one that cannot run."""
    interrupted: int | None = None
    """The signal that Interlock received and that ended the command."""
    survivors: int = 0
    """Background processes that had to be ended."""
    hint: str | None = None
    """One line, when the sandbox is why the command failed."""
    errors: str = ""
    """The end of its stderr, if it failed."""
    usage: Usage | None = None
    lingering: Lingering | None = None
    unpublished: tuple[int, ...] = ()
    """Ports that were to be published, but are taken on the host."""
    hidden: frozenset[str] = frozenset()
    """What it did not see of its layers' roots. See `stage.veil` for what that means to its changes."""
    notes: tuple[str, ...] = ()
    """From an executor that runs several commands, on which of them failed."""


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str
    fix: str = ""
    is_note: bool = False
    """If it is not `ok`: nothing is broken, and the user may have chosen this."""
