"""Builds the file tree that the command sees, in the keeper's own mount namespace.

A read-only bind mount lets connect() through to a socket beneath it, and an overlay does not. So the host
is shown through read-only overlays. The kernel refuses an overlay over a folder with mounts beneath it: such
a folder is rebuilt entry by entry, without its sockets.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from interlock.model.change import is_within
from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux
from interlock.sandbox.confine.mounts import Mounts
from interlock.sandbox.confine.paths import name_for
from interlock.sandbox.confine.plan import SYSTEM_FOLDERS, Access, Plan, Shared
from interlock.sandbox.confine.spec import Layer

MAX_REBUILT_ENTRIES = 2000
WRITABLE = "lowerdir={},upperdir={},workdir={},userxattr,index=off"
_FROM_BUBBLEWRAP = ("/dev", "/proc")

Trees = Mapping[str, int | OSError]
"""The holder's mount for each shared root, or why there is none."""


def build(plan: Plan, mounts: Mounts, scaffold: str, trees: Trees, apart: str | None) -> str:
    """Return the folder that is to be the sandbox's root. `scaffold` is any folder to mount over."""
    return _View(plan, mounts, scaffold, trees, apart).build()


@contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def make_removable(work: str) -> None:
    """An overlay makes these with no permissions, which would trip up `rm -r` and backups."""
    with suppress(FileNotFoundError):
        for name in ("work", "incompat", "volatile", "dirty"):
            os.chmod(work := f"{work}/{name}", 0o700)


def outline(path: str, copy: str | None, in_use: Iterable[str]) -> dict[str, bool]:
    """Have a placeholder in `copy` for each entry of `path`. Return which of them are folders."""
    entries, links = {}, {}
    with suppress(OSError), os.scandir(path) as listing:
        for entry, _ in zip(listing, range(MAX_REBUILT_ENTRIES), strict=False):
            with suppress(OSError):
                if entry.is_symlink():
                    links[entry.name] = os.readlink(entry)
                elif entry.is_dir() or entry.is_file():
                    entries[entry.path] = entry.is_dir()
    # A folder that cannot be listed, or only in part, still leads to the home and the workspace.
    for used in in_use:
        if used != path and is_within(used, path):
            entries[os.path.join(path, os.path.relpath(used, path).partition("/")[0])] = True
    if copy is not None:
        for old in list(os.scandir(copy)):
            if old.is_symlink() or entries.get(os.path.join(path, old.name)) != old.is_dir():
                (os.rmdir if old.is_dir(follow_symlinks=False) else os.unlink)(old)
        for name, target in links.items():
            os.symlink(target, f"{copy}/{name}")
        for child, is_folder in entries.items():
            with suppress(FileExistsError):
                (os.mkdir if is_folder else os.mknod)(f"{copy}/{os.path.basename(child)}")
    return entries


