"""What a gateway sees of its own disk when it judges an agent's command: the workspace, and no more.

A verdict is an answer, and one that depended on a path outside would tell whether that exists.
"""

import sys

from msgspec.structs import replace

from interlock.effects.predict import Prediction, predict
from interlock.effects.shell.context import Kind
from interlock.gate.place import Place
from interlock.gate.rules.policies import context_at, predict_at
from interlock.model.action import Action
from interlock.model.change import is_within
from interlock.model.settings import StageSettings
from interlock.sandbox.machine import RealFiles, RealRepositories

_GUESSES: tuple[Kind | None, ...] = ("file", "folder", None)
_UNREAD = b"\0"
"""Content that is not empty, and that is no script or marker."""


class _Files(RealFiles):
    """Links are followed outside too, or they would get round a rule."""

    def __init__(self, place: Place, outside: Kind | None) -> None:
        self._workspace, self._outside = place.workspace, outside
        self._folders = (place.workspace, place.user_home, place.state, "/tmp", "/var/tmp", "/dev")
        self.has_guessed = False

    def kind(self, path: str) -> Kind | None:
        if is_within(path, self._workspace):
            return super().kind(path)
        if any(is_within(folder, path) for folder in self._folders):
            return "folder"
        self.has_guessed = True
        return self._outside

    def listdir(self, path: str) -> list[str] | None:  # type: ignore[override]
        return super().listdir(path) if is_within(self.resolve(path), self._workspace) else None


class _Repositories(RealRepositories):
    def start(self, path: str, size: int) -> bytes:
        return super().start(path, size) if is_within(path, self._workspace) else _UNREAD

    def work_tree(self, folder: str) -> str | None:
        return super().work_tree(folder) if is_within(folder, self._workspace) else None


def predict_fenced(place: Place, action: Action, *, settings: StageSettings) -> Prediction:
    """All that the command may do, whether what it names outside is a file, a folder or nothing."""
    if sys.platform == "win32":  # where no file is looked at
        return predict_at(place, action, settings=settings)
    repositories = _Repositories(place.workspace, place.state)
    context = replace(context_at(place, action.cwd, settings=settings), repositories=repositories)
    found = []
    for guess in _GUESSES:
        found.append(predict(action, replace(context, files=(files := _Files(place, guess)))))
        if not files.has_guessed:
            break
    effects = tuple(dict.fromkeys(effect for each in found for effect in each.effects))
    return replace(
        found[0], effects=effects, mentioned=frozenset().union(*(each.mentioned for each in found))
    )
