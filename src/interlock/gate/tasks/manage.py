"""Creates, shows and closes tasks. `by` is who acts, or None for the operator."""

import os
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from interlock.formats.secrets import scrub
from interlock.gate import past
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.home import Home
from interlock.gate.identity.agents import Principal, obstacle
from interlock.gate.place import Place
from interlock.gate.records import digest, operator
from interlock.gate.rules.policies import policy_for
from interlock.gate.tasks import budgets, checks, life, stored
from interlock.gate.tasks.stored import CLOSING, OPENING, Chain, Link
from interlock.gate.tasks.task import Draft, ForbiddenTaskError, Task, TaskError
from interlock.model.receipt import Receipt
from interlock.policy import costs
from interlock.store import Transaction

_USUAL_SECONDS = 24 * 3600
_MOST_IN_TREE = 10_000


class View(Struct, frozen=True):
    """A task as it stands now."""

    id: str
    state: Literal["open", "closed", "expired"]
    task: Task
    spent: dict[str, float]
    """By the names of the budgets, its sub-tasks' spending included."""
    money_spent: str | None = None
    """Likewise, if it has that budget."""


def create(home: Home, place: Place, draft: Draft, *, by: Principal | None = None) -> View:
    _may_change(by)
    giver = by.name if by and by.role == "agent" else None
    above = () if draft.parent is None else _visible(home, draft.parent, by)
    if giver is not None and not (above and above[0].task.agent == giver):
        raise ForbiddenTaskError(
            "an agent can only make a sub-task of a task of its own", hint="Name that task as the parent."
        )
    if giver is not None and (stop := obstacle(home.store, giver)):
        raise ForbiddenTaskError(f"{giver} is {stop.rule}, so it cannot hand a task on", hint=stop.reason)
    _require_open(above)
    parent, now = above[0].task if above else None, now_ms()
    usual = parent.expires if parent else now + 1000 * _USUAL_SECONDS
    task = Task(
        agent=parent.agent if parent and draft.agent is None else draft.agent or "",
        by=by.name if by else operator(),
        goal=scrub(draft.goal),
        workspace=(parent or place).workspace,
        user_home=(parent or place).user_home,
        scope=draft.scope,
        budgets=draft.budgets,
        money=None if draft.money is None else _money(home, place, draft.money, above),
        serial=draft.serial or bool(parent and parent.serial),
        parent=above[0].id if above else None,
        created=now,
        expires=usual if draft.expires_in is None else now + 1000 * draft.expires_in,
        nonce=os.urandom(16).hex(),
    )
    checks.check(task, above)
    id = digest(task)
    root, policy = above[-1].id if above else id, policy_for(home, place) if above else None

    def insert(tx: Transaction) -> None:
        _require_open(above, tx)
        if tx.query("SELECT COUNT(*) FROM tasks WHERE root = ?", (root,))[0][0] >= _MOST_IN_TREE:
            raise TaskError(
                f"the task {root[:12]} has {_MOST_IN_TREE:,} parts already", hint="Use one that exists."
            )
        row = (id, root, task.agent, task.created, task.expires, stored.encode(task))
        tx.insert("tasks (id, root, agent, created, expires, content)", [row])
        if policy is not None:
            past.hand_on(tx, policy, root, giver, task.agent)

    stored.tables(home)
    fields = {"agent": task.agent, "by": task.by, "parent": task.parent, "expires": task.expires}
    home.ledger.append(OPENING, id, fields, {"task": msgspec.to_builtins(task)}, also=insert)
    return _view(home, stored.chain_of(home, id))


def _money(home: Home, place: Place, text: str, above: Chain) -> str:
    from interlock.gate.tasks import purse

    purse.tables(home)
    return purse.limit(text, above, policy_for(home, place).settings.money.currency)


def _money_spent(home: Home, link: Link) -> str:
    from interlock.gate.tasks import purse

    return costs.shown(purse.spent(purse.tables(home), link))


def show(home: Home, id: str, *, by: Principal | None = None) -> View:
    return _view(home, _visible(home, id, by))


def receipt(home: Home, id: str, *, by: Principal | None = None) -> Receipt:
    """Of the record that grants it, whose `action` is the digest of the task."""
    return home.ledger.receipt(_visible(home, id, by)[0].record)


def close(home: Home, id: str, *, by: Principal | None = None) -> View:
    """Its sub-tasks end with it. Closing it again changes nothing."""
    _may_change(by)
    chain = _visible(home, id, by)
    link = chain[0]

    def shut(tx: Transaction) -> None:
        if not tx.execute("UPDATE tasks SET closed = ? WHERE id = ? AND closed IS NULL", (now_ms(), link.id)):
            raise MovedOnError("closed already")
        if link.task.parent is None:
            past.end_tree(tx, link.id, by_agent=by is not None and by.role == "agent")

    with suppress(MovedOnError), home.switches.changing():
        home.ledger.append(CLOSING, link.id, {"by": by.name if by else operator()}, also=shut)
    return _view(home, stored.chain_of(home, link.id))


def listing(home: Home, *, by: Principal | None = None, ended: bool = False) -> list[View]:
    """Newest first. Those that are closed or expired only with `ended`."""
    condition, values = (
        ("1 = 1", []) if ended else ("closed IS NULL AND expires > ?", list[object]([now_ms()]))
    )
    if by and by.role == "agent":
        condition += " AND root IN (SELECT root FROM tasks WHERE agent = ?)"
        values.append(by.name)
    rows = stored.tables(home).query(f"SELECT id FROM tasks WHERE {condition} ORDER BY created DESC", values)
    chains = (stored.chain_of(home, id) for (id,) in rows)
    views = (_view(home, chain) for chain in chains if _sees(by, chain))
    return [view for view in views if ended or view.state == "open"]


def _may_change(by: Principal | None) -> None:
    if by and by.role not in ("agent", "admin"):
        raise ForbiddenTaskError(f"an {by.role} cannot create or close tasks", hint="Ask an admin.")


def _sees(by: Principal | None, chain: Chain) -> bool:
    """An agent sees its own tasks and what lies below them."""
    return by is None or by.role != "agent" or any(link.task.agent == by.name for link in chain)


def _visible(home: Home, prefix: str, by: Principal | None) -> Chain:
    chain = stored.chain_of(home, stored.find(home, prefix, by.name if by else None))
    if not _sees(by, chain):
        raise stored.unknown(prefix)
    return chain


def _require_open(chain: Chain, tx: Transaction | None = None) -> None:
    if chain and life.ended(chain, tx):
        raise TaskError(
            f"the task {chain[0].id[:12]} has ended, so it can have no new sub-task",
            hint="Name one that `interlock task list` shows.",
        )


def _view(home: Home, chain: Chain) -> View:
    link, end = chain[0], life.ended(chain)
    used = zip(astuple(budgets.spent(home, home.store, link)), astuple(budgets.SCALES), strict=True)
    amounts = (gone / scale if gone % scale else gone // scale for gone, scale in used)
    spent = dict(zip(budgets.Cost.__struct_fields__, amounts, strict=True))
    if link.task.budgets.seconds is None:
        del spent["seconds"]  # only a task with that budget has a clock
    return View(
        link.id,
        "open" if end is None else "closed" if end.rule == "task-closed" else "expired",
        link.task,
        spent,
        link.task.money and _money_spent(home, link),
    )
