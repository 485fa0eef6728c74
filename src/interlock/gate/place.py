"""Finds Interlock's home and the workspace from a caller's folder and environment."""

import os
import sys
from collections.abc import Mapping

from msgspec import Struct

from interlock.client import expanded, home_of
from interlock.model.change import is_within
from interlock.model.errors import InterlockError
from interlock.sandbox.git.layout import enclosing_work_tree, outside_git_dir


def real_path(path: str) -> str:
    """With `/` between its parts, on Windows too."""
    return os.path.realpath(path).replace(os.sep, "/")


def rooted(path: str) -> str:
    """As rules see a real path: `C:/work` is `/C:/work`."""
    return path if path.startswith("/") else f"/{path}"


def _own_home() -> str:
    if sys.platform == "win32":
        return os.path.expanduser("~")
    import pwd

    return pwd.getpwuid(os.getuid()).pw_dir


class Place(Struct, frozen=True):
    """Where a caller stands. Every path is absolute and free of links."""

    cwd: str
    workspace: str
    user_home: str
    state: str
    """Interlock's home."""
    environment: Mapping[str, str]

    @classmethod
    def here(cls) -> "Place":
        try:
            return cls.of(os.getcwd(), dict(os.environ))
        except FileNotFoundError as error:
            raise InterlockError(
                "the current folder no longer exists", hint="Change to one that does."
            ) from error

    @classmethod
    def of(cls, cwd: str, environment: Mapping[str, str]) -> "Place":
        def resolve(path: str) -> str:
            return real_path(os.path.join(cwd, path))

        cwd = real_path(cwd)
        user_home = resolve(environment.get("HOME") or _own_home())
        chosen = expanded(environment.get("INTERLOCK_WORKSPACE", ""), user_home)
        workspace = resolve(chosen or enclosing_work_tree(cwd) or cwd)
        if not os.path.isdir(workspace):
            raise InterlockError(
                f"INTERLOCK_WORKSPACE names {workspace}, which is not a folder", hint="Correct or unset it."
            )
        return cls(cwd, workspace, user_home, resolve(home_of(environment, user_home)), environment)

    @property
    def why_read_only(self) -> str | None:
        """Why this workspace is too wide for anything in it to be writable, if it is."""
        if is_within(self.user_home, self.workspace):
            return "is or holds your home folder"
        if is_within(self.state, self.workspace) or is_within(self.workspace, self.state):
            return "overlaps Interlock's home"
        return None

    @property
    def roots(self) -> tuple[str, ...]:
        """What a command may write: the workspace, then a git directory that lies outside it."""
        if self.why_read_only:
            return ()
        return tuple(filter(None, (self.workspace, outside_git_dir(self.workspace))))
