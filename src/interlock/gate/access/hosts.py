"""Questions about hosts, and the answers that a workspace remembers."""

import os
from collections.abc import Sequence

from msgspec import Struct

from interlock.formats.hosts import plain_host
from interlock.gate import actions
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading.history import Story
from interlock.gate.records import operator_action, record_operator_action
from interlock.model.errors import InterlockError
from interlock.store import Transaction


class Remembered(Struct, frozen=True):
    workspace: str
    host: str
    approval: str


def asked_about(question: Story) -> str | None:
    """Told by a field that only the gate writes, since an agent can call a tool by any name."""
    action = question.action
    if action is None or "connection_of" not in question.records[0].fields:
        return None
    return str((action.args or {})["host"])


def remember(tx: Transaction, question: Row, host: str) -> None:
    actions.advance(tx, question.id, question.state, "used", fingerprint=None)
    tx.execute(
        """INSERT INTO hosts VALUES (?, ?, ?, ?)
        ON CONFLICT (fingerprint) DO UPDATE SET approval = excluded.approval""",
        (question.fingerprint, question.workspace_bytes, host, question.id),
    )


def standing_approval(home: Home, fingerprint: str) -> str | None:
    rows = home.store.query("SELECT approval FROM hosts WHERE fingerprint = ?", (fingerprint,))
    return str(rows[0][0]) if rows else None


def remembered(home: Home, workspace: str | None) -> list[Remembered]:
    rows = home.store.query("SELECT workspace, host, approval FROM hosts ORDER BY workspace, host", ())
    found = (Remembered(os.fsdecode(key), host, approval) for key, host, approval in rows)
    return [each for each in found if workspace in (None, each.workspace)]


def forget(home: Home, place: Place, workspace: str | None, names: Sequence[str]) -> list[Remembered]:
    wanted = set(map(plain_host, names))
    going = [each for each in remembered(home, workspace) if each.host in wanted]
    if unknown := wanted.difference(each.host for each in going):
        raise InterlockError(
            f"{min(unknown)!r} is not remembered{' in this workspace' * (workspace is not None)}",
            hint="`interlock network --everywhere` lists the hosts that are.",
        )

    def delete(tx: Transaction) -> None:
        for each in going:
            tx.execute("DELETE FROM hosts WHERE approval = ?", (each.approval,))

    action = operator_action(place, "network --forget", of=[each.approval for each in going])
    record_operator_action(home, action, also=delete)
    return going
