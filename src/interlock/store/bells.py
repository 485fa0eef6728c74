"""Signals on SQLite: they are rows, and each listener has a named pipe on which it is told to look."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import ENXIO
from pathlib import Path

TABLE = "CREATE TABLE IF NOT EXISTS signals (id INTEGER PRIMARY KEY, text TEXT NOT NULL)"
KEPT = 4096
_FOLDER = "listeners"


def ring(home: Path) -> None:
    """It never fails, since the commit has happened. Listeners also look now and then."""
    with suppress(OSError):
        for name in os.listdir(folder := f"{home}/{_FOLDER}"):
            try:
                # For reading too, or a listener that left just then would end this process with SIGPIPE.
                os.close(os.open(f"{folder}/{name}", os.O_WRONLY | os.O_NONBLOCK))
                bell = os.open(f"{folder}/{name}", os.O_RDWR | os.O_NONBLOCK)
                try:
                    os.write(bell, b"!")
                finally:
                    os.close(bell)
            except OSError as error:
                if error.errno == ENXIO and not name.startswith("."):  # its listener died
                    Path(folder, name).unlink(missing_ok=True)


@contextmanager
def hung(home: Path) -> Iterator[int]:
    """A descriptor that becomes readable at each ring."""
    (folder := home / _FOLDER).mkdir(0o700, exist_ok=True)
    path = folder / os.urandom(8).hex()
    os.mkfifo(draft := folder / f".{path.name}", 0o600)
    bell = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
    try:
        draft.rename(path)
        yield bell
    finally:
        path.unlink(missing_ok=True)
        os.close(bell)
