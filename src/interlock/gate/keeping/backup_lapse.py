"""What a restore must not bring back. All of this only ever takes a permission away."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from interlock.gate import actions
from interlock.gate.approvals import votes
from interlock.gate.calls import compensate
from interlock.gate.calls.saved import SNAPSHOT
from interlock.gate.home import Home
from interlock.gate.identity import agents, gateways, sessions
from interlock.gate.keys import ring
from interlock.gate.place import Place
from interlock.gate.reading.explain import count
from interlock.gate.records import operator_action, record_operator_action
from interlock.gate.tasks import stored
from interlock.store import Transaction
from interlock.store.connection import Row


class Restoring(Struct, frozen=True):
    home: Home
    """The backup, unpacked. No other process uses it yet."""
    place: Place
    later: Transaction | None
    """The database that is being replaced, if it can be read and continues the backup's ledger."""
    keep_tokens: bool

    def has(self, table: str) -> bool:
        with self.home.store.snapshot() as snapshot:
            return table in snapshot.tables()

    def since(self, table: str, columns: str = "*", condition: str = "1 = 1") -> list[Row]:
        """Rows of the later database, if there is one."""
        if self.later is None or table not in self.later.tables():
            return []
        return self.later.query(f"SELECT {columns} FROM {table} WHERE {condition}")

    def keep_vouched(self, table: str, *columns: str) -> int:
        """Delete the grants that the later database does not have too. Returns how many."""
        if not self.has(table):
            return 0
        names = ", ".join(columns)
        gone = set(self.home.store.query(f"SELECT {names} FROM {table}")) - set(self.since(table, names))
        statement = f"DELETE FROM {table} WHERE {' AND '.join(f'{name} = ?' for name in columns)}"
        return self.home.store.write(lambda tx: sum(tx.execute(statement, row) for row in gone))

    def carry(self, table: str) -> None:
        """Take over the later database's rows of something that is spent. The table must exist."""
        rows = self.since(table)

        def add(tx: Transaction) -> None:
            for row in rows:  # a backup is always an SQLite database
                tx.execute(f"INSERT OR REPLACE INTO {table} VALUES ({','.join('?' * len(row))})", row)

        self.home.store.write(add)


def of_gate(restoring: Restoring) -> Iterator[str]:
    home = restoring.home
    for make in (sessions.tables, ring.tables, stored.tables, agents.registered, gateways.listed):
        make(home)
    votes.tables(home.store)
    home.store.ensure("compensations", compensate.SCHEMA)
    yield from _end_what_was_open(restoring)
    for table in ("spent_statements", "marks", "task_marks", "gateways"):
        restoring.carry(table)
    hosts = restoring.keep_vouched("hosts", "fingerprint")
    if lost := hosts + restoring.keep_vouched("trusted", "workspace", "digest"):
        yield f"Remembered hosts and trusted project policies that must be approved again: {lost:,}."
    if restoring.later is None:
        yield from _unvouched(restoring)
    else:
        yield from _revoke_again(restoring)
    with suppress(FileNotFoundError):
        policy = Path(restoring.place.state, "policy.toml").read_bytes()
        if not (old := Path(home.path, "policy.toml")).exists() or old.read_bytes() != policy:
            yield "policy.toml has changed since the backup, whose policy is now in force. Compare the two."


def _end_what_was_open(restoring: Restoring) -> Iterator[str]:
    """Any of these may have been used since, even where the later database no longer shows it."""
    ended: dict[str, int] = {}

    def end(tx: Transaction) -> None:
        now = actions.now_ms()
        ended["question or unused approval"] = tx.execute(
            "UPDATE actions SET state = 'expired', fingerprint = NULL WHERE state IN ('asked', 'approved')"
        )
        ended["task"] = tx.execute(
            "UPDATE tasks SET closed = ? WHERE closed IS NULL AND expires > ?", (now, now)
        )
        # A remembered host stands for as long as its voters do.
        ended["vote"] = tx.execute("DELETE FROM votes WHERE action NOT IN (SELECT approval FROM hosts)")
        ended["dashboard session"] = tx.execute("DELETE FROM sessions")
        # As if begun and never reported, so that it runs again only after `undo --again`.
        tx.execute(
            "UPDATE compensations SET state = 'running', key = '' WHERE state IN ('offered', 'requested')"
        )
        tx.execute("UPDATE actions SET call = NULL, kept = NULL WHERE call = ?", (SNAPSHOT,))
        for table in ("links", "gateways", "halts"):
            tx.execute(f"DELETE FROM {table}")
        tx.execute("INSERT INTO halts VALUES (?)", (now,))

    record_operator_action(restoring.home, operator_action(restoring.place, "ledger restore"), also=end)
    yield from (f"Ended every {name} ({number:,})." for name, number in ended.items() if number)
    if held := len(actions.select(restoring.home.store, "state = 'held'")):
        yield f"Kept {count(held, 'held stage')}, perhaps answered since: see `interlock pending`."


def _revoke_again(restoring: Restoring) -> Iterator[str]:
    home = restoring.home
    if tokens := restoring.keep_vouched("tokens", "digest", "expires"):
        yield f"Left out {count(tokens, 'token')} revoked or rotated since the backup."
    if skills := restoring.keep_vouched("skill_pins", "name", "hash"):
        yield f"Left out {count(skills, 'skill')} removed or replaced since the backup."
    stopped = restoring.since("agents", "state, name", "state != 'active'")
    keys = restoring.since("approver_keys", "revoked, counter, id")

    def revoke(tx: Transaction) -> None:
        for row in stopped:
            tx.execute("UPDATE agents SET state = ? WHERE name = ? AND state != 'revoked'", row)
        for row in keys:
            tx.execute("UPDATE approver_keys SET revoked = ?, counter = ? WHERE id = ? AND revoked = 0", row)

    home.store.write(revoke)
    if any(vkey != home.ledger.vkey() for (vkey,) in restoring.since("ledger_head", "vkey")):
        yield (
            "The ledger's key was rotated after the backup, and the retired one is back. "
            "Run `interlock ledger rotate`, and pin the new key."
        )
    if back := [
        name for name in home.secrets() if not os.path.exists(f"{restoring.place.state}/secrets/{name}")
    ]:
        yield f"These secrets had been removed, and are back: {', '.join(sorted(back))}."


def _unvouched(restoring: Restoring) -> Iterator[str]:
    yield (
        "Nothing here says what was revoked after the backup. Check `interlock agent list`, `key list`, "
        "`skill list` and `secret list`."
    )
    if not restoring.keep_tokens and (tokens := restoring.keep_vouched("tokens", "digest")):
        yield f"Left out {count(tokens, 'token')}. `interlock agent rotate NAME` gives an agent a new one."