class _View:
    def __init__(self, plan: Plan, mounts: Mounts, scaffold: str, trees: Trees, apart: str | None) -> None:
        self._plan, self._mounts, self._scaffold, self._trees, self._apart = (
            plan,
            mounts,
            scaffold,
            trees,
            apart,
        )
        linux.mount("tmpfs", self._scaffold, "mode=700")
        for name in ("root", "empty"):
            os.mkdir(f"{self._scaffold}/{name}")
        linux.write(f"{self._scaffold}/blank", b"")
        # A cache that does not exist yet gets its mount point from a layer beneath the host's.
        self._missing = f"{self._scaffold}/missing"
        for root in trees:
            if not os.path.exists(root):
                os.makedirs(self._missing + root, exist_ok=True)
        self._root_path = f"{self._scaffold}/root"
        linux.mount("tmpfs", self._root_path, "mode=755")
        self._root = os.open(self._root_path, os.O_PATH)

    def build(self) -> str:
        # Binding a folder above the view must not copy the view into itself.
        linux.mount(None, self._root_path, flags=linux.MS_UNBINDABLE)
        if self._plan.elsewhere is Access.UNSHOWN:
            for path in _FROM_BUBBLEWRAP:
                os.mkdir(self._root_path + path)
        else:
            self._fill(outline("/", self._root_path, self._plan.in_use))
        writable = []
        for path, access in sorted(self._plan.places.items()):
            try:
                self._place(path, access)
            except OSError as error:
                if isinstance(access, Shared) and access is not self._plan.tmp:
                    continue  # A cache that cannot be had stays read-only.
                raise self._explain_place(path, error) from error
            if isinstance(access, Layer | Shared) or access is Access.SCRATCH:
                writable.append(linux.open_beneath(self._root, path))
        for path, target in sorted(self._plan.links.items()):
            with suppress(OSError):
                self._make_mount_point(os.path.dirname(path))
                os.symlink(target, self._root_path + path)
        if self._plan.place_of(self._plan.cwd)[1] is Access.UNSHOWN:
            self._make_mount_point(self._plan.cwd)
        linux.mount(None, self._root_path, flags=linux.MS_PRIVATE)
        # Device nodes and bubblewrap's own file (as /proc/1/exe) reach the sandbox from the host's tree.
        with _closing(os.open("/", os.O_PATH)) as host:
            linux.restrict_mounts(host, linux.READ_ONLY)
        writable.append(os.open("/proc", os.O_PATH))  # Bubblewrap writes its id maps there.
        linux.restrict_mounts(self._root, linux.READ_ONLY | linux.NO_SETUID | linux.NO_DEVICES)
        for mount in writable:
            linux.make_writable(mount)
            os.close(mount)
        os.close(self._root)
        return self._root_path

    def _place(self, path: str, access: Access | Layer | Shared) -> None:
        if access is Access.HIDDEN:
            self._hide(path)
            return
        self._make_mount_point(path)
        if isinstance(access, Layer):
            self._stage(path, access)
        elif isinstance(access, Shared):
            self._share(access)
        elif access is Access.SOCKET or path in self._plan.sources:
            self._bind(self._plan.sources.get(path, path), path)
        elif access is Access.MADE_UP:
            linux.write(copy := f"{self._scaffold}/{os.urandom(8).hex()}", self._plan.contents[path])
            os.chmod(copy, 0o400)
            self._bind(copy, path)
        elif access is Access.SCRATCH:
            self._mount("tmpfs", path, "mode=700" if path.startswith("/run/") else "mode=1777")
        elif access is Access.UNSHOWN:
            self._mount("tmpfs", path, "mode=755")
        else:
            self._show(path, is_folder=os.path.isdir(path))

    def _explain_place(self, path: str, error: OSError) -> SandboxError:
        hint = "Check that it exists and that you can read it."
        above = self._plan.place_of(os.path.dirname(path))[1]
        if error.errno in (errno.ELOOP, errno.ENOTDIR) and isinstance(above, Shared):
            hint = f"Remove what an earlier command put in its way from {above.upper}."
        return SandboxError(
            f"the sandbox cannot start: {path} cannot be set up ({error.strerror})", hint=hint
        )

    def _mount(self, kind: str, path: str, options: str) -> None:
        # Earlier commands wrote part of this tree (the private /tmp), so no symlink is followed.
        with _closing(linux.open_beneath(self._root, path)) as target:
            linux.mount(kind, linux.fd_path(target), options)

    def _bind(self, source: str, path: str) -> None:
        with (
            _closing(linux.clone_mount(source)) as tree,
            _closing(linux.open_beneath(self._root, path)) as at,
        ):
            linux.attach_mount(tree, at)

    def _overlay(self, path: str, options: str, *folders: str) -> None:
        with _closing(linux.open_beneath(self._root, path)) as target:
            linux.overlay(linux.fd_path(target), options, *folders)

    def _make_mount_point(self, path: str) -> None:
        try:
            os.close(linux.open_beneath(self._root, path))
        except FileNotFoundError:
            parent, name = os.path.split(path)
            if self._plan.is_staged(parent):
                raise  # A placeholder there would land in the workspace.
            self._make_mount_point(parent)
            with _closing(linux.open_beneath(self._root, parent)) as folder:
                is_file = path in self._plan.contents or (os.path.exists(path) and not os.path.isdir(path))
                (os.mknod if is_file else os.mkdir)(name, dir_fd=folder)

    def _stage(self, path: str, layer: Layer) -> None:
        lower = list(filter(None, (self._plan.veils.get(path), path)))
        options = WRITABLE.replace("{}", ":".join(["{}"] * len(lower)), 1) + ",volatile"
        try:
            self._overlay(path, options, *lower, layer.upper, layer.work)
        except OSError as error:
            raise self._explain_overlay(path, layer.upper, error) from error
        make_removable(layer.work)

    def _share(self, shared: Shared) -> None:
        path, tree = shared.root, self._trees[shared.root]
        if isinstance(tree, OSError):
            raise self._explain_overlay(path, shared.upper, tree) if shared is self._plan.tmp else tree
        with _closing(tree):
            if self._apart is None:
                with _closing(linux.open_beneath(self._root, path)) as at:
                    linux.attach_mount(tree, at)
            else:
                self._cover(shared, tree, f"{self._apart}/{name_for(path)}")
        if shared.shows_host and self._mounts.beneath(path):
            self._fill(outline(path, None, self._plan.in_use))

    def _cover(self, shared: Shared, tree: int, folder: str) -> None:
        """Show what the others share, or only the host's part of it, under a layer of this command's own."""
        lower, upper, work = (
            f"{self._scaffold}/{os.path.basename(folder)}",
            f"{folder}/upper",
            f"{folder}/work-{os.urandom(4).hex()}",
        )
        os.makedirs(upper, exist_ok=True)
        os.chmod(upper, stat.S_IMODE(os.stat(shared.upper).st_mode))
        if self._plan.pristine and not shared.shows_host:
            self._bind(upper, shared.root)  # Nothing lies beneath it.
            return
        for each in (lower, work):
            os.makedirs(each)
        if self._plan.pristine:
            if self._mounts.beneath(shared.root):
                outline(shared.root, lower, self._plan.in_use)
            elif os.path.isdir(shared.root):
                lower = shared.root
            self._overlay(shared.root, WRITABLE + ",volatile", lower, upper, work)
            return
        with _closing(os.open(lower, os.O_PATH)) as at:
            linux.attach_mount(tree, at)
        try:
            self._overlay(shared.root, WRITABLE + ",volatile", lower, upper, work)
        except OSError:  # Overlays stack only two deep, and in a container the host is one.
            if not shared.shows_host:
                raise
            self._overlay(shared.root, WRITABLE + ",volatile", shared.root, upper, work)

    def _explain_overlay(self, path: str, upper: str, error: OSError) -> SandboxError:
        if inner := sorted(self._mounts.beneath(path)):
            return SandboxError(
                f"the sandbox cannot start: {inner[0]} is a mount point inside {path}, "
                "and an overlay cannot cover those",
                hint="Unmount it, or set INTERLOCK_WORKSPACE to a folder with no mounts beneath it.",
            )
        problem = f"the sandbox cannot start: no overlay can be mounted over {path} ({error.strerror})"
        if error.errno in (errno.ENODEV, errno.EPERM, errno.EACCES):
            return SandboxError(
                problem, hint="It takes Linux 5.13 or later, with the overlay module (sudo modprobe overlay)."
            )
        kind = self._mounts.kind(os.path.realpath(upper))
        return SandboxError(
            f"{problem}; it lies on {self._mounts.kind(path)}, and its changes would be kept on {kind}",
            hint="Set INTERLOCK_HOME to a folder on ext4, xfs or btrfs (in a container, on a volume).",
        )

    def _hide(self, path: str) -> None:
        if path == "/":
            raise SandboxError("the sandbox cannot start: / is hidden", hint="Take it out of [sandbox] hide.")
        try:
            with _closing(linux.open_beneath(self._root, path)) as target:
                is_folder = stat.S_ISDIR(os.fstat(target).st_mode)
        except FileNotFoundError:
            return  # What is above it is hidden or private already.
        if is_folder:
            self._mount("tmpfs", path, "mode=700")
        elif self._plan.is_staged(os.path.dirname(path)):
            # Git would commit an empty file as the new content. A device that cannot be opened stops it.
            self._bind("/dev/null", path)
        else:
            self._bind(f"{self._scaffold}/blank", path)

    def _show(self, path: str, *, is_folder: bool, outlined: bool = False) -> None:
        """Show a host path read-only. `outlined` says that its place in the view is a new, empty folder."""
        # A remote mount that holds the home or the workspace is known to answer. No other is looked into.
        point = self._mounts.point(path)
        remote = self._mounts.is_remote(path) and not any(
            is_within(used, point) for used in self._plan.in_use
        )
        if remote or path in SYSTEM_FOLDERS or self._mounts.is_socketless(path):
            self._bind(path, path)
        elif not is_folder:
            # The folder's listing does not tell when a socket is mounted over a file.
            self._bind(path if os.path.isfile(path) else f"{self._scaffold}/blank", path)
        elif self._mounts.beneath(path):
            if not outlined:
                self._mount("tmpfs", path, "mode=755")
            with _closing(linux.open_beneath(self._root, path)) as folder:
                self._fill(outline(path, linux.fd_path(folder), self._plan.in_use))
        else:
            # With no upper layer, an overlay needs two lower ones.
            second = (
                self._missing + path if os.path.isdir(self._missing + path) else f"{self._scaffold}/empty"
            )
            self._overlay(path, "lowerdir={}:{}", path, second)

    def _fill(self, entries: dict[str, bool]) -> None:
        for path, is_folder in entries.items():
            if path not in self._plan.places and path not in _FROM_BUBBLEWRAP:
                with suppress(OSError):  # What cannot be shown safely stays empty.
                    self._show(
                        path, is_folder=is_folder, outlined=self._plan.place_of(path)[1] is not self._plan.tmp
                    )
