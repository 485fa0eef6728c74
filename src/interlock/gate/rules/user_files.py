"""Reads and replaces a file that the user edits too, so that no edit is lost."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from interlock.model.errors import InterlockError

_MOST_BYTES = 64 << 20
UNCHANGED = "Correct the file and try again. It has not been changed."


def read(path: str) -> str | None:
    if not os.path.exists(path):
        return None
    if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
        raise InterlockError(f"{path} is not a file of at most {_MOST_BYTES >> 20} MB", hint="Move it away.")
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        text = file.read()
    if "\0" in text:
        raise InterlockError(f"{path} is not UTF-8 text (it may be UTF-16)", hint=UNCHANGED)
    return text


def unchanged(path: str, old: str | None) -> str:
    """The file that `path` leads to, if it still holds `old` and may be written."""
    target = os.path.realpath(path)
    if read(path) != old:
        raise InterlockError(f"{path} has just been changed by another program", hint="Try again.")
    if old is not None and not os.access(target, os.W_OK):
        raise InterlockError(f"{target} is read-only", hint="Make it writable and try again.")
    return target


def rewrite(path: str, old: str | None, new: str) -> None:
    target = unchanged(path, old)
    with _written(target, new, None if old is None else os.stat(target), 0o600) as draft:
        # Again, because a flush can take seconds, and a running host saves its file whenever it likes.
        os.replace(draft, unchanged(path, old))


def write_atomically(path: str, text: str, like: os.stat_result | None, mode: int = 0o600) -> None:
    with _written(path, text, like, mode) as draft:
        os.replace(draft, path)


@contextmanager
def _written(path: str, text: str, like: os.stat_result | None, mode: int) -> Iterator[str]:
    """A file beside `path` with `text` safely in it."""
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".interlock-")
    try:
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            if like is not None:
                with suppress(PermissionError):
                    os.fchown(descriptor, like.st_uid, like.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode) if like else mode)
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        yield draft
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
