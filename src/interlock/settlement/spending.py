"""The totals, the balances and the open escrows, as the dashboard shows them."""

from collections import Counter
from collections.abc import Callable
from itertools import groupby, islice

from interlock.formats.money import Amount, coarse, fine
from interlock.gate.home import Home
from interlock.model.spending import AgentSpend, Earning, Escrowed, Line, Spend, Spending, Top, Total
from interlock.policy import costs
from interlock.settlement import accounts, books, totals
from interlock.settlement.runs import escrow
from interlock.settlement.sweep import sweep
from interlock.store import Snapshot

MOST_LINES = 50


class _Sums(Counter[tuple[str, str]]):
    """By name and ISO 4217 code, in the finer unit."""

    def add(self, name: str, units: int, currency: str) -> None:
        self[name, coarse(currency)] += books.in_credit(Amount(units, currency))

    def total_in(self, code: str) -> int:
        return sum(units for (_, each), units in self.items() if each == code)

    def shown(self, name: str, code: str) -> str:
        return _decimal(self[name, code], code)

    def top(self, line: Callable[[str, str], Line]) -> Top[Line]:
        ranked = sorted(self, key=lambda key: (key[1], -self[key], key[0]))
        by_code = groupby(ranked, lambda key: key[1])
        lines = [line(*key) for _, keys in by_code for key in islice(keys, MOST_LINES)]
        return Top(lines, len(ranked) - len(lines))


def _decimal(units: int, code: str) -> str:
    """With no more decimals than the currency has, unless they are needed."""
    return costs.shown(Amount(units, fine(code))).removesuffix(f" {code}")


def _balances(snapshot: Snapshot, payer: str | None) -> _Sums:
    query, sums = "SELECT account, units, currency FROM money_balances WHERE ", _Sums()
    if payer is not None:
        rows = snapshot.query(query + "account = ?", (accounts.agent(payer),))
    else:  # Not the holdbacks' accounts, of which each recent run has one.
        ends = (kind + end for kind in (accounts.AGENT, accounts.VENDOR) for end in ":;")
        rows = snapshot.query(
            query + "(account > ? AND account < ?) OR " * 2 + "account = ?", (*ends, accounts.TAX)
        )
    for row in rows:
        sums.add(*row)
    return sums


def spending(home: Home, payer: str | None = None) -> Spending:
    """With a `payer`, only that agent's own money."""
    sweep(home)
    behind = totals.follow(home)
    with home.store.snapshot() as snapshot:
        spent, balances = totals.spent(snapshot, payer), _balances(snapshot, payer)
        paid_out = totals.earned(snapshot) if payer is None else []
        quotes = {
            each.quote.action: each.quote
            for each in escrow.opened(snapshot)
            if payer in (None, each.quote.payer)
        }
    agents, skills, earned, escrowed = _Sums(), _Sums(), _Sums(), _Sums()
    agents_runs: Counter[tuple[str, str]] = Counter()
    skills_runs: Counter[tuple[str, str]] = Counter()
    for account, code in balances:
        if accounts.kind_of(account) == accounts.AGENT:
            agents.add(accounts.name_of(account), 0, code)
    for name, skill, currency, runs, units in spent:
        agents.add(name, units, currency)
        skills.add(skill, units, currency)
        agents_runs[name, coarse(currency)] += runs
        skills_runs[skill, coarse(currency)] += runs
    for row in paid_out:
        earned.add(*row)
    for id, quote in quotes.items():
        escrowed.add(id, quote.most.units, quote.most.currency)
    existing = {account for account, _ in balances}

    def total(code: str) -> Total:
        runs, spent = sum(n for (_, each), n in agents_runs.items() if each == code), agents.total_in(code)
        held_back = _decimal(spent - earned.total_in(code), code) if payer is None else None
        return Total(code, runs, _decimal(spent, code), _decimal(escrowed.total_in(code), code), held_back)

    def agent(name: str, code: str) -> AgentSpend:
        balance = balances.shown(accounts.agent(name), code)
        return AgentSpend(name, code, agents_runs[name, code], agents.shown(name, code), balance)

    def earner(account: str, code: str) -> Earning:
        return Earning(
            accounts.short(account, existing),
            code,
            earned.shown(account, code),
            balances.shown(account, code),
        )

    def waiting(id: str, code: str) -> Escrowed:
        quote = quotes[id]
        return Escrowed(
            id,
            quote.payer,
            quote.skill,
            code,
            escrowed.shown(id, code),
            None if quote.node else quote.expires,
        )

    return Spending(
        behind,
        [total(code) for code in sorted({code for _, code in agents})],
        agents.top(agent),
        skills.top(lambda name, code: Spend(name, code, skills_runs[name, code], skills.shown(name, code))),
        earned.top(earner),
        escrowed.top(waiting),
    )
