"""What the sandbox is asked for, and what it answers."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from interlock.model.settings import SandboxSettings

SIDE_CHANNEL = 9
"""The highest descriptor that every shell can redirect."""


class Layer(Struct, frozen=True):
    """An overlay over `root`, at its own path. Inside, `root` has the mode and owner of `upper`."""

    root: str
    upper: str
    work: str
    """An empty folder on the same mount as `upper`, good for one run."""


class Spec(Struct, frozen=True):
    argv: Sequence[str]
    cwd: str
    environment: Mapping[str, str]
    workspace: str
    layers: tuple[Layer, ...]
    """Empty when nothing may be writable."""
    tmp: Layer
    state: str
    """Interlock's home."""
    settings: SandboxSettings = SandboxSettings()
    side_channel: int | None = None
    """A descriptor with no path behind it, which the command gets as SIDE_CHANNEL."""


class Exit(Struct, frozen=True):
    status: int
    """As a shell gives it: 128+n for a signal, 127 for no such command, 126 for one that cannot run."""
    interrupted: int | None = None
    """The signal that Interlock received and that ended the command."""
    survivors: int = 0
    """Background processes that had to be ended."""
    hint: str | None = None
    """One line, when the sandbox is why the command failed."""


class Check(Struct, frozen=True):
    name: str
    ok: bool
    detail: str
    fix: str = ""
