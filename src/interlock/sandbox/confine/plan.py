"""Which paths look different inside the sandbox. Every other path is the host's, read-only."""

import enum
import glob
import os
import pwd
import re
import site
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

import interlock
from interlock.model.change import is_within
from interlock.model.errors import SandboxError
from interlock.sandbox.confine import caches, hidden
from interlock.sandbox.confine.paths import RealPaths, name_for
from interlock.sandbox.confine.spec import Layer, Loans, Spec
from interlock.sandbox.confine.toolchain import Toolchain
from interlock.sandbox.stage.veil import Veil, is_among

SYSTEM_FOLDERS = frozenset(
    {"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/boot", "/sys"}
    | {"/snap", "/nix/store", "/gnu/store"}
)
"""Programs and their settings. No service listens there, so they are shown as they are, at full speed."""
_NOT_ONLY_PROGRAMS = ("/usr/local", "/usr/src")
_NO_PROGRAMS = ("/usr/src", "/usr/local/src", "/usr/local/var")
_SCRATCH = ("/var/tmp", "/dev/shm", "/run")
_NO_CACHES = ("/run", "/dev", "/proc", "/sys")
_SYSTEM_IN_RUN = ("/run/current-system", "/run/booted-system", "/run/opengl-driver")
_NEEDED_FROM_RUN = (*_SYSTEM_IN_RUN, "/run/media")
_MOST_PLACES = 5000


class Access(enum.Enum):
    READ_ONLY = enum.auto()
    INSTALLATION = enum.auto()
    """Read-only, because it is Interlock's own."""
    SCRATCH = enum.auto()
    """Empty, writable and gone afterwards."""
    HIDDEN = enum.auto()
    SOCKET = enum.auto()
    """The host's own, on loan."""
    MADE_UP = enum.auto()
    """A read-only file with the content that the plan gives."""
    UNSHOWN = enum.auto()
    """Read-only, and empty but for the places beneath it."""


class Shared(Struct, frozen=True):
    """An overlay that the workspace's commands have in common, and whose writes never land."""

    root: str
    upper: str
    shows_host: bool = True


