"""Reads what a path holds, without ever following a link."""

import errno
import hashlib
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from io import FileIO

from msgspec.structs import replace

from interlock.model.change import Entry, EntryKind

_KINDS: dict[int, EntryKind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
if sys.platform == "win32":
    _READ = os.O_RDONLY | os.O_BINARY
else:
    import fcntl

    _READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_UNNOTICED = _READ | getattr(os, "O_NOATIME", 0)
"""Otherwise each new file that is read has to go to disk once more. Only its owner may ask for that."""
_CHUNK = 1 << 20


def entry_of(status: os.stat_result) -> Entry:
    return Entry(
        _KINDS.get(status.st_mode & 0o170000, "special"),
        status.st_mode & 0o7777,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        status.st_ino,
    )


def read_entry(path: str) -> Entry | None:
    try:
        return entry_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextmanager
def permitted(path: str, bits: int) -> Iterator[None]:
    """Lend the owner permissions that they have taken from themselves."""
    mode = stat.S_IMODE(os.lstat(path).st_mode)
    if mode & bits == bits:
        yield
        return
    os.chmod(path, mode | bits)
    try:
        yield
    finally:
        os.chmod(path, mode)


def enter_folder(path: str, entry: Entry, stack: ExitStack) -> None:
    """Keep a folder readable until `stack` closes."""
    if entry.mode & 0o500 != 0o500:
        stack.enter_context(permitted(path, 0o500))


def _open(path: str) -> int:
    try:
        return os.open(path, _UNNOTICED)
    except PermissionError as error:
        if error.errno == errno.EPERM:
            return os.open(path, _READ)
        with permitted(path, stat.S_IRUSR):
            return os.open(path, _READ)


def open_file(path: str) -> FileIO:
    return FileIO(_open(path))


def read_file(path: str) -> bytes:
    with open_file(path) as file:
        return file.readall()


def digest_of(path: str, entry: Entry) -> str:
    if entry.kind == "link":
        return hashlib.sha256(os.fsencode(os.readlink(path))).hexdigest()
    if entry.kind != "file":
        return ""
    digest = hashlib.sha256()
    descriptor = _open(path)
    try:
        while chunk := os.read(descriptor, min(entry.size + 1, _CHUNK)):
            digest.update(chunk)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def starts_with(path: str, other: str) -> bool:
    """Whether one file is the other with more at its end."""
    with open_file(path) as longer, open_file(other) as shorter:
        while chunk := shorter.read(_CHUNK):
            if longer.read(len(chunk)) != chunk:
                return False
        return bool(longer.read(1))


def with_digest(path: str, entry: Entry) -> Entry:
    if entry.digest or entry.kind == "folder":
        return entry
    return replace(entry, digest=digest_of(path, entry))


def same_version(one: Entry, other: Entry) -> bool:
    """Whether two readings are of one unedited file, wherever it has been moved between them."""
    return (one.kind, one.size, one.mtime) == (other.kind, other.size, other.mtime)


def holds(path: str, now: Entry | None, expected: Entry | None) -> bool:
    """Whether `path`, just read as `now`, has the expected content. Of a folder, only the kind counts."""
    if now is None or expected is None:
        return now is expected
    if now.kind != expected.kind:
        return False
    if now.kind == "folder":
        return True
    if now.mode != expected.mode or now.size != expected.size:
        return False
    # A program can set mtime back after an edit, but not ctime.
    if now.kind == "special" or (now.inode == expected.inode and now.ctime == expected.ctime):
        return True
    return expected.digest != "" and expected.digest == digest_of(path, now)


def is_being_written(path: str) -> bool:
    """Whether some process has the file open for writing: the kernel then refuses a read lease."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        descriptor = os.open(path, _READ)
    except OSError:
        return False
    try:
        # A writer that arrives during the lease sends a signal, and the default one would kill us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    finally:
        os.close(descriptor)
    return False


def walk(top: str, stack: ExitStack) -> Iterator[tuple[str, Entry]]:
    """Yield everything below the folder `top`, each folder before what it holds."""
    folders = [top]
    while folders:
        folder = folders.pop()
        for name in os.listdir(folder):
            path = f"{folder}/{name}"
            if (entry := read_entry(path)) is None:
                continue
            if entry.kind == "folder":
                enter_folder(path, entry, stack)
                folders.append(path)
            yield path, entry
