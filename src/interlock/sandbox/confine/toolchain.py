"""The programs and libraries that a command sees although it is shown only some paths."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache

from interlock.model.change import is_within
from interlock.sandbox.confine.paths import RealPaths, passes_through

_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg")
_WHOLE = ("conda-meta", "pkg/tool", "lib/jvm.cfg", "Cellar", "shims")
"""These mark a folder that is one toolchain throughout: conda, Go, a JDK, Homebrew, a version manager."""
PREFIXES = ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME")
CERTIFICATES = """SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS
    GIT_SSL_CAINFO PIP_CERT CARGO_HTTP_CAINFO""".split()
_MOST_HOPS = 8
_ALTERNATIVES = "/etc/alternatives"
_RUSTUP_PARTS = ("toolchains", "settings.toml")


class Toolchain:
    def __init__(
        self, environment: Mapping[str, str], workspace: str, homes: Collection[str], system: Iterable[str]
    ) -> None:
        """What lies in the folders `system` is seen in any case."""
        self._workspace, self._system = workspace, tuple(f"{folder}/" for folder in sorted(system))
        self._private = {workspace, "/tmp", *homes, *(f"{home}/.local/share" for home in homes)}
        self._real = RealPaths()
        self._searched: set[str] = set()
        self.paths: set[str] = set()
        """No link leads to one of them, though it may be a link itself."""
        prefixes = [environment.get(name, "") for name in PREFIXES]
        own = (f"{workspace}/{name}" for name in (".venv", "venv"))
        prefixes += (prefix for prefix in own if os.path.isfile(f"{prefix}/pyvenv.cfg"))
        for folder in (
            *environment.get("PATH", "").split(":"),
            *(f"{each}/bin" for each in prefixes if each),
        ):
            self.add_programs(folder)
        for name in CERTIFICATES:
            self.add(environment.get(name, ""))
        if any(os.path.exists(f"{folder}/rustup") for folder in self._searched):
            rustup = environment.get("RUSTUP_HOME") or f"{environment.get('HOME')}/.rustup"
            for name in _RUSTUP_PARTS:
                self.add(f"{rustup}/{name}")

    def add(self, path: str) -> str | None:
        """With the links on the way to it. Returns the real path, if that is shown."""
        if not os.path.isabs(path) or not os.path.exists(path):
            return None
        real = (steps := self._real.steps(path))[-1]
        # A command can plant a link in the workspace, which must not open anything for the next one.
        is_planted = real != os.path.normpath(path) and passes_through(steps, self._workspace)
        if is_planted or self._is_too_wide(real):
            return None
        self.paths.update(filter(self._real.is_link, steps), [real])
        return real

    def add_programs(self, folder: str) -> None:
        """A folder of programs, what they are installed with, and what its links lead to."""
        if (real := self.add(folder)) is None or real in self._searched:
            return
        self._searched.add(real)
        if os.path.dirname(real) not in ("/usr", "/usr/local"):
            self._add_installation(real)
        for link in _links_out(real, self._system, _version(real), _version(_ALTERNATIVES)):
            self._follow(link)

    def _follow(self, link: str) -> None:
        if not os.access(link, os.X_OK) or not os.path.isfile(link):
            return
        program = (steps := self._real.steps(link))[-1]
        if passes_through(steps, self._workspace):
            # The one link out of a workspace that is believed: a virtual environment's, to a real Python.
            prefix = glob.escape(os.path.dirname(os.path.dirname(program)))
            is_python = re.search(r"/bin/(python|pypy)[\d.t]*\Z", program) and glob.glob(
                f"{prefix}/lib/*/os.py"
            )
            if not is_python or is_within(program, self._workspace):
                return
        self.paths.update(filter(self._real.is_link, steps), [program])
        if found := re.match(r".*?/node_modules(?=/)", program):
            self.add(found[0])
        elif os.path.basename(folder := os.path.dirname(program)) == "bin":
            self.add_programs(folder)

    def _add_installation(self, folder: str) -> None:
        prefix, name = os.path.split(folder)
        if folder.endswith("/node_modules/.bin"):
            self.add(prefix)
        elif name not in ("bin", "sbin", "shims", "condabin") or self._is_too_wide(prefix, but_local=True):
            return
        elif not is_within(prefix, self._workspace) and self._is_whole(prefix):
            self.add(prefix)
        elif not is_within(prefix, self._workspace) or os.path.isfile(f"{prefix}/pyvenv.cfg"):
            for part in (f"{prefix}/{part}" for part in _PARTS):
                if self._real.is_link(part):
                    self.paths.add(part)
                else:
                    self.add(part)

    def _is_whole(self, prefix: str) -> bool:
        return not self._is_too_wide(prefix) and any(os.path.exists(f"{prefix}/{each}") for each in _WHOLE)

    def _is_too_wide(self, path: str, *, but_local: bool = False) -> bool:
        """Whether it holds someone's files. ~/.local does, though not in each of its parts."""
        return not (but_local and path.endswith("/.local")) and any(
            is_within(each, path) for each in self._private
        )


def _version(folder: str) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(folder)
        return status.st_ino, status.st_ctime_ns
    return None


@lru_cache(maxsize=64)
def _links_out(folder: str, system: tuple[str, ...], *versions: object) -> list[str]:
    """Those of its links that leave the system's folders. A mistake leaves a program unseen."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink() and not _stays(entry.path, system)]
    return []


def _stays(path: str, system: tuple[str, ...]) -> bool:
    """By the links' text alone, since there are hundreds."""
    for _ in range(_MOST_HOPS):
        if not path.startswith(system):
            break
        try:
            path = os.path.normpath(os.path.join(os.path.dirname(path), os.readlink(path)))
        except OSError:
            return True
    return False
