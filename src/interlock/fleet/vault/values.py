"""Placeholders, and the encrypted values behind them."""

import hmac
import json
import os
import re
from collections.abc import Iterable
from enum import IntEnum

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from interlock.fleet.vault import retention
from interlock.fleet.vault.keys import key_for
from interlock.gate.home import Home
from interlock.store import Transaction

PLACEHOLDER = re.compile(r"__(?:SECRET|EMAIL|PHONE|CARD|IBAN|SSN)_[a-z2-7]{12}__")
"""One plain word in a shell, SQL, JSON, a URL and a regular expression."""
MOST_PER_RUN = 100_000
MOST_WATCHED = 500
_MOST_BYTES_PER_RUN = 16 << 20
_NONCE_BYTES = 12
_LETTERS = b"abcdefghijklmnopqrstuvwxyz234567" * 8
_SHORT_ID = 12
"""A task is the same whether an order gives its whole id or the short one that commands print."""
_KEEP = (
    "INSERT INTO vault_values VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (placeholder, run) DO UPDATE SET "
    "watch = excluded.watch WHERE vault_values.watch < excluded.watch"
)


class Watch(IntEnum):
    """How a value is found in the task's later output."""

    SHAPE = 0
    LITERAL = 1
    ENCODED = 2


class Values:
    """Those of one agent's task, as one run adds to them."""

    def __init__(self, home: Home, agent: str, task: str | None, run: str) -> None:
        retention.prepare(home)
        self._home, self._run = home, run
        self._days = retention.DAYS if task else 1
        # Keyed, so a placeholder confirms no guess; by task, so two tasks' output cannot be joined.
        self._key = key_for(
            home, b"placeholder " + json.dumps([agent, task and task.strip().lower()[:_SHORT_ID]]).encode()
        )
        self._scope = hmac.digest(self._key, b"", "sha256").hex()[:32]
        self.salt = key_for(home, b"salt " + self._key)[:16].hex("_", 4)
        self._cipher = AESGCM(key_for(home, b"values"))
        self._names: dict[bytes, str] = {}
        self._room = _MOST_BYTES_PER_RUN
        self._unsaved: dict[str, tuple[bytes, Watch]] = {}
        self.is_full = False

    def name(self, value: bytes, kind: str, watch: Watch = Watch.SHAPE) -> str:
        if (placeholder := self._names.get(value)) is None:
            code = hmac.digest(self._key, value, "sha256")[:12].translate(_LETTERS).decode()
            placeholder = f"__{kind}_{code}__"
            if len(self._names) < MOST_PER_RUN and len(value) <= self._room:
                self._room -= len(value)
                self.keep(placeholder, value, watch)
            else:
                self.is_full = True
        return placeholder

    def keep(self, placeholder: str, value: bytes, watch: Watch) -> None:
        self._names[value], self._unsaved[placeholder] = placeholder, (value, watch)

    def save(self) -> bool:
        """Before their placeholders leave. Whether there was anything new."""
        rows, expires = [], retention.expiry(self._days)
        for placeholder, (value, watch) in self._unsaved.items():
            nonce = os.urandom(_NONCE_BYTES)
            sealed = nonce + self._cipher.encrypt(nonce, value, (self._scope + placeholder).encode())
            rows.append((placeholder, self._run, self._scope, sealed, int(watch), expires))

        def insert(tx: Transaction) -> None:
            for row in rows:
                tx.execute(_KEEP, row)

        if rows:
            self._home.store.write(insert)
            self._unsaved.clear()
        return bool(rows)

    def find(self, placeholder: str) -> bytes | None:
        rows = self._home.store.query(
            "SELECT sealed FROM vault_values WHERE placeholder = ? AND scope = ? AND expires > ? LIMIT 1",
            (placeholder, self._scope, retention.expiry(0)),
        )
        return self._open(placeholder, rows[0][0]) if rows else None

    def watched(self, watch: Watch) -> Iterable[tuple[str, bytes]]:
        """The latest, with their placeholders."""
        rows = self._home.store.query(
            "SELECT placeholder, sealed FROM vault_values WHERE scope = ? AND watch = ? AND expires > ? "
            "ORDER BY expires DESC LIMIT ?",
            (self._scope, int(watch), retention.expiry(0), 10 * MOST_WATCHED),
        )
        latest: dict[str, bytes] = {row[0]: row[1] for row in rows}
        for placeholder, sealed in list(latest.items())[:MOST_WATCHED]:
            if (value := self._open(placeholder, sealed)) is not None:
                yield placeholder, value

    def _open(self, placeholder: str, sealed: bytes) -> bytes | None:
        nonce, rest = bytes(sealed[:_NONCE_BYTES]), bytes(sealed[_NONCE_BYTES:])
        try:
            return self._cipher.decrypt(nonce, rest, (self._scope + placeholder).encode())
        except InvalidTag:
            return None
