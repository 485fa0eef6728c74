"""Builds the file tree that the command sees, in the keeper's own mount namespace.

A read-only bind mount lets connect() through to a socket beneath it, and an overlay does not. So the host
is shown through read-only overlays. The kernel refuses an overlay over a folder with mounts beneath it: such
a folder is rebuilt entry by entry, without its sockets.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux
from interlock.sandbox.confine.mounts import Mounts
from interlock.sandbox.confine.paths import within
from interlock.sandbox.confine.plan import SYSTEM_FOLDERS, Access, Plan
from interlock.sandbox.confine.spec import Layer

MAX_REBUILT_ENTRIES = 2000
_FROM_BUBBLEWRAP = ("/dev", "/proc")


def build(plan: Plan) -> str:
    """Return the folder that is to be the sandbox's root."""
    return _View(plan).build()


@contextmanager
def _closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def _copy_up(root: str, folder: str, upper: str) -> None:
    """Make `folder` and its parents in an upper layer, stopping at whatever a command has put in the way."""
    with suppress(OSError), ExitStack() as stack:
        parent = stack.enter_context(_closing(os.open(upper, os.O_PATH)))
        for name in folder.removeprefix(root).split("/")[1:]:
            root = os.path.join(root, name)
            with suppress(FileExistsError):
                os.mkdir(name, os.stat(root + "/").st_mode & 0o777 | 0o700, dir_fd=parent)
            flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
            parent = stack.enter_context(_closing(os.open(name, flags, dir_fd=parent)))