class Plan:
    def __init__(self, spec: Spec) -> None:
        self._real = RealPaths()
        self.workspace = self._real(spec.workspace)
        self.state = self._real(spec.state)
        self.tmp = Shared(self._real("/tmp"), spec.tmp)
        self.pristine = spec.pristine
        self.tmpdir = self._real(spec.environment.get("TMPDIR") or "/tmp")
        self.homes = set(map(self._real, _homes(spec.environment.get("HOME", ""))))
        self.in_use = {self.workspace, *self.homes}
        self.places: dict[str, Access | Layer | Shared] = {}
        """By real path. What holds for a path is what the nearest place at or above it says."""
        self.links: dict[str, str] = {}
        """Symlinks to make in folders that are emptied, such as /run."""
        self.contents: dict[str, bytes] = {}
        self.sources = dict(spec.loans.folders)
        """For a read-only place that shows another folder of the host, that folder."""
        self.devices: list[str] = []
        """Lent devices, and whatever else is lent from /dev."""
        self._among_caches: set[str] = set()
        self.elsewhere = Access.READ_ONLY
        """What holds for a path that lies in no place."""
        self.shown: set[str] = {"/"}
        self.cwd = spec.cwd
        self.veils: dict[str, str] = {}
        """By a layer's root, the layer that hides a part of it."""
        self._add_private_folders(spec)
        self._add_workspace(spec)
        self._add_caches(spec)
        self._add_installation()
        self._add_hidden(spec)
        if spec.shown is not None:
            self._narrow(spec, spec.shown)
        for path, access in self.places.items() if spec.private else ():
            # An empty cache that nothing keeps is not worth a layer on disk, which is slow to remove.
            if isinstance(access, Shared) and access is not self.tmp and not access.shows_host:
                self.places[path] = Access.SCRATCH
        self._add_loans(spec.loans)

    def place_of(self, path: str) -> tuple[str, Access | Layer | Shared]:
        while path not in self.places and path != "/":
            path = path.rpartition("/")[0] or "/"
        return path, self.places.get(path, self.elsewhere)

    def is_staged(self, path: str) -> bool:
        return isinstance(self.place_of(path)[1], Layer)

    def draw_veils(self, spec: Spec) -> frozenset[str]:
        """Hide what is not shown of the layers' roots, and say what that is."""
        hidden: list[str] = []
        for root, access in self.places.items() if spec.shown is not None else ():
            if isinstance(access, Layer) and not is_among(root, self.shown):
                hidden += (veil := Veil(spec.scratch, self.shown, spec.cwd)).draw(root)
                self.veils[root] = veil.folder + root
        return frozenset(hidden)

    def _add_private_folders(self, spec: Spec) -> None:
        runtime = spec.environment.get("XDG_RUNTIME_DIR", "")
        for path in (*_SCRATCH, runtime) if is_within(runtime, "/run") else _SCRATCH:
            if os.path.isdir(path):
                self.places[self._real(path)] = Access.SCRATCH
        self.places[self.tmp.root] = self.tmp
        for path in _NOT_ONLY_PROGRAMS:
            if os.path.isdir(path):
                self.places[self._real(path)] = Access.READ_ONLY
        search_path = spec.environment.get("PATH", "").split(":")
        for path in (*_NEEDED_FROM_RUN, self._real("/etc/resolv.conf"), *search_path):
            path = os.path.normpath(path)
            if path.startswith("/run/") and os.path.exists(path):
                real = self._real(path)
                self._keep_read_only(real)
                if real != path:
                    self.links[path] = real

    def _add_workspace(self, spec: Spec) -> None:
        # Under /tmp, a write to the home folder or beside the workspace would seem to work and then be lost.
        for path in (*self.homes, os.path.dirname(self.workspace)):
            self._keep_read_only(path)
        if not spec.layers and self.workspace != "/":
            self.places[self.workspace] = Access.READ_ONLY
        for layer in spec.layers:
            self.places[self._real(layer.root)] = layer

    def _keep_read_only(self, path: str) -> None:
        place, access = self.place_of(path)
        uncovered = place == "/" and any(is_within(path, folder) for folder in SYSTEM_FOLDERS)
        if place != path and (access is not Access.READ_ONLY or uncovered):
            self.places[path] = Access.READ_ONLY

    def _add_caches(self, spec: Spec) -> None:
        home = spec.environment.get("HOME", "")
        home = home if self._real(home) in self.homes and os.path.isabs(home) else ""
        asked = [os.path.join(home, each.removeprefix("~/")) for each in spec.settings.caches]
        asked = [path for each in asked for path in glob.glob(each, include_hidden=True) or [each]]
        wanted = filter(os.path.isabs, (*caches.folders(home, spec.environment), *asked))
        for path in sorted(set(map(self._real, wanted))):
            # A stray variable, such as GOCACHE=$HOME, must not make a whole home seem writable.
            too_wide = any(is_within(each, path) for each in self.in_use) or _within_any(
                [path], {self.workspace, *_NO_CACHES}
            )
            if (
                not too_wide
                and self.place_of(path)[1] in (Access.READ_ONLY, Access.SCRATCH)
                and _is_ours(path)
            ):
                self.places[path] = Shared(path, f"{spec.caches}/{name_for(path)}")
        for (usual, variable), names in caches.NOT_CACHES.items():
            for folder in filter(os.path.isdir, {f"{home}/{usual}", spec.environment.get(variable, "")}):
                for path in (self._real(f"{folder}/{name}") for name in names):
                    access = self.place_of(path)[1]
                    if isinstance(access, Shared) and access is not self.tmp and os.path.exists(path):
                        self.places[path] = Access.READ_ONLY
                        self._among_caches.add(path)

    def _add_installation(self) -> None:
        for path in sorted(self._installation()):
            if self.place_of(path)[1] not in (Access.READ_ONLY, Access.INSTALLATION):
                self.places[path] = Access.INSTALLATION

    def _installation(self) -> set[str]:
        paths = [os.path.dirname(interlock.__file__), *site.getsitepackages()]
        if site.ENABLE_USER_SITE:
            paths.append(site.getusersitepackages())
        for prefix in {sys.prefix, sys.base_prefix}:
            # After `python -m venv .` the prefix is the project itself.
            if is_within(self.workspace, self._real(prefix)):
                paths += [os.path.join(prefix, name) for name in ("bin", "lib", "pyvenv.cfg")]
            else:
                paths.append(prefix)
        return {self._real(path) for path in paths if os.path.exists(path)}

    def _add_hidden(self, spec: Spec) -> None:
        revealed = set(self._expand(spec.settings.reveal))
        for usual in hidden.usual_paths(self.homes, spec.environment):
            for path in hidden.targets(usual):
                # A stray variable or link, such as GNUPGHOME=$HOME, must not blank out a whole home.
                too_wide = any(is_within(home, path) for home in self.homes) or path == "/tmp"
                if not too_wide and not _within_any((path, self._real(usual)), revealed):
                    self.places[path] = Access.HIDDEN
        # A variable that moves a cache must not open a way into a hidden folder.
        folders = {path for path, access in self.places.items() if access is Access.HIDDEN}
        for path, access in list(self.places.items()):
            if (isinstance(access, Shared) or path in self._among_caches) and _within_any(
                [path], folders - {path}
            ):
                del self.places[path]
        self._add_registry_settings(spec, revealed)
        for path in revealed:
            if self.place_of(path)[1] is Access.HIDDEN:
                self.places[path] = Access.READ_ONLY
        asked = [path for each in self._expand(spec.settings.hide) for path in hidden.targets(each)]
        for path in (*asked, self.state):
            self.places = {
                place: access
                for place, access in self.places.items()
                if not is_within(place, path)
                or place == self.workspace
                or isinstance(access, Layer)
                or access is self.tmp
            }
            self.places[path] = Access.HIDDEN

    def _add_registry_settings(self, spec: Spec, revealed: set[str]) -> None:
        """Show them without secrets. A variable that points at another hidden file reveals nothing."""
        for path, content in caches.registry_settings(self.homes, spec.environment):
            usual = (f"{home}/{name}" for home in self.homes for name in caches.REGISTRY_FILES)
            unseen = self.place_of(path)[1] in (Access.HIDDEN, Access.SCRATCH)
            if unseen and path not in map(self._real, usual):
                continue
            if not self.is_staged(os.path.dirname(path)) and not _within_any([path], revealed):
                self._make_up(path, content)

    def _narrow(self, spec: Spec, granted: Sequence[str]) -> None:
        """Take away all that is not shown. Nothing appears that would otherwise be hidden."""
        if "/" in granted:
            return
        system = {path for path in SYSTEM_FOLDERS - {"/boot"} if os.path.lexists(path)}
        tools = Toolchain(spec.environment, self.workspace, self.homes, system)
        for prefix in {sys.prefix, sys.base_prefix}:
            tools.add_programs(f"{prefix}/bin")
        # Programs reach the proxy through a relay in Interlock's package.
        for path in ("/etc/resolv.conf", *_SYSTEM_IN_RUN, os.path.dirname(interlock.__file__)):
            if not self.is_staged(path):
                tools.add(path)
        self.shown = shown = {*granted, *tools.paths, *map(self._real, spec.loans.paths)}
        beside = [] if is_among(parent := os.path.dirname(self.workspace), system) else [parent]
        self._unshow(system, {*_NO_PROGRAMS, *self.in_use, *beside} - {"/"})
        if is_among(f"{self.workspace}/.git", shown):
            self._add_git_identity(spec.environment.get("HOME", ""))
        if len(self.places) > _MOST_PLACES:
            raise SandboxError(
                f"the sandbox cannot show more than {_MOST_PLACES:,} separate paths outside the workspace",
                hint="Grant whole folders there.",
            )

    def _unshow(self, system: set[str], private: set[str]) -> None:
        """The folders `private` are emptied, also where they lie in /tmp or among the system's."""
        usual = {path: self.place_of(path)[1] for path in (*self.shown, *system, *private)}
        readable = (Access.READ_ONLY, Access.INSTALLATION)
        for path, access in list(self.places.items()):
            if isinstance(access, Shared):
                self.places[path] = replace(access, shows_host=is_among(path, self.shown))
            elif access in readable and not is_among(path, self.shown) and not is_among(path, system):
                del self.places[path]
        self.tmp = cast(Shared, self.places[self.tmp.root])
        self.elsewhere = Access.UNSHOWN
        for path, access in sorted(usual.items()):
            place, now = self.place_of(path)
            if path not in system and not is_among(path, self.shown):
                # A write there must fail, and not seem to work.
                if access is Access.READ_ONLY and not isinstance(now, Layer) and os.path.isdir(path):
                    self.places[path] = Access.UNSHOWN
            elif not (access in readable or (isinstance(access, Shared) and place != path)):
                continue
            elif os.path.islink(path):
                self.links[path] = os.readlink(path)
            elif (self._is_emptied(path) or isinstance(now, Layer)) and (
                os.path.isdir(path) or os.path.isfile(path)
            ):
                self.places[path] = access if isinstance(access, Access) else Access.READ_ONLY

    def _add_git_identity(self, home: str) -> None:
        """Of git's settings, only what a commit needs."""
        if self.place_of(path := f"{self._real(home)}/.gitconfig")[1] is Access.UNSHOWN and home:
            settings = caches.text_of(f"{home}/.config/git/config") + "\n" + caches.text_of(path)
            sections = "".join(re.findall(r"(?ims)^\s*\[user\](.*?)(?=^\s*\[|\Z)", settings))
            lines = re.findall(r"(?im)^[ \t]*(?:name|email)\s*=.*\n?", sections)
            self._make_up(path, os.fsencode("".join(["[user]\n", *lines])))

    def _add_loans(self, loans: Loans) -> None:
        self.places |= dict.fromkeys(loans.folders, Access.READ_ONLY)
        for name, content in loans.files.items():
            self._make_up(lent_file(name), content)
        for path in filter(os.path.exists, map(os.path.normpath, loans.paths)):
            real, mode = self._real(path), os.stat(path).st_mode
            if is_within(real, self.state):
                continue
            in_dev = is_within(real, "/dev") and not is_within(real, "/dev/shm")
            if in_dev or stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
                self.devices += {real, path} if is_within(path, "/dev") else {real}
                continue
            if stat.S_ISSOCK(mode):
                self.places[real] = Access.SOCKET
            elif self.place_of(real)[1] in (Access.HIDDEN, Access.SCRATCH, Access.MADE_UP, Access.UNSHOWN):
                self.places[real] = Access.READ_ONLY
            if real != path:
                self.links[os.path.join(self._real(os.path.dirname(path)), os.path.basename(path))] = real
        self.links = {
            path: real for path, real in self.links.items() if path != real and self._is_emptied(path)
        }

    def _is_emptied(self, path: str) -> bool:
        access = self.place_of(path)[1]
        if isinstance(access, Shared):
            return not access.shows_host
        return access in (Access.HIDDEN, Access.SCRATCH, Access.UNSHOWN)

    def _make_up(self, path: str, content: bytes) -> None:
        self.places[path], self.contents[path] = Access.MADE_UP, content

    def _expand(self, patterns: Iterable[str]) -> Iterator[str]:
        for pattern in patterns:
            in_home = pattern.partition("/")[0] == "~"
            for base in self.homes if in_home else (self.workspace,):
                rest = "." + pattern[1:] if in_home else os.path.expanduser(pattern)
                for match in {rest, *glob.glob(rest, root_dir=base, include_hidden=True)}:
                    if os.path.exists(path := os.path.join(base, match)):
                        yield self._real(path)


def lent_file(variable: str) -> str:
    return f"{os.path.realpath('/run')}/interlock/{variable.replace('/', '_')}"


def _is_ours(path: str) -> bool:
    """Whether the user could write there without the sandbox."""
    while not os.access(path, os.F_OK, follow_symlinks=False):
        path = path.rpartition("/")[0] or "/"
    return os.path.isdir(path) and os.access(path, os.W_OK)


def _within_any(paths: Iterable[str], folders: set[str]) -> bool:
    return any(is_within(path, folder) for path in paths for folder in folders)


def _homes(from_environment: str) -> set[str]:
    homes = {from_environment}
    with suppress(KeyError):
        homes.add(pwd.getpwuid(os.geteuid()).pw_dir)
    return {home for home in homes if os.path.isabs(home) and os.path.isdir(home)}
