"""Commands that run on another machine or in a container, where the paths are not this machine's."""

import posixpath
import re
from collections.abc import Mapping

from msgspec.structs import replace

from interlock.effects.shell.call import Call
from interlock.effects.shell.context import Context, Files, Kind
from interlock.effects.shell.disk import absolute, normalise
from interlock.effects.shell.state import State
from interlock.effects.shell.values import EMPTY, UNKNOWN, Value, blur
from interlock.model.change import is_within
from interlock.model.effect import Effect

_HOME = "/home/remote"
"""Stands for the folder in which the command starts, which is not known."""
_FOLDERS = ("/tmp", "/var/tmp", _HOME)
_DISPOSABLE = re.compile(
    r"(?:/var)?/tmp(?:/|$)|/dev/shm/|/var/lib/apt/lists/|.*\.(?:pyc|pid|tmp|lock|sock)$"
    r"|.*/(?:\.?cache|tmp|node_modules|__pycache__|\.\w+_cache|\.venv|\.next|build|dist|target)(?:/|$)"
)
_SURELY_THERE = re.compile(
    r"/(?:etc|boot|dev|usr|bin|lib|var/lib|var/log)/|.*/\.(?:ssh/|env$|\w+rc$|\w*profile$)"
)
_EMPTIERS = frozenset({"", ":", "true", "truncate", "dd", "shred"})
_DISCARDS = re.compile(
    r"git (?:reset .*--hard|clean (?!.*(?:-[a-z]*n\b|-n|--dry-run)).*-[a-z]*f|checkout (?:.* )?(?:-f|\.$))"
)
"""What these would lose cannot be looked up over there."""
_SWITCHES_USER = frozenset({"sudo", "doas", "su", "runuser"})


class OtherFiles:
    """Another machine's files. Only those that are mounted from this one can be seen."""

    def __init__(self, cwd: str, local: Files | None = None, mounts: Mapping[str, str] = {}) -> None:
        self._folders = (cwd, *_FOLDERS, *mounts)
        self._local = local
        self._mounts = mounts

    def source(self, path: str) -> str | None:
        """The local path, or the volume's name and the path in it, that `path` is mounted from."""
        point = max((point for point in self._mounts if is_within(path, point)), key=len, default=None)
        return None if point is None else self._mounts[point] + path[len(point.rstrip("/")) :]

    def kind(self, path: str) -> Kind | None:
        if any(is_within(folder, path) for folder in self._folders):
            return "folder"
        source = self.source(path) or ""
        return self._local.kind(normalise(source)) if self._local and source.startswith("/") else None

    def listdir(self, path: str) -> list[str] | None:
        source = self.source(path) or ""
        return self._local.listdir(normalise(source)) if self._local and source.startswith("/") else []

    def resolve(self, path: str) -> str:
        return normalise(path)


def run_elsewhere(
    call: Call, command: Value | list[Value], place: str, mounts: Mapping[str, str] = {}, cwd: str = _HOME
) -> Value:
    """Follow a script or a command's words. `place` is `remote`, `container` or `new container`."""
    outer = call.shell
    files = OtherFiles(cwd, outer.context.files, mounts)
    shell = outer.elsewhere(
        Context(cwd, _HOME, _HOME, {"HOME": _HOME}, files, programs=outer.context.programs)
    )
    # With nothing piped in, a shell over there waits for a person.
    stdin = EMPTY if call.state.stdin == UNKNOWN else call.state.stdin
    state = State(True, cwd, {}, shell.context.environment, {}, {}, opaque=True, stdin=stdin).new_shell()
    state = replace(state, stdout=EMPTY)
    if isinstance(command, Value):
        end = shell.run_shell(command, state, call.argv)
    else:
        end = shell.run_program(command, state)
    for effect in shell.report.effects:
        if place == "remote" and _DISCARDS.match(" ".join(effect.argv[:20])[:400]):
            call.cause("remote.destroy", "uncommitted work")
        if effect.path is not None:
            _bring_path(call, effect, effect.path, files.source(effect.path), place)
        elif _matters_here(effect, place):
            outer.report.add(
                effect.kind,
                effect.argv,
                traits=effect.traits,
                host=effect.host,
                target=effect.target,
                reversible=effect.reversible,
            )
    return blur([call.output(), end.stdout or EMPTY])


