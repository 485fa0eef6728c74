"""Writes the files that only their owner may read, such as keys, so that a crash leaves no half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from interlock.store.database import sync_folder


def private(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o600)


def write_new(path: str | Path, data: bytes) -> None:
    """In place, so only for a file that nothing reads until this has returned."""
    with open(path, "xb", opener=private) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def drafted(path: str | Path, data: bytes) -> Iterator[str]:
    """A hidden file beside `path` with `data` safely in it. It goes unless it is given a name."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name}.{os.urandom(8).hex()}")
    try:
        write_new(draft, data)
        yield draft
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def write_whole(path: str | Path, data: bytes) -> None:
    """Create or replace a file, durably."""
    with drafted(path, data) as draft:
        os.replace(draft, path)
    sync_folder(Path(path).parent)


def write_once(path: str | Path, data: bytes) -> None:
    """Of several processes that make the file at once, the first one's stays."""
    with drafted(path, data) as draft, suppress(FileExistsError):
        os.link(draft, path)
