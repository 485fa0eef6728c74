"""Rebuilds a folder in the upper layer, in place, because an unprivileged overlay can rename no other."""

import errno
import os
import stat
from contextlib import ExitStack, suppress

from interlock.sandbox.confine.seccomp import Filter

MAX_DEPTH = 200


def lift(parent: int, name: str, calls: Filter) -> None:
    """Whether this returns or raises, the folder holds what it held before."""
    with ExitStack() as cleanup:
        links_name, links = _make_temporary(parent, cleanup)
        try:
            _Lift(calls, links).folder(parent, name, 0)
        finally:
            for entry in os.listdir(links):
                os.unlink(entry, dir_fd=links)
            os.rmdir(links_name, dir_fd=parent)


def _open_folder(parent: int, name: str, cleanup: ExitStack) -> int:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    cleanup.callback(os.close, folder)
    return folder


def _make_temporary(parent: int, cleanup: ExitStack) -> tuple[str, int]:
    name = f".interlock-{os.urandom(8).hex()}"
    os.mkdir(name, 0o700, dir_fd=parent)
    return name, _open_folder(parent, name, cleanup)


class _Lift:
    def __init__(self, calls: Filter, links: int) -> None:
        self._rename, self._link = calls.rename, calls.link
        self._links = links
        """A folder with one name for each file met so far that has several."""

    def folder(self, parent: int, name: str, depth: int) -> None:
        with ExitStack() as cleanup:
            old = _open_folder(parent, name, cleanup)
            before = os.fstat(old)
            if depth > MAX_DEPTH or before.st_dev != os.fstat(parent).st_dev:
                raise OSError(errno.EXDEV, "too deep, or a mount point")
            temporary, new = _make_temporary(parent, cleanup)
            try:
                for entry in os.listdir(old):
                    self._move(old, entry, new, depth)
                _copy_attributes(old, before, new)
                self._rename(parent, temporary, parent, name)
            except OSError:
                for entry in os.listdir(new):
                    self._rename(new, entry, old, entry)
                os.rmdir(temporary, dir_fd=parent)
                with suppress(OSError):
                    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))
                raise

    def _move(self, old: int, name: str, new: int, depth: int) -> None:
        found = os.stat(name, dir_fd=old, follow_symlinks=False)
        if stat.S_ISREG(found.st_mode) and found.st_nlink > 1:
            # Copying up splits hard links, so every name is linked to the first one's copy.
            key = f"{found.st_dev}-{found.st_ino}"
            if not os.access(key, os.F_OK, dir_fd=self._links):
                self._link(old, name, self._links, key)
            self._link(self._links, key, new, name)
            try:
                os.unlink(name, dir_fd=old)
            except OSError:
                os.unlink(name, dir_fd=new)
                raise
            return
        try:
            self._rename(old, name, new, name)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self.folder(old, name, depth + 1)
            self._rename(old, name, new, name)


def _copy_attributes(old: int, before: os.stat_result, new: int) -> None:
    os.chown(new, before.st_uid, before.st_gid)
    wanted = os.listxattr(old)
    for inherited in set(os.listxattr(new)).difference(wanted):
        os.removexattr(new, inherited)
    for attribute in wanted:
        if not attribute.startswith("security."):  # The kernel labels new folders itself.
            os.setxattr(new, attribute, os.getxattr(old, attribute))
    os.chmod(new, stat.S_IMODE(before.st_mode))
    os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
