"""A task's budget of money. A run takes the most that it can cost, and gives back what it did not."""

from collections.abc import Sequence
from typing import Final

from interlock.formats.money import FINE_PER_MINOR, Amount, AmountError, coarse
from interlock.gate.home import Home
from interlock.gate.tasks.budgets import RULE
from interlock.gate.tasks.stored import Chain, Link
from interlock.gate.tasks.task import TaskError
from interlock.model.decision import Match
from interlock.model.effect import Effect
from interlock.policy import costs
from interlock.store import Store, Transaction

_SCHEMA: Final = (
    "CREATE TABLE task_money (task TEXT PRIMARY KEY, spent BIGINT NOT NULL)",
    """CREATE TABLE task_reserves (action TEXT NOT NULL, task TEXT NOT NULL, units BIGINT NOT NULL,
        PRIMARY KEY (action, task))""",
)


def tables(home: Home) -> Store:
    home.store.ensure("task money", _SCHEMA)
    return home.store


def limit(text: str, above: Chain, usual: str) -> str:
    """A new task's budget, as its grant has it. It names its currency, which no later setting can change."""
    limits = _limits(above)
    try:
        own = costs.parse_sum(text, coarse(limits[0][1].currency) if limits else usual)
    except AmountError as error:
        raise TaskError(f"the budget of money cannot be used: {error}", hint=error.hint) from None
    for link, most in limits:
        if own.currency != most.currency or most < own:
            raise TaskError(
                f"a sub-task cannot have {costs.shown(own)}, "
                f"since {link.id[:12]} above it has {link.task.money}",
                hint="Give less in that currency, or leave the budget out to share that one.",
            )
    return costs.shown(own)


def spent(source: Store | Transaction, link: Link) -> Amount:
    """Of a task that has this budget, with what its runs under way have reserved."""
    rows = source.query("SELECT spent FROM task_money WHERE task = ?", (link.id,))
    return Amount(rows[0][0] if rows else 0, _limits((link,))[0][1].currency)


def shortfall(
    source: Store | Transaction, chain: Chain, effects: Sequence[Effect], usual: str
) -> Match | None:
    try:
        cost = _cost(effects, usual)
    except AmountError as error:  # the default currency has changed since the pin
        return Match(RULE, "deny", f"The price cannot be counted against the task: {error}.", ())
    if cost is None:
        return None
    for link, most in _limits(chain):
        if cost.currency != most.currency:
            problem = f"has a budget of {link.task.money}, which cannot pay in {coarse(cost.currency)}"
        elif most < (gone := spent(source, link)) + cost:
            problem = (
                f"has spent {costs.shown(gone)} of its {link.task.money}, "
                f"and this may cost {costs.shown(cost)}"
            )
        else:
            continue
        advice = "Report what is done and what is left, and ask for a new task."
        return Match(RULE, "deny", f"The task {link.id[:12]} {problem}. {advice}", ())
    return None


def reserve(tx: Transaction, chain: Chain, action: str, effects: Sequence[Effect], usual: str) -> None:
    """In the transaction in which `shortfall` has found none."""
    if (cost := _cost(effects, usual)) is None:
        return
    for link, _ in _limits(chain):
        tx.insert("task_reserves (action, task, units)", [(action, link.id, cost.units)])
        tx.execute(
            """INSERT INTO task_money VALUES (?, ?)
            ON CONFLICT (task) DO UPDATE SET spent = task_money.spent + excluded.spent""",
            (link.id, cost.units),
        )


def settle(tx: Transaction, action: str, paid: Amount | None) -> None:
    """Give back what the action did not cost: all of it, if nothing was `paid`. It needs `tables`."""
    units = (
        0 if paid is None else paid.units * (FINE_PER_MINOR if paid.currency == coarse(paid.currency) else 1)
    )
    reserves = tx.query("SELECT task, units FROM task_reserves WHERE action = ?", (action,))
    for task, reserved in reserves:
        tx.execute("UPDATE task_money SET spent = spent + ? WHERE task = ?", (units - reserved, task))
    if reserves:
        tx.execute("DELETE FROM task_reserves WHERE action = ?", (action,))


def _limits(chain: Chain) -> list[tuple[Link, Amount]]:
    return [(link, costs.parse_sum(link.task.money, "")) for link in chain if link.task.money]


def _cost(effects: Sequence[Effect], usual: str) -> Amount | None:
    for effect in effects:
        # Nothing is paid for a claim, so nothing would ever give it back.
        if "claimed" not in effect.traits and (text := costs.labelled(effect.kind, effect.target)):
            return costs.parse_sum(text, usual)
    return None
