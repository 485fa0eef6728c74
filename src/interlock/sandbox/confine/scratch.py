"""Lets a program outside the sandbox share files in /tmp with the commands inside.

Commands see the real /tmp, but write to a private layer over it. A file crosses over only when the program
outside asks for it by name, and never onto a file, or into a folder, that is someone else's.
"""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, Literal

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import linux
from interlock.sandbox.stage.scan import OPAQUE

MOST_BYTES = 256 << 20
_CHUNK = 1 << 16


class Scratch:
    def __init__(self, upper: str, notes: str, open_folders: Sequence[str]) -> None:
        """`notes` keeps track of what is the agent's own. New files may also appear in `open_folders`."""
        self._upper = upper
        self._notes = notes
        self._open_folders = re.compile("|".join(open_folders))

    def bring_out(self, path: str) -> bool:
        """Make the real `path` what commands see there. Returns whether that changed it."""
        inside = self._inside(path)
        if inside == "removed" and self._is_own(path):
            os.unlink(path)
            return True
        if inside != "file":
            return False
        with _opened(self._upper, path.removeprefix("/tmp"), "rb") as private:
            if not self._may_write(path):
                with suppress(OSError), _opened("/", path, "rb") as real:
                    if _same_content(private, real):
                        return False
                raise _not_shared(path, "it would replace or join files that are not yours")
            if (size := os.fstat(private.fileno()).st_size) > MOST_BYTES:
                raise _not_shared(path, f"it is larger than {MOST_BYTES >> 20} MB")
            with suppress(FileNotFoundError), _opened("/", path, "rb") as real:
                if _same_content(private, real):
                    return False
            with _folder("/tmp", _names(path)[:-1]) as (folder, made):
                for each in made:
                    self._note_own(each)
                _replace(folder, os.path.basename(path), private, size)
        self._note_own(path)
        return True

    def take_in(self, path: str) -> None:
        """The program outside has written `path`. Let commands see that, and not an older private version."""
        inside = self._inside(path)
        if inside is None:
            return
        self._note_own(path)
        self._note_own(os.path.dirname(path))
        if inside == "real":
            return
        with _opened("/", path, "rb") as real:
            size = os.fstat(real.fileno()).st_size
            if inside == "file":
                # In place, since a running command may have it open.
                with _opened(self._upper, path.removeprefix("/tmp"), "wb") as private:
                    _copy(real, private, size)
            else:
                with _folder(self._upper, _names(path)[:-1], layer=True) as (folder, _):
                    _replace(folder, os.path.basename(path), real, size)

    def _inside(self, path: str) -> Literal["real", "file", "removed", "other"] | None:
        """What commands find at `path`. None if it is no plain path in /tmp."""
        if not path.startswith("/tmp/") or os.path.realpath(path) != path:
            return None
        here, covered = self._upper, False
        for name in _names(path):
            try:
                mode = os.lstat(here := f"{here}/{name}").st_mode
            except FileNotFoundError:
                return "removed" if covered else "real"
            if stat.S_ISCHR(mode):
                return "removed"
            if not stat.S_ISDIR(mode):
                return "file" if stat.S_ISREG(mode) and here == self._upper + path[4:] else "other"
            with suppress(OSError):
                covered |= os.getxattr(here, OPAQUE, follow_symlinks=False) == b"y"
        return "other"

    def _may_write(self, path: str) -> bool:
        if os.path.lexists(path):
            return self._is_own(path)
        # Programs look for their settings under such names, in every folder above their own.
        while not os.path.lexists(path):
            path, name = os.path.split(path)
            if name.startswith(".") or name == "node_modules":
                return False
        return bool(self._open_folders.fullmatch(path)) or self._is_own(path)

    def _note(self, path: str) -> str:
        return f"{self._notes}/{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"

    def _note_own(self, path: str) -> None:
        os.makedirs(self._notes, exist_ok=True)
        with open(self._note(path), "w") as note:
            note.write(_identity(path))

    def _is_own(self, path: str) -> bool:
        """Whether it is still as the agent's tools left it."""
        with suppress(OSError), open(self._note(path)) as note:
            return note.read() == _identity(path)
        return False


def _not_shared(path: str, why: str) -> SandboxError:
    return SandboxError(
        f"what the shell wrote to {path} stays private to the shell: {why}",
        hint="Read or edit it with a shell command, or copy it to a new name directly in /tmp.",
    )


def _identity(path: str) -> str:
    status = os.lstat(path)
    changed = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
    return f"{status.st_uid} {status.st_dev} {status.st_ino} {changed}"


def _names(path: str) -> list[str]:
    return path.split("/")[2:]


@contextmanager
def _opened(root: str, path: str, mode: Literal["rb", "wb"]) -> Iterator[BinaryIO]:
    """A regular file, reached through no link: a running command can swap any part of the path."""
    with ExitStack() as stack:
        stack.callback(os.close, top := os.open(root, os.O_PATH))
        stack.callback(os.close, found := linux.open_beneath(top, path))
        if not stat.S_ISREG(os.fstat(found).st_mode):
            raise OSError(errno.EINVAL, "not a regular file", path)
        yield stack.enter_context(open(linux.fd_path(found), mode))


@contextmanager
def _folder(root: str, names: Sequence[str], *, layer: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Opens a folder through no link, and lists the ones that had to be made."""
    made = []
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(root, os.O_RDONLY))
        for name in names:
            root, removed = f"{root}/{name}", False
            with suppress(FileNotFoundError):
                if removed := layer and not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                    os.unlink(name, dir_fd=folder)
            with suppress(FileExistsError):
                os.mkdir(name, 0o700, dir_fd=folder)
                made.append(root)
            stack.callback(os.close, folder := os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
            if removed:
                os.setxattr(folder, OPAQUE, b"y")  # What else was in the folder stays removed.
        yield folder, made


def _replace(folder: int, name: str, source: BinaryIO, size: int) -> None:
    draft = f".interlock-{os.urandom(8).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            _copy(source, file, size)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def _copy(source: BinaryIO, target: BinaryIO, size: int) -> None:
    done = 0
    while done < size and (sent := os.sendfile(target.fileno(), source.fileno(), done, size - done)):
        done += sent


def _same_content(one: BinaryIO, other: BinaryIO) -> bool:
    while (chunk := one.read(_CHUNK)) == other.read(_CHUNK):
        if not chunk:
            return True
    return False