class _View:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._mounts = Mounts()
        self._in_use = {plan.workspace, *plan.homes}
        self._scaffold = os.path.join(os.path.realpath(plan.tmp.work), "view")
        os.mkdir(self._scaffold)
        linux.mount("tmpfs", self._scaffold, "mode=700")
        for name in ("root", "empty", "tmp"):
            os.mkdir(f"{self._scaffold}/{name}")
        linux.write(f"{self._scaffold}/blank", b"")
        self._root_path = f"{self._scaffold}/root"
        linux.mount("tmpfs", self._root_path, "mode=755")
        self._root = os.open(self._root_path, os.O_PATH)

    def build(self) -> str:
        # Binding a folder above the view must not copy the view into itself.
        linux.mount(None, self._root_path, flags=linux.MS_UNBINDABLE)
        self._fill(self._outline("/", self._root_path))
        writable = []
        for path, access in sorted(self._plan.places.items()):
            try:
                self._place(path, access)
            except OSError as error:
                raise self._explain_place(path, error) from error
            if isinstance(access, Layer) or access is Access.SCRATCH:
                writable.append(linux.open_beneath(self._root, path))
        for path, target in sorted(self._plan.links.items()):
            with suppress(OSError):
                self._make_mount_point(os.path.dirname(path))
                os.symlink(target, self._root_path + path)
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

    def _place(self, path: str, access: Access | Layer) -> None:
        if access is Access.HIDDEN:
            self._hide(path)
            return
        self._make_mount_point(path)
        if isinstance(access, Layer):
            self._stage(path, access)
        elif access is Access.SOCKET:
            self._bind(path, path)
        elif access is Access.MADE_UP:
            linux.write(copy := f"{self._scaffold}/{os.urandom(8).hex()}", self._plan.contents[path])
            os.chmod(copy, 0o400)
            self._bind(copy, path)
        elif access is Access.SCRATCH:
            self._mount("tmpfs", path, "mode=700" if path.startswith("/run/") else "mode=1777")
        else:
            self._show(path, is_folder=os.path.isdir(path))

    def _explain_place(self, path: str, error: OSError) -> SandboxError:
        hint = "check that it exists and that you can read it"
        if error.errno in (errno.ELOOP, errno.ENOTDIR) and within(path, self._plan.tmp.root):
            hint = f"remove what an earlier command put in its way from {self._plan.tmp.upper}"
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
        with ExitStack() as stack:
            opened = [stack.enter_context(_closing(os.open(folder, os.O_PATH))) for folder in folders]
            self._mount("overlay", path, options.format(*map(linux.fd_path, opened)))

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
        lower, entries = path, {}
        if layer is self._plan.tmp:
            os.chmod(layer.upper, 0o1777)
            # Commands share this upper layer. When two have both seen a folder that neither has copied up,
            # the slower one fails to write in it. So the folders that all of them see go up beforehand.
            for folder in {self._plan.tmpdir, *map(os.path.dirname, self._plan.places)}:
                if self._plan.place_of(folder)[1] is layer:
                    _copy_up(path, folder, layer.upper)
            if self._mounts.beneath(path):
                lower = f"{self._scaffold}/tmp"
                entries = self._outline(path, lower)
        options = "lowerdir={},upperdir={},workdir={},userxattr,volatile,index=off"
        try:
            self._overlay(path, options, lower, layer.upper, layer.work)
        except OSError as error:
            raise self._explain_overlay(lower, layer, error) from error
        self._fill(entries)

    def _explain_overlay(self, path: str, layer: Layer, error: OSError) -> SandboxError:
        if inner := sorted(self._mounts.beneath(path)):
            return SandboxError(
                f"the sandbox cannot start: {inner[0]} is a mount point inside {path}, "
                "and an overlay cannot cover those",
                hint="unmount it, or set INTERLOCK_WORKSPACE to a folder with no mounts beneath it",
            )
        problem = f"the sandbox cannot start: no overlay can be mounted over {path} ({error.strerror})"
        if error.errno in (errno.ENODEV, errno.EPERM, errno.EACCES):
            return SandboxError(
                problem, hint="it takes Linux 5.13 or later, with the overlay module (sudo modprobe overlay)"
            )
        kind = self._mounts.kind(os.path.realpath(layer.upper))
        return SandboxError(
            f"{problem}; it lies on {self._mounts.kind(path)}, and its changes would be kept on {kind}",
            hint="set INTERLOCK_HOME to a folder on ext4, xfs or btrfs (in a container, on a volume)",
        )

    def _hide(self, path: str) -> None:
        if path == "/":
            raise SandboxError("the sandbox cannot start: / is hidden", hint="take it out of [sandbox] hide")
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
        remote = self._mounts.is_remote(path) and not any(within(used, point) for used in self._in_use)
        if remote or path in SYSTEM_FOLDERS or self._mounts.is_socketless(path):
            self._bind(path, path)
        elif not is_folder:
            # The folder's listing does not tell when a socket is mounted over a file.
            self._bind(path if os.path.isfile(path) else f"{self._scaffold}/blank", path)
        elif self._mounts.beneath(path):
            if not outlined:
                self._mount("tmpfs", path, "mode=755")
            with _closing(linux.open_beneath(self._root, path)) as folder:
                self._fill(self._outline(path, linux.fd_path(folder)))
        else:
            # With no upper layer, an overlay needs two lower ones.
            self._overlay(path, "lowerdir={}:{}", path, f"{self._scaffold}/empty")

    def _outline(self, path: str, copy: str) -> dict[str, bool]:
        """Make a placeholder in `copy` for each entry of `path`. Return which of them are folders."""
        entries = {}
        with suppress(OSError), os.scandir(path) as listing:
            for entry, _ in zip(listing, range(MAX_REBUILT_ENTRIES), strict=False):
                with suppress(OSError):
                    if entry.is_symlink():
                        os.symlink(os.readlink(entry), f"{copy}/{entry.name}")
                    elif entry.is_dir() or entry.is_file():
                        entries[entry.path] = entry.is_dir()
        # A folder that cannot be listed, or only in part, still leads to the home and the workspace.
        for used in self._in_use:
            if used != path and within(used, path):
                entries[os.path.join(path, os.path.relpath(used, path).partition("/")[0])] = True
        for child, is_folder in entries.items():
            (os.mkdir if is_folder else os.mknod)(f"{copy}/{os.path.basename(child)}")
        return entries

    def _fill(self, entries: dict[str, bool]) -> None:
        for path, is_folder in entries.items():
            if path not in self._plan.places and path not in _FROM_BUBBLEWRAP:
                with suppress(OSError):  # What cannot be shown safely stays empty.
                    self._show(
                        path, is_folder=is_folder, outlined=self._plan.place_of(path)[1] is not self._plan.tmp
                    )
