"""A task's time: how long at least one of its actions has been under way.

Actions that overlap share the same seconds, so each can be given all that is left as its limit. The count is
brought up to date whenever an action starts, from the times in the ledger, so a crash loses none of it.
"""

from interlock.gate import actions
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.tasks.stored import Chain
from interlock.store import Store, Transaction

_WORK = "FROM task_work work JOIN actions ON actions.serial = work.serial WHERE work.task = ?"


def elapsed(home: Home, source: Store | Transaction, task: str) -> int:
    """In milliseconds."""
    query = "SELECT counted_to FROM tasks WHERE id = ?"
    while True:
        # Outside a transaction, an action that starts between two reads would make a pause count as work.
        before = source.query(query, (task,))
        total = _read(home, source, task, now_ms())[0]
        if source.query(query, (task,)) == before:
            return total


def start(home: Home, tx: Transaction, chain: Chain, action: str | None = None, *, lease_ms: int = 0) -> None:
    """Run the clocks until the action has an outcome, or for as long as the lease."""
    now = now_ms()
    for link in chain:
        if link.task.budgets.seconds is None:
            continue
        total, oldest = _read(home, tx, link.id, now)
        tx.execute("UPDATE tasks SET seconds = ?, counted_to = ? WHERE id = ?", (total, now, link.id))
        tx.execute("DELETE FROM task_work WHERE task = ? AND serial < ?", (link.id, oldest))
        if action is None:
            tx.execute("UPDATE tasks SET busy_until = ? WHERE id = ?", (now + lease_ms, link.id))
        elif row := actions.get(tx, action):
            tx.insert("task_work", [(link.id, row.serial)])


def _read(home: Home, source: Store | Transaction, task: str, now: int) -> tuple[int, int]:
    """The time so far, and the serial of the oldest action that is under way."""
    query = "SELECT seconds, counted_to, busy_until FROM tasks WHERE id = ?"
    total, counted_to, end = source.query(query, (task,))[0]
    under_way = source.query(
        f"SELECT work.serial {_WORK} AND state IN ('running', 'allowed') ORDER BY work.serial LIMIT 1",
        (task,),
    )
    if under_way:
        end = now
    else:
        for (id,) in source.query(f"SELECT id {_WORK}", (task,)):
            # An outcome that cannot be read yet is in the transaction that is open.
            outcomes = (record.time for record in home.ledger.of_action(id) if record.kind == "outcome")
            end = max(end, next(outcomes, now))
    return total + max(0, min(end, now) - counted_to), under_way[0][0] if under_way else 1 << 62
