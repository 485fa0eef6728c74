"""The surroundings in which a command would run."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from interlock.effects.programs.table import Program
from interlock.model.settings import StageSettings

Kind = Literal["file", "folder", "link"]
Status = Literal["modified", "assumed", "staged", "added", "unmerged", "untracked", "ignored"]
"""Of uncommitted content. The index has a copy of what is `staged` or, for a new file, `added`.

An edit to a file that is `assumed` unchanged is one that git will discard but not save.
"""


class Files(Protocol):
    """A read-only view of the file system. Paths are absolute."""

    def kind(self, path: str) -> Kind | None:
        """What is at `path`, without following a link in its last part."""

    def listdir(self, path: str) -> list[str] | None:
        """The names in a folder: no name if it cannot be read, and None if they are not to be known."""

    def resolve(self, path: str) -> str:
        """The path with every link followed."""


class Repositories(Protocol):
    """Read-only answers on what could be lost. `root` is a work tree. They raise StageError if git fails."""

    def start(self, path: str, size: int) -> bytes:
        """The first bytes of a regular file."""

    def work_tree(self, folder: str) -> str | None:
        """The root of the innermost repository around a folder."""

    def uncommitted(self, root: str, paths: Sequence[str]) -> dict[str, Status]:
        """What is not committed at or below `paths`. A folder stands for all in it that is not listed."""

    def tracked(self, root: str, paths: Sequence[str]) -> list[str]:
        """The files in the index at or below `paths`."""

    def refs(self, root: str) -> Mapping[str, str]: ...

    def stashes(self, root: str) -> int: ...

    def is_merged(self, root: str, ref: str, without: frozenset[str]) -> bool:
        """Whether the commits of a ref can be reached from one that is not in `without`."""


class Context(Struct, frozen=True):
    cwd: str
    workspace: str
    home: str
    environment: Mapping[str, str]
    files: Files
    programs: Mapping[str, Program] = {}
    """The user's own entries, which are looked up before the built-in ones."""
    repositories: Repositories | None = None
    """Without it, as on another machine, nothing is said about which content is lost."""
    staged: bool = False
    """The command will run on a stage, which shows what is lost better than any prediction."""
    guarded: tuple[str, ...] = ()
    """Interlock's home, and then its installation."""
    settings: StageSettings = StageSettings()
