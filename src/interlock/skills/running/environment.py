"""The variables that steps get. Nothing that an agent can write or set has a say in what they start."""

import os
from collections.abc import Iterator, Mapping
from typing import Final

from interlock.formats.git_settings import runs_program
from interlock.gate.place import Place
from interlock.model.change import is_within
from interlock.model.errors import InterlockError
from interlock.sandbox.confine import caches
from interlock.sandbox.confine.paths import RealPaths
from interlock.sandbox.confine.toolchain import CERTIFICATES, PREFIXES
from interlock.sandbox.git.layout import common_dir, git_dir_in, read_small
from interlock.sandbox.git.reader import Git, GitError

_SYSTEM_PATH: Final = ("/usr/local/bin", "/usr/bin", "/bin")
_TEMPORARY: Final = ("/tmp", "/var/tmp", "/dev/shm")
_INHERITED: Final = ("USER", "LOGNAME", "TERM", "NO_COLOR")
_FIXED: Final = {
    "LANG": "C.UTF-8",
    "TMPDIR": "/tmp",
    # The usual places for caches are in memory, and last for one step.
    "XDG_CACHE_HOME": "/tmp/.cache",
    "npm_config_cache": "/tmp/.cache/npm",
    "PYTHONSAFEPATH": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "GIT_PAGER": "cat",
    "GIT_TERMINAL_PROMPT": "0",
}
_GIT: Final = {"core.hookspath": os.devnull, "core.fsmonitor": "false", "safe.barerepository": "explicit"}
_IDLE_PROGRAMS: Final = {"textconv": "cat", "sshcommand": "ssh", "allow": "user"}
_CONFIG_BYTES: Final = 16 << 20
_MOST_CONFIGS: Final = 64
_parsed: dict[bytes, list[tuple[str, str]]] = {}


class Surroundings:
    """What is left of a caller's environment."""

    def __init__(self, place: Place) -> None:
        self._place, given = place, place.environment
        home, self._real = place.user_home, RealPaths()
        cached = filter(os.path.isabs, caches.folders(home, given))
        self._writable = {place.workspace, *place.roots, *map(self._real, (*_TEMPORARY, *cached))}
        # A stray variable, such as GOCACHE=/usr, must not take the system's programs away.
        self._installed = {f"{home}/.cargo/bin", *_SYSTEM_PATH}
        folders = (*given.get("PATH", "").split(":"), *_SYSTEM_PATH)
        self.path = ":".join(filter(self._is_trusted, dict.fromkeys(folders)))
        self._certificates = {
            name: given[name] for name in CERTIFICATES if self._is_trusted(given.get(name, ""))
        }

    def _is_trusted(self, path: str) -> bool:
        if path in self._installed and not is_within(path, self._place.workspace):
            return True
        return os.path.isabs(path) and self._writable.isdisjoint(self._real.steps(path))

    def for_sandbox(self) -> dict[str, str]:
        """The caller's variables still say where its credentials lie, but show nothing more."""
        dropped = {"TMPDIR", *CERTIFICATES, *PREFIXES}
        kept = {name: value for name, value in self._place.environment.items() if name not in dropped}
        return kept | self._certificates | {"PATH": self.path, "HOME": self._place.user_home}

    def for_steps(self, scratch: str) -> dict[str, str]:
        place = self._place
        variables = {name: place.environment[name] for name in _INHERITED if name in place.environment}
        variables |= {"PATH": self.path, "HOME": place.user_home, "PWD": place.workspace}
        return variables | _FIXED | self._certificates | _numbered(_git_overrides(place, scratch))


def _git_overrides(place: Place, scratch: str) -> dict[str, str]:
    """Settings that outrank each of the repository's own that would start a program."""
    overrides = {
        key: _IDLE_PROGRAMS.get(key.rpartition(".")[2], "")
        for key, value in _git_settings(place, scratch)
        if runs_program(key, value)
    }
    return overrides | _GIT


def _git_settings(place: Place, scratch: str) -> Iterator[tuple[str, str]]:
    """With all that they include, under whatever condition."""
    workspace = place.workspace
    _check_pointer(workspace, ".git")
    if (git_dir := git_dir_in(workspace)) is None:
        return
    _check_pointer(git_dir, "commondir")
    files = [f"{common_dir(git_dir)}/config", f"{git_dir}/config.worktree"]
    for file in files:
        _check_way(file)
        for key, value in _parse(file, Git(workspace, scratch)):
            if not key.startswith(("include.", "includeif.")):
                yield key, value
                continue
            named = place.user_home + value[1:] if value.startswith("~/") else os.path.expanduser(value)
            if (path := os.path.join(os.path.dirname(file), named)) not in files:
                files.append(path)
        if len(files) > _MOST_CONFIGS:
            raise InterlockError(
                f"git's settings include more than {_MOST_CONFIGS} files", hint=f"Look for a loop in {file}."
            )


def _check_pointer(folder: str, name: str) -> None:
    _check_way(file := f"{folder}/{name}")
    target = read_small(file).removeprefix(b"gitdir: ").partition(b"\0")[0].rstrip(b"\r\n")
    _check_way(os.path.join(folder, os.fsdecode(target)))


def _check_way(path: str) -> None:
    """A step's git must find there the same settings as we do."""
    if "%(prefix)/" in path or "/proc" in RealPaths().steps(path):
        raise InterlockError(
            f"git's settings depend on which process reads them: {path[:200]!r}",
            hint="Name the file by a plain path, without /proc or %(prefix).",
        )


def _parse(file: str, git: Git) -> list[tuple[str, str]]:
    content = read_small(file, _CONFIG_BYTES)
    if not content and os.path.isfile(file) and os.path.getsize(file) > _CONFIG_BYTES:
        raise InterlockError(
            f"git's settings in {file} are larger than {_CONFIG_BYTES >> 20} MiB", hint="Shorten the file."
        )
    if content not in _parsed:
        if len(_parsed) >= _MOST_CONFIGS:
            _parsed.clear()
        try:
            _parsed[content] = git.settings(content)
        except GitError:
            return []  # Then a step's git cannot read them either.
    return _parsed[content]


def _numbered(settings: Mapping[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
