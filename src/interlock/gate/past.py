"""The marks that actions have left, for rules over history.

A mark counts against its agent for as long as the policy says. One that was left in a tree of tasks also
counts against every agent with a task in that tree, while the tree lives, whichever task an action names.
"""

from collections.abc import Collection

from interlock.gate.actions import now_ms
from interlock.model.action import RELAYED
from interlock.policy import Policy
from interlock.store import Store, Transaction


def _bearer(agent: str) -> str:
    """All that a gateway relays share one past, or it could shed one by giving another name."""
    return RELAYED if agent.startswith(RELAYED) else agent


def read(source: Store | Transaction, policy: Policy, agent: str) -> frozenset[str]:
    return frozenset(_counting(source, policy, agent))


def _counting(source: Store | Transaction, policy: Policy, agent: str) -> dict[str, int]:
    """With the time at which each was last left."""
    now = now_ms()
    rows = source.query(
        """SELECT mark, made, EXISTS (SELECT 1 FROM task_marks shared
            WHERE shared.agent = marks.agent AND shared.mark = marks.mark AND shared.expires > ?)
        FROM marks WHERE agent = ?""",
        (now, _bearer(agent)),
    )
    return {mark: made for mark, made, shared in rows if shared or made + 1000 * policy.within(mark) > now}


def leave(tx: Transaction, agent: str, root: str | None, marks: Collection[str]) -> None:
    if marks:
        _store(
            tx, [_bearer(agent)] if root is None else _agents(tx, root), root, dict.fromkeys(marks, now_ms())
        )


def hand_on(tx: Transaction, policy: Policy, root: str, giver: str | None, taker: str) -> None:
    """For a new sub-task. Its goal can carry whatever the `giver` knows, so that joins the tree's past."""
    query = """SELECT shared.mark, MAX(made) FROM task_marks shared JOIN marks
        ON marks.agent = shared.agent AND marks.mark = shared.mark WHERE root = ? GROUP BY shared.mark"""
    shared = {mark: made for mark, made in tx.query(query, (root,))}  # noqa: C416
    _store(tx, [taker], root, shared)
    own = {} if giver is None else _counting(tx, policy, giver)
    if brought := {mark: made for mark, made in own.items() if mark not in shared}:
        _store(tx, _agents(tx, root), root, brought)


def end_tree(tx: Transaction, root: str, *, by_agent: bool) -> None:
    """An agent gains nothing by closing its task: the tree's marks then count as if just left."""
    if by_agent:
        tx.execute(
            """UPDATE marks SET made = ?
            WHERE (agent, mark) IN (SELECT agent, mark FROM task_marks WHERE root = ?)""",
            (now_ms(), root),
        )
    tx.execute("DELETE FROM task_marks WHERE root = ?", (root,))


def _agents(tx: Transaction, root: str) -> list[str]:
    return [agent for (agent,) in tx.query("SELECT DISTINCT agent FROM tasks WHERE root = ?", (root,))]


def _store(tx: Transaction, agents: list[str], root: str | None, marks: dict[str, int]) -> None:
    for agent in agents:
        for mark, made in marks.items():
            tx.execute(
                """INSERT INTO marks VALUES (?, ?, ?) ON CONFLICT (agent, mark)
                DO UPDATE SET made = excluded.made WHERE marks.made < excluded.made""",
                (agent, mark, made),
            )
            if root is not None:
                tx.execute(
                    """INSERT INTO task_marks SELECT id, ?, ?, expires FROM tasks WHERE id = ?
                    ON CONFLICT DO NOTHING""",
                    (agent, mark, root),
                )