def _matters_here(effect: Effect, place: str) -> bool:
    if place != "remote":
        # A container's users, packages and processes come back with its image.
        return not effect.kind.startswith("system.")
    # Administering a server takes sudo. What is done with it is judged all the same.
    return effect.kind != "system.elevate" or effect.argv[0] not in _SWITCHES_USER


def _bring_path(call: Call, effect: Effect, path: str, source: str | None, place: str) -> None:
    reads, deletes = effect.kind == "file.read", effect.kind in ("file.delete", "git.remove_history")
    if source is not None and source.startswith("/"):
        if reads or deletes or (effect.kind.startswith("file.") and "folder" not in effect.traits):
            call.use("read" if reads else "delete-tree" if deletes else "write", Value(source))
    elif effect.kind.startswith("secret."):
        call.cause(effect.kind, path)
    elif source is not None:
        if deletes:
            call.cause("container.destroy", source)
    elif place != "new container" and not _DISPOSABLE.match(path) and (deletes or _overwrites(effect, place)):
        call.cause("remote.destroy", path.replace(_HOME, "~", 1))


def _overwrites(effect: Effect, place: str) -> bool:
    """Whether a file exists over there cannot be seen, so most writes are taken for new files."""
    if effect.kind not in ("file.create", "file.modify") or "folder" in effect.traits:
        return False
    if "".join(effect.argv[:1]) in _EMPTIERS:
        return True
    return place == "remote" and (
        effect.kind == "file.modify" or bool(_SURELY_THERE.match(effect.path or ""))
    )


def container(call: Call) -> Value:
    """`docker run` and its like: a new container, which reaches this machine through its mounts."""
    mounts = dict(filter(None, (_mount(call, name, value.text) for name, value in call.options if value)))
    command = [*call.values("--entrypoint")[-1:], *call.operands[1:]]
    command = [word for word in command if word.text] if call.operands else []
    if not command or command[0].text.startswith("-"):
        return call.output()
    cwd = normalise(posixpath.join(_HOME, (call.value("-w") or EMPTY).text))
    # A service's volumes are in its compose file, which is not read.
    place = "container" if "compose" in " ".join(call.argv[:2]) else "new container"
    return run_elsewhere(call, command, place, mounts, cwd)


def sweep(call: Call) -> Value:
    """`docker rm $(docker ps -q)` takes other people's containers too."""
    for argv in {argv for word in call.operands for argv in word.sources}:
        lists = argv[1:2] == ("ps",) or argv[1:3] == ("container", "ls")
        if lists and not any(word.startswith(("-f", "--filter")) or word == "-qf" for word in argv):
            call.cause("container.destroy", "every container")
    return call.output()


def _mount(call: Call, option: str, text: str) -> tuple[str, str] | None:
    if option == "--mount":
        keys = dict(part.partition("=")[::2] for part in text.split(","))
        source = keys.get("source") or keys.get("src", "")
        point = keys.get("target") or keys.get("destination") or keys.get("dst", "")
    elif option == "-v":
        source, point = [*text.split(":"), ""][:2]
    else:
        return None
    source = call.shell.context.home if source == "~" else source
    if source.startswith(("/", ".")):
        source = call.shell.disk.resolve(absolute(source, call.state.cwd) or source)
        if source in ("/", "/etc", "/root", "/dev", "/proc", "/boot") or source.endswith("/docker.sock"):
            call.cause("system.elevate", f"a container with {source} mounted")
    return (normalise(point), source) if source and point else None
