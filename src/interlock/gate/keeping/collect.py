"""Keeps the undo store within its limits of size and age. The ledger is never collected."""

import os
import time
from contextlib import ExitStack, suppress

from msgspec import Struct

from interlock.gate import actions, seams
from interlock.gate.actions import Row
from interlock.gate.background import control
from interlock.gate.home import Home
from interlock.gate.keeping import collect_private
from interlock.gate.keeping.collect_private import list_folder
from interlock.gate.place import Place
from interlock.gate.records import operator_action, record_operator_action
from interlock.gate.stages.landing import exclusive
from interlock.model.change import is_file
from interlock.model.errors import RecoveryError, StageError
from interlock.model.settings import UndoSettings
from interlock.sandbox.stage.disk import remove_tree
from interlock.sandbox.stage.entries import read_entry
from interlock.sandbox.stage.journal import landed_manifest, unfinished
from interlock.store import Transaction

RECORD_BYTES = 64 << 10
"""Roughly what a stage's folder takes once only its manifest and excerpts are left."""
_DAY_MS = 24 * 3600 * 1000
_CHECK_EVERY = 100
_CHECK_BYTES = 1 << 20


class Collected(Struct, frozen=True):
    actions: int
    bytes: int
    kept_bytes: int
    private: int
    """How many caches, logs and the like were removed."""


def if_due(home: Home, place: Place, limits: UndoSettings, id: str) -> None:
    """Look now and then, and after each landing that adds much."""
    row = home.find(id)
    if row.serial % _CHECK_EVERY == 0 or (row.kept or 0) > _CHECK_BYTES:
        collect(home, place, limits, spare=id)


def collect(home: Home, place: Place, limits: UndoSettings, spare: str = "") -> Collected:
    """Remove the oldest stages first. One that is held goes only by age: it may be the only copy."""
    rows = actions.select(home.store, "kept IS NOT NULL ORDER BY COALESCE(landed, created), serial")
    rows = [row for row in rows if not home.is_elsewhere(row.id)]
    oldest = actions.now_ms() - limits.max_days * _DAY_MS
    total = sum(row.kept or 0 for row in rows if row.state != "held")
    limit = limits.max_megabytes << 20
    # A cleared build folder must not push out the only copies of real work.
    bulky = {row.id for row in rows if total > limit and _is_bulk(home, row, limit)}
    rows.sort(key=lambda row: row.id not in bulky)
    spared = sum(row.kept or 0 for row in rows if row.id == spare and spare in bulky)
    going: dict[str, list[Row]] = {}
    for row in rows:
        too_much = total - spared * (row.id not in bulky) > limit and row.state != "held"
        if row.id != spare and (too_much or (row.landed or row.created) < oldest):
            going.setdefault(row.workspace, []).append(row)
            total -= (row.kept or 0) * (row.state != "held")
    gone: list[Row] = []
    for workspace, candidates in going.items():
        with suppress(RecoveryError), exclusive(home, workspace):
            gone += _remove(
                home, place, [row for row in candidates if row == actions.get(home.store, row.id)]
            )
    if any(row.state == "held" for row in gone):
        seams.refund_ended(home)
    _sweep(home, oldest)
    measure = not spare or collect_private.is_time_to_measure(home)
    private = collect_private.trim(home, oldest, limit if measure else None)
    return Collected(len(gone), sum(row.kept or 0 for row in gone), total, private)


def _is_bulk(home: Home, row: Row, limit: int) -> bool:
    """Whether a large landing can never fit, or replaced only what can be rebuilt."""
    if row.landing is None or (row.kept or 0) <= _CHECK_BYTES:
        return False
    with suppress(StageError):
        return (row.kept or 0) > limit or not any(
            change.on_conflict == "hold" and is_file(change.before)
            for change in landed_manifest(home.stage(row.id)).changes
        )
    return False


def _remove(home: Home, place: Place, rows: list[Row]) -> list[Row]:
    def forget(tx: Transaction) -> None:
        for row in rows:
            state = "expired" if row.state == "held" else row.state
            actions.advance(tx, row.id, row.state, state, kept=None, fingerprint=None)

    if rows:
        record_operator_action(home, operator_action(place, "gc", of=[row.id for row in rows]), also=forget)
    for row in rows:
        home.stage(row.id).discard()
    return rows


def _sweep(home: Home, oldest_ms: int) -> None:
    """Remove what crashes left behind."""
    control.live_jobs(home)
    kept = {id for (id,) in home.store.query("SELECT id FROM actions WHERE kept IS NOT NULL", ())}
    for item in list_folder(f"{home.path}/stages"):
        # A stage is occupied a moment after its folder is made.
        if (
            item.name in kept
            or not (entry := read_entry(item.path))
            or entry.mtime > (time.time() - 60) * 1e9
        ):
            continue
        with ExitStack() as stack:
            stack.callback((stage := home.stage(item.name)).release)
            if stage.occupy() and item.name not in unfinished(home.path):
                row = actions.get(home.store, item.name)
                if (row is not None and row.kept is None and row.state != "running") or (
                    row is None and not os.path.exists(stage.landed)
                ):
                    stage.discard()
    # Each snapshot stamps its folder.
    for item in list_folder(f"{home.path}/confined"):
        unfinished_runs = kept.intersection(listing.name for listing in list_folder(f"{item.path}/listings"))
        if item.stat().st_mtime * 1000 < oldest_ms and not unfinished_runs:
            remove_tree(item.path)
