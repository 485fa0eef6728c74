"""Where cases run: a gate with a home of its own, so that nothing they do counts in the real one."""

import glob
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Final

import msgspec
from msgspec.structs import replace

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.errors import InterlockError
from interlock.model.settings import Settings
from interlock.sandbox.stage.disk import remove_tree
from interlock.skills.library import copies

_LONGEST_SECONDS: Final = 600
_KEPT_VARIABLES: Final = frozenset(
    "PATH HOME USER LOGNAME LANG LC_ALL LC_CTYPE TZ VIRTUAL_ENV CONDA_PREFIX JAVA_HOME RUSTUP_HOME".split()
)


def _policy(real: Home, settings: Settings) -> str:
    """Of the user's settings, only those that tighten. It names no host, port, secret or loan."""
    import tomlkit

    shared = (os.path.basename(copies.root(real)), "tests")
    hide = [glob.escape(f"{real.path}/{name}") for name in os.listdir(real.path) if name not in shared]
    hide += [pattern for pattern in settings.sandbox.hide if pattern.startswith(("/", "~"))]
    seconds = min(settings.limits.seconds or _LONGEST_SECONDS, _LONGEST_SECONDS)
    return tomlkit.dumps(
        {
            "sandbox": {"hide": hide},
            "limits": msgspec.to_builtins(replace(settings.limits, seconds=seconds)),
            "rule": [{"id": "offline", "verdict": "deny", "effect": "net.connect", "when": ["observed"]}],
        }
    )


class Scratch:
    def __init__(self, folder: str, real: Home, place: Place, settings: Settings) -> None:
        self._folder = folder
        os.mkdir(state := f"{folder}/home", 0o700)
        with open(f"{state}/policy.toml", "w", encoding="utf-8") as file:
            file.write(_policy(real, settings))
        self.home = Home(state)
        self._environment = {
            name: value for name, value in place.environment.items() if name in _KEPT_VARIABLES
        } | {"INTERLOCK_HOME": state}

    @contextmanager
    def workspace(self) -> Iterator[Place]:
        """Empty each time. Its path stays, because the policy is parsed anew for each path."""
        os.mkdir(folder := f"{self._folder}/workspace")
        try:
            yield Place.of(folder, self._environment | {"INTERLOCK_WORKSPACE": folder})
        finally:
            remove_tree(folder)


def _occupy(folder: str, stack: ExitStack) -> None:
    import fcntl

    stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    stack.callback(_remove, folder)


def _remove(folder: str) -> None:
    # The holders of its sandboxes are leaving meanwhile, and remove their own files.
    while os.path.lexists(folder):
        with suppress(FileNotFoundError):
            remove_tree(folder)


@contextmanager
def scratch(real: Home, place: Place, settings: Settings) -> Iterator[Scratch]:
    """It lies in the real home, which no agent's command can see and whose file system can hold a stage."""
    if sys.platform != "linux":
        raise InterlockError("a skill's cases need a stage", hint="Test the skill on Linux.")
    top = f"{real.path}/tests"
    with ExitStack() as stack:
        with real.locked(top):
            os.makedirs(top, 0o700, exist_ok=True)
            # What no process occupies was left by one that was killed.
            for name in os.listdir(top):
                with suppress(OSError), ExitStack() as left:
                    _occupy(f"{top}/{name}", left)
            _occupy(folder := tempfile.mkdtemp(prefix="", dir=top), stack)
        made = Scratch(folder, real, place, settings)
        stack.callback(made.home.store.close)
        yield made
