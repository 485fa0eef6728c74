"""File operations that landing needs and the standard library lacks."""

import ctypes
import errno
import os
import shutil
import stat
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from interlock.model.change import Entry, parent_of
from interlock.sandbox.stage.entries import enter_folder, open_file, permitted, read_entry, walk

if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)
_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_RENAME_EXCHANGE = 2
_MOST_FSYNCS = 64
"""Past this many paths, one flush of the whole file system is quicker."""


def _check(result: int, path: str) -> None:
    if result != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), path)


def _rename(source: str, target: str, flags: int) -> None:
    if sys.platform == "darwin":
        flags = {_RENAME_NOREPLACE: 4, _RENAME_EXCHANGE: 2}[flags]  # RENAME_EXCL and RENAME_SWAP
        return _check(_libc.renamex_np(os.fsencode(source), os.fsencode(target), flags), target)
    return _check(
        _libc.renameat2(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), flags), target
    )


def move(source: str, target: str) -> None:
    """Rename, failing if `target` exists."""
    _rename(source, target, _RENAME_NOREPLACE)


def exchange(one: str, other: str) -> None:
    _rename(one, other, _RENAME_EXCHANGE)


def can_rename_between(one: str, other: str) -> bool:
    """Whether two folders are on one mount. The kernel checks that before it looks for the file."""
    missing = f"/{os.urandom(8).hex()}"
    try:
        os.rename(one + missing, other + missing)
    except OSError as error:
        return error.errno != errno.EXDEV
    return True


def sync(paths: Collection[str], roots: Collection[str]) -> None:
    """Make files and folders durable. `roots` has a folder on each file system that they lie on."""
    if len(paths) <= _MOST_FSYNCS:
        with suppress(PermissionError):
            for path in paths:
                _flush(path, whole_file_system=False)
            return
    sync_all(roots)


def sync_all(roots: Collection[str]) -> None:
    for root in roots:
        _flush(root, whole_file_system=True)


@contextmanager
def syncing(root: str) -> Iterator[None]:
    """Flush a file system meanwhile, so that a later sync finds little to do."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        flushed = pool.submit(sync_all, [root])
        yield
        flushed.result()  # The kernel reports a failed write once, so the later sync would not.


def _flush(path: str, *, whole_file_system: bool) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        if whole_file_system and sys.platform == "darwin":
            os.sync()
        elif whole_file_system:
            _check(_libc.syncfs(descriptor), path)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_durably(path: str, data: bytes, draft: str | None = None) -> None:
    """Create or replace a file, whole or not at all. A kill can leave the `draft` behind."""
    draft = draft or path + ".draft"
    try:
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError:
        with suppress(FileNotFoundError):
            os.unlink(draft)
        raise
    _flush(parent_of(path), whole_file_system=False)


def remove_tree(top: str) -> None:
    """Remove a folder of ours, however deep it is and whatever modes a command gave its parts."""
    while True:
        try:
            os.chmod(top, 0o700)
        except FileNotFoundError:
            return
        with suppress(FileNotFoundError):  # A sandbox's holder may be removing its own part meanwhile.
            _remove_tree(top)
            return


def _remove_tree(top: str) -> None:
    # One descriptor and relative names: a command can nest folders past any path's length.
    here = os.open(top, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    trail: list[list[str]] = [_unlink_files(here)]
    try:
        while trail[-1] or len(trail) > 1:
            descending = bool(trail[-1])
            name = trail[-1][-1] if descending else ".."
            if descending and not os.access(name, os.R_OK | os.W_OK | os.X_OK, dir_fd=here):
                os.chmod(name, 0o700, dir_fd=here)
            previous, here = here, os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=here)
            os.close(previous)
            if descending:
                trail.append(_unlink_files(here))
            else:
                trail.pop()
                os.rmdir(trail[-1].pop(), dir_fd=here)
    finally:
        os.close(here)
    os.rmdir(top)


def _unlink_files(folder: int) -> list[str]:
    """Empty a folder of all but its subfolders, and name those."""
    subfolders = []
    for item in list(os.scandir(folder)):
        if item.is_dir(follow_symlinks=False):
            subfolders.append(item.name)
        else:
            os.unlink(item.name, dir_fd=folder)
    return subfolders


def copy_attributes(source: str, target: str) -> None:
    """Copy mode, times, extended attributes, and the owner where we may."""
    status = os.lstat(source)
    with suppress(PermissionError):
        os.chown(target, status.st_uid, status.st_gid, follow_symlinks=False)
    with permitted(source, stat.S_IRUSR):
        shutil.copystat(source, target, follow_symlinks=False)
    if not status.st_mode & stat.S_IRUSR:
        os.chmod(target, stat.S_IMODE(status.st_mode))


class Copier:
    """Copies files and folders exactly, keeping the hard links among all that it copies."""

    def __init__(self) -> None:
        self._copies: dict[tuple[int, int], str] = {}

    def copy(self, source: str, target: str) -> None:
        top = read_entry(source)
        if top is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), source)
        folders = []
        with ExitStack() as stack:
            items = [(source, top)]
            if top.kind == "folder":
                enter_folder(source, top, stack)
                items += walk(source, stack)
            for path, entry in items:
                copy = target + path[len(source) :]
                if entry.kind == "folder":
                    os.mkdir(copy, 0o700)
                    folders.append((path, copy))
                else:
                    self._copy_leaf(path, copy, entry)
            for path, copy in reversed(folders):
                copy_attributes(path, copy)

    def _copy_leaf(self, source: str, target: str, entry: Entry) -> None:
        status = os.lstat(source)
        first = self._copies.setdefault((status.st_dev, status.st_ino), target)
        if first != target:
            os.link(first, target, follow_symlinks=False)
            return
        if entry.kind == "link":
            os.symlink(os.readlink(source), target)
        elif entry.kind == "special":
            os.mknod(target, status.st_mode, status.st_rdev)
        else:
            with open_file(source) as reader, open(target, "xb") as writer:
                shutil.copyfileobj(reader, writer, 1 << 20)
        copy_attributes(source, target)
