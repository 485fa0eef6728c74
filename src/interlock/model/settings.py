"""The tables of a policy file that are not rules."""

from msgspec import Struct


class SandboxSettings(Struct, frozen=True, forbid_unknown_fields=True):
    hide: tuple[str, ...] = ()
    """Paths to put out of reach, besides the usual credential folders. `~` is the home folder."""
    reveal: tuple[str, ...] = ()
    """Usual credential paths that commands may read after all."""
    pass_env: tuple[str, ...] = ()
    """Names or globs of variables that reach commands although they look like secrets."""


class StageSettings(Struct, frozen=True, forbid_unknown_fields=True):
    rebuildable: tuple[str, ...] = ()
    """More folders, or globs of them, that hold only what a build makes. Relative to the workspace."""
    precious: tuple[str, ...] = ()
    """Folders, or globs of them, that never count as rebuildable, whatever their name."""


class UndoSettings(Struct, frozen=True, forbid_unknown_fields=True):
    max_megabytes: int = 10_240
    max_days: int = 30


class Settings(Struct, frozen=True):
    sandbox: SandboxSettings = SandboxSettings()
    stage: StageSettings = StageSettings()
    undo: UndoSettings = UndoSettings()
