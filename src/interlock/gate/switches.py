"""The little stored state that every action consults, kept in memory until any process changes it."""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from interlock.model.errors import LedgerError
from interlock.store import Store
from interlock.store.database import UNWRITABLE_HINT

Value = TypeVar("Value")

_STAMP_BYTES = 8
_LONGEST_SECONDS = 1.0
"""For a process that dies between its change and the new stamp. Records check in their own transaction."""
_LEASE_SECONDS = 0.02
_SCHEMA = ("CREATE TABLE switches (stamp BIGINT NOT NULL)", "INSERT INTO switches VALUES (0)")


class Switches:
    """A file that all processes map holds a stamp, which whoever changes that state renews.

    Other machines cannot map it, so a shared database holds a second stamp. A look at that one is trusted for
    a short lease, and whoever renews it waits the lease out. So a change holds everywhere once it returns.
    """

    _known: tuple[bytes, float, dict[object, Any], int, float]
    """The local stamp, when to look again, the values, the shared stamp, and when the values expire."""

    def __init__(self, store: Store) -> None:
        self._store, home = store, store.home
        try:
            descriptor = os.open(os.path.join(home, "switches"), os.O_RDWR | os.O_CREAT, 0o600)
            try:
                if os.fstat(descriptor).st_size < _STAMP_BYTES:
                    # Written out, since a store into a hole on a full disk would kill the process.
                    os.write(descriptor, os.urandom(_STAMP_BYTES))
                self._shared = mmap.mmap(descriptor, _STAMP_BYTES)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise LedgerError(f"cannot use {home}: {error}", hint=UNWRITABLE_HINT) from error
        self.forget()

    def known(self) -> dict[object, Any]:
        """What has been remembered. It is another dictionary after each change."""
        stamp, until, values, seen, expires = self._known
        if stamp == self._shared[:] and time.monotonic() <= until:
            return values
        local, now, shared, seconds = self._shared[:], time.monotonic(), -1, _LONGEST_SECONDS
        if self._store.is_shared:
            shared, seconds = self._table().query("SELECT stamp FROM switches")[0][0], _LEASE_SECONDS
        if (local, shared) != (stamp, seen) or now > expires:
            values, expires = {}, now + _LONGEST_SECONDS
        self._known = local, now + seconds, values, shared, expires
        return values

    def _table(self) -> Store:
        self._store.ensure("switches", _SCHEMA)
        return self._store

    def remember(self, name: object, read: Callable[[], Value]) -> Value:
        """What `read` gives. It may depend only on what is changed under `changing`."""
        values = self.known()
        if name not in values:
            values[name] = read()
        value: Value = values[name]
        return value

    def forget(self) -> None:
        self._known = (b"", 0, {}, -1, 0)

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Around the whole of a write, its commit included."""
        try:
            yield
        finally:
            self.renew()

    def renew(self) -> None:
        self._shared[:] = os.urandom(_STAMP_BYTES)
        if self._store.is_shared:
            with suppress(LedgerError):  # the change stands, and is seen within `_LONGEST_SECONDS`
                self._table().write(lambda tx: tx.execute("UPDATE switches SET stamp = stamp + 1"))
            time.sleep(_LEASE_SECONDS)
