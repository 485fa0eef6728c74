"""What a restore must not bring back to a fleet."""

import os
from collections.abc import Iterator

from interlock.fleet import roster
from interlock.fleet.link import membership
from interlock.fleet.node import register
from interlock.gate.actions import now_ms
from interlock.gate.keeping.backup_lapse import Restoring
from interlock.gate.reading.explain import count
from interlock.store import Transaction


def lapse(restoring: Restoring) -> Iterator[str]:
    store = restoring.home.store
    if restoring.has("orders"):
        _doubt_orders(restoring)
    if restoring.has("node_answers"):
        waiting = "state IN ('kept', 'queued', 'sent')"
        store.write(lambda tx: tx.execute(f"DELETE FROM node_answers WHERE {waiting}"))
    if is_node := os.path.exists(f"{restoring.home.path}/{membership.FILE}"):
        register.after_restore(restoring.home)
    # A witness that forgot what it has seen could cosign a second history.
    for table in filter(restoring.has, ("carried_statements", "watched")):
        restoring.carry(table)
    if restoring.has("nodes"):
        yield from _nodes(restoring)
    if restoring.keep_vouched("node_trust", "kind", "name", "public_key"):
        yield "Some of this node's trust has ended: see `interlock node trust`."
    if restoring.has("nodes") or is_node:
        yield (
            "Peers that saw later records stop working with this one. On each, a person runs "
            "`interlock ledger accept NAME` (`gateway` on a node)."
        )
    if restoring.has("authorities"):
        known = store.query("SELECT generation FROM authorities")
        if set(restoring.since("authorities", "generation")) - set(known):
            yield "The nodes' authority was rotated after the backup, and the older one is back."


def _doubt_orders(restoring: Restoring) -> None:
    """Any may have been sent since, so its node is asked. Without its submission, none can be sent again."""
    sent_as = restoring.since("orders", "envelope, run", "envelope != ''")

    def doubt(tx: Transaction) -> None:
        tx.execute(
            """UPDATE orders SET state = 'sent', issued = ?, submission = NULL,
            ledger_key = COALESCE((SELECT ledger_key FROM nodes WHERE name = orders.node), '')
            WHERE state = 'queued'""",
            (now_ms(),),
        )
        for row in sent_as:  # which the node's receipt must name
            tx.execute("UPDATE orders SET envelope = ? WHERE run = ? AND state = 'sent'", row)

    roster.tables(restoring.home).write(doubt)


def _nodes(restoring: Restoring) -> Iterator[str]:
    members = set(restoring.since("nodes", "name, public_key"))

    def thin_out(tx: Transaction) -> tuple[int, int]:
        tx.execute("DELETE FROM node_gateways")
        tx.execute("UPDATE nodes SET gateway = NULL, link = NULL")
        rows = tx.query("SELECT name, public_key, standing FROM nodes WHERE standing != 'revoked'")
        gone = [
            name
            for name, key, standing in rows
            if standing == "invited" or (restoring.later is not None and (name, key) not in members)
        ]
        for name in gone:
            roster.shut_out(tx, name)
        return len(gone), len(rows) - len(gone)

    gone, kept = restoring.home.store.write(thin_out)
    if gone:
        yield f"Revoked {count(gone, 'node')}, only invited at the time of the backup or revoked since."
    if kept:
        yield f"Kept {count(kept, 'node')}, with the backup's labels: see `interlock node list`."
