"""The file in which a home remembers its PostgreSQL database."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from interlock.model.errors import LedgerError
from interlock.store.database import UNWRITABLE_HINT, sync_folder

CURRENT, PENDING = "database", "database.moving"
"""The pending one counts only once the SQLite file says that it has moved."""


class Address(NamedTuple):
    id: str
    """Also in the database, so that no other is ever taken for it."""
    settings: str
    """A connection string, which may hold a password."""

    def __repr__(self) -> str:
        return f"Address({self.id})"


def read(home: Path, name: str = CURRENT) -> Address | None:
    try:
        id, settings = (home / name).read_text("utf-8-sig").split(maxsplit=1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise LedgerError(f"cannot use {home}: {error}", hint=UNWRITABLE_HINT) from error
    except ValueError:
        raise LedgerError(
            f"{home / name} is damaged", hint="Remove it, then run `interlock database use URL`."
        ) from None
    return Address(id, settings.strip())


def write(home: Path, address: Address, name: str = CURRENT) -> None:
    from interlock.store.files import write_whole

    write_whole(home / name, f"{address.id}\n{address.settings}\n".encode())


def finish_move(home: Path) -> Address | None:
    """For whoever finds that the SQLite file has moved: the mover may have died just then."""
    with suppress(FileNotFoundError):
        os.replace(home / PENDING, home / CURRENT)
        sync_folder(home)
    return read(home)
