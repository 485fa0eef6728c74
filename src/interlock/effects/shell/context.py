"""The surroundings in which a command would run."""

from collections.abc import Mapping
from typing import Literal, Protocol

from msgspec import Struct

from interlock.effects.programs.table import Program

Kind = Literal["file", "folder", "link"]


class Files(Protocol):
    """A read-only view of the file system. Paths are absolute."""

    def kind(self, path: str) -> Kind | None:
        """What is at `path`, without following a link in its last part."""

    def listdir(self, path: str) -> list[str]:
        """The names in a folder, or none if it cannot be read."""

    def resolve(self, path: str) -> str:
        """The path with every link followed."""


class Context(Struct, frozen=True):
    cwd: str
    workspace: str
    home: str
    environment: Mapping[str, str]
    files: Files
    programs: Mapping[str, Program] = {}
    """The user's own entries, which are looked up before the built-in ones."""
