"""Whatever is done in whatever order, with processes dying on the way, the books agree with a simple model.

Runs are real, in the sandbox. A crash is a forked process that exits at once, just before or after a commit.
"""

import itertools
import os
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from time import time_ns
from types import SimpleNamespace

import postgres_lab
import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from harness import Project, make_removable
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as explore
from money_lab import opened
from skill_lab import write_skill

from interlock.formats.money import Amount, coarse
from interlock.gate import actions, keys
from interlock.gate.approvals import review
from interlock.gate.keys.files import SigningKey
from interlock.model.errors import InterlockError
from interlock.settlement import accounts, audit, books, credit
from interlock.settlement.deposits import deposit, withdraw
from interlock.settlement.disputes import cases as disputes
from interlock.settlement.disputes.terms import subject_of
from interlock.settlement.spending import spending
from interlock.settlement.sweep import sweep
from interlock.skills import library
from interlock.skills.running import run as skills
from interlock.store import Store, close_all

AGENTS, ARBITERS = ("bot", "acme"), ("ann", "bob", "cy")
"""One agent has a vendor's name."""
# Each splits without a remainder, so the model needs no rounding.
PRICES = {
    "dear": (Decimal("2.00"), "USD", "acme"),
    "tiny": (Decimal("0.002"), "USD", "mite"),
    "yen": (Decimal(200), "JPY", "acme"),
    "asks": (Decimal("4.00"), "USD", "mite"),
}
MINOR = {"USD": Decimal("0.01"), "JPY": Decimal(1)}
TAX, HOLDBACK, BOND = Decimal("0.05"), Decimal("0.1"), Decimal("0.1")
QUOTE_HOURS, WINDOW_HOURS, ARBITRATION_HOURS = 2, 3, 4
# The clock moves by whole hours, so what the test itself takes never decides.
POLICY = f"""
[money]
arbiters = {list(ARBITERS)}
quote_seconds = {QUOTE_HOURS * 3600 - 1800}
dispute_seconds = {WINDOW_HOURS * 3600 - 1800}
arbitration_seconds = {ARBITRATION_HOURS * 3600 - 1800}
"""
PATHWAY = """
[pathway.{name}]
summary = "Work."
inputs = {{ OUT = "string", MODE = "string" }}
steps = ["work.sh"]
produces = ["${{OUT}}"]
destructive = {asks}
price = {{ amount = "{amount}", currency = "{currency}", vendor = "{vendor}" }}
"""
WORK = """#!/bin/sh
[ "$MODE" = idle ] || echo done > "$OUT"
[ "$MODE" != stray ] || echo more > "$OUT.undeclared"
[ "$MODE" != fail ]
"""
OUTCOMES = {"pass": "committed", "stray": "held", "fail": "failed", "idle": "failed"}
DIED, REFUSED = 9, 8

agents, currencies = st.sampled_from(AGENTS), st.sampled_from(list(MINOR))
picks = st.integers(0, 5)
crashes = st.sampled_from([None] * 8 + list(range(6)))
"""The moment of death: 0 is before the first commit, 1 after it, 2 before the second, and so on."""


@dataclass
class Purchase:
    payer: str
    price: Decimal
    currency: str
    vendor: str
    product: str
    id: str = ""
    state: str = "new"
    due: int = 0
    start: object = None
    votes: dict = field(default_factory=dict)

    @property
    def holdback(self):
        return self.price * (1 - TAX) * HOLDBACK


class Model:
    """What each is worth, money and credit together. It shares no code with the books."""

    def __init__(self):
        self.worth, self.spent, self.purchases, self.hour = Counter(), Counter(), [], 0

    def move(self, source, target, amount, currency):
        self.worth[source, currency] -= amount
        self.worth[target, currency] += amount

    def has(self, agent, amount, currency):
        return self.worth[f"agent:{agent}", currency] >= amount

    def those(self, *states):
        return [each for each in self.purchases if each.state in states]

    def fund(self, run):
        self.move(f"agent:{run.payer}", "escrow", run.price, run.currency)
        run.state, run.due = "escrowed", self.hour + QUOTE_HOURS

    def refund(self, run):
        self.move("escrow", f"agent:{run.payer}", run.price, run.currency)
        run.state = "refunded"

    def pay(self, run):
        tax = run.price * TAX
        self.move("escrow", "platform", tax, run.currency)
        self.move("escrow", "holdback", run.holdback, run.currency)
        self.move("escrow", f"vendor:{run.vendor}", run.price - tax - run.holdback, run.currency)
        self.spent[f"agent:{run.payer}", run.currency] += run.price
        run.state, run.due = "paid", self.hour + WINDOW_HOURS

    def dispute(self, run):
        self.move(f"agent:{run.payer}", "bond", run.price * BOND, run.currency)
        run.state, run.due = "disputed", self.hour + ARBITRATION_HOURS

    def end(self, run, how="by time"):
        payer, vendor = f"agent:{run.payer}", f"vendor:{run.vendor}"
        self.move("holdback", payer if how == "upheld" else vendor, run.holdback, run.currency)
        if run.state == "disputed":
            self.move("bond", vendor if how == "rejected" else payer, run.price * BOND, run.currency)
        self.spent[payer, run.currency] += {"upheld": -run.holdback, "rejected": run.price * BOND}.get(how, 0)
        run.state = "ended"

    def wait(self, hours):
        self.hour += hours
        for run in self.those("escrowed", "paid", "disputed"):
            if run.due <= self.hour:
                (self.refund if run.state == "escrowed" else self.end)(run)


def die_at(moment):
    transact, moments = Store._transact, itertools.count()

    def step():
        if next(moments) == moment:
            os._exit(DIED)

    def dying(store, batch):
        step()
        outcomes = transact(store, batch)
        step()
        return outcomes

    Store._transact = dying


def attempt(work, crash):
    """Whether it succeeded, or None if its process died first."""
    if crash is None:
        try:
            work()
        except InterlockError:
            return False
        return True
    if not (child := os.fork()):
        try:
            die_at(crash)
            os._exit(0 if attempt(work, None) else REFUSED)
        finally:
            traceback.print_exc()
            os._exit(1)
    return {0: True, REFUSED: False, DIED: None}[os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])]


class Market(RuleBasedStateMachine):
    def __init__(self, root, database, seen):
        super().__init__()
        self.project, self.model, self.seen = Project(root), Model(), seen
        self.stack, self.serials = ExitStack(), itertools.count()
        self.stack.callback(make_removable, root)
        self.project.policy(POLICY)
        self.stack.enter_context(postgres_lab.of_kind(database, self.project.state))
        self.stack.callback(close_all)
        clock = SimpleNamespace(time_ns=lambda: time_ns() + self.model.hour * 3600 * 10**9)
        patch = self.stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(actions, "time", clock)
        patch.setattr("interlock.ledger.writer.time", clock)
        patch.setattr("interlock.settlement.totals.TRANSFERS_AT_ONCE", 7)
        toml = "".join(
            PATHWAY.format(
                name=name, asks=str(name == "asks").lower(), amount=amount, currency=currency, vendor=vendor
            )
            for name, (amount, currency, vendor) in PRICES.items()
        )
        self.project.interlock("skill", "add", write_skill(root / "shop", toml, {"work.sh": WORK}))
        self.home, self.place = opened(self.project)
        self.pinned = library.find(self.home, "shop")
        for name in ARBITERS:
            (file := root / name).touch(0o600)
            form = forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption()
            file.write_bytes(Ed25519PrivateKey.generate().private_bytes(*form))
            keys.add(self.home, self.place, name, SigningKey(str(file)).blob)
        self.is_sound = False

    def attempt(self, name, work, crash):
        self.is_sound = False
        if (result := attempt(work, crash)) is None:
            sweep(self.home)
        self.seen[name, {True: "done", False: "refused", None: "died"}[result]] += 1
        return result

    def once(self, name, work, crash, is_possible):
        """After a crash it is tried again, as a user would. Either way it must happen just once."""
        if (result := self.attempt(name, work, crash)) is None:
            attempt(work, None)
        else:
            assert result == is_possible
        return is_possible

    def pick(self, index, *states):
        found = self.model.those(*states)
        return found[-1 - index % len(found)]

    def has_landed(self, run):
        return (self.project / run.product).exists()

    @initialize(pathways=st.permutations(list(PRICES)))
    def begin(self, pathways):
        """With a run in each open state, so that every rule can apply from the first step."""
        self.deposit("bot", "USD", 1400, None)
        self.deposit("bot", "JPY", 650, None)
        for pathway, mode in zip(pathways, ("pass", "pass", "stray", "stray"), strict=True):
            self.purchase("bot", pathway, mode, None)
        self.dispute(0, None)

    @rule(agent=agents, currency=currencies, units=st.sampled_from([1, 199, 200, 900]), crash=crashes)
    def deposit(self, agent, currency, units, crash):
        reference = f"transfer {next(self.serials)}"

        def work():
            deposit(self.home, accounts.agent(agent), Amount(units, currency), reference=reference)

        self.once("deposit", work, crash, True)
        assert not attempt(work, None)
        self.model.move("outside", f"agent:{agent}", units * MINOR[currency], currency)

    @rule(agent=agents, units=st.sampled_from([1, 150, 5000]), crash=crashes)
    def withdraw(self, agent, units, crash):
        account, amount, reference = accounts.agent(agent), Amount(units, "USD"), str(next(self.serials))
        attempt(lambda: credit.give_back(self.home, account, "USD"), None)
        is_covered = self.model.has(agent, units * MINOR["USD"], "USD")
        if self.once(
            "withdraw", lambda: withdraw(self.home, account, amount, reference=reference), crash, is_covered
        ):
            self.model.move(f"agent:{agent}", "outside", units * MINOR["USD"], "USD")

    @rule(agent=agents, units=st.sampled_from([1, 100, 5000]), crash=crashes)
    def buy_credit(self, agent, units, crash):
        """It changes nobody's worth."""
        self.attempt(
            "credit", lambda: credit.buy(self.home, accounts.agent(agent), Amount(units, "USD")), crash
        )

    def purchase(self, agent, pathway, mode, crash, *, is_approved=True):
        run = Purchase(agent, *PRICES[pathway], f"product-{next(self.serials)}")
        inputs, can_pay = {"OUT": run.product, "MODE": mode}, self.model.has(agent, run.price, run.currency)

        def start():
            return skills.run(self.home, self.place, agent, self.pinned, pathway, inputs)

        def work():
            assert start().outcome == (OUTCOMES[mode] if can_pay else "denied")

        if pathway == "asks" and can_pay:
            asked = start()
            assert asked.outcome == "asked"
            if not is_approved:
                return
            review.approve(self.home, self.place, asked.id)
        result = self.attempt(mode if can_pay else "unfunded", work, crash)
        assert result is not False
        newest = actions.select(self.home.store, "agent = ? ORDER BY serial DESC LIMIT 1", agent)
        known = [each.id for each in self.model.purchases]
        if not can_pay or not newest or newest[0].id in known:
            assert not self.has_landed(run)
            return
        run.id, run.start = newest[0].id, start
        self.model.purchases.append(run)
        self.model.fund(run)
        # After a crash, the workspace says whether the payer got the work.
        assert self.has_landed(run) in ({mode == "pass"} if result else {mode == "pass", False})
        if self.has_landed(run):
            self.model.pay(run)
        elif newest[0].state != "held":
            self.model.refund(run)

    @rule(pathway=st.sampled_from(list(PRICES)), crash=crashes)
    def run_well(self, pathway, crash):
        self.purchase("bot", pathway, "pass", crash)

    @rule(pathway=st.sampled_from(list(PRICES)), crash=crashes)
    def run_into_a_hold(self, pathway, crash):
        self.purchase("bot", pathway, "stray", crash)

    @rule(
        agent=agents,
        pathway=st.sampled_from(list(PRICES)),
        mode=st.sampled_from(list(OUTCOMES)),
        crash=crashes,
    )
    def run_anyhow(self, agent, pathway, mode, crash):
        self.purchase(agent, pathway, mode, crash)

    @precondition(lambda self: self.model.has("bot", *PRICES["asks"][:2]))
    @rule()
    def leave_a_question(self):
        self.purchase("bot", "asks", "pass", None, is_approved=False)

    @precondition(lambda self: self.model.those("escrowed"))
    @rule(index=picks, answer=st.sampled_from(["approve", "approve a part", "reject"]), crash=crashes)
    def answer_a_hold(self, index, answer, crash):
        run = self.pick(index, "escrowed")
        product = str(self.project / run.product)
        approve = partial(review.approve, self.home, self.place, run.id)
        assert not attempt(partial(approve, [product]), None)
        answers = {
            "approve": approve,
            "approve a part": partial(approve, [f"{product}.undeclared"]),
            "reject": partial(review.reject, self.home, run.id),
        }
        self.once(answer, answers[answer], crash, True)
        assert self.has_landed(run) == (answer != "reject")
        (self.model.refund if answer == "reject" else self.model.pay)(run)

    @precondition(lambda self: self.model.those("escrowed"))
    @rule(index=picks, crash=crashes)
    def try_a_held_run_again(self, index, crash):
        """It is still one purchase."""
        assert self.attempt("retry", self.pick(index, "escrowed").start, crash) is not False

    @precondition(lambda self: self.model.those("refunded", "paid", "ended"))
    @rule(index=picks, approves=st.booleans())
    def answer_too_late(self, index, approves):
        run = self.pick(index, "refunded", "paid", "ended")
        work = (
            partial(review.approve, self.home, self.place) if approves else partial(review.reject, self.home)
        )
        assert not self.attempt("late answer", partial(work, run.id), None)
        assert self.has_landed(run) == (run.state != "refunded")

    @precondition(lambda self: self.model.those("paid"))
    @rule(index=picks, crash=crashes)
    def dispute(self, index, crash):
        run = self.pick(index, "paid")

        def work():
            disputes.open(self.home, self.place, run.id, "It is wrong.")

        if self.once("dispute", work, crash, self.model.has(run.payer, run.price * BOND, run.currency)):
            self.model.dispute(run)

    @precondition(lambda self: self.model.those("disputed", "ended", "refunded"))
    @rule(index=picks)
    def dispute_too_late(self, index):
        run = self.pick(index, "disputed", "ended", "refunded")
        assert not self.attempt(
            "late dispute", lambda: disputes.open(self.home, self.place, run.id, "Again."), None
        )

    @precondition(lambda self: self.model.those("disputed"))
    @rule(
        index=picks,
        outcome=st.sampled_from(["upheld", "rejected"]),
        voters=st.lists(st.sampled_from(ARBITERS), min_size=2, max_size=3),
        crash=crashes,
    )
    def vote(self, index, outcome, voters, crash):
        run = self.pick(index, "disputed")
        id = disputes.get(self.home, run.id).id
        for name in voters:

            def work(name=name):
                evidence = keys.sign_here(
                    self.home, id, subject_of(id, outcome), str(self.project.root / name)
                )
                disputes.vote(self.home, id, outcome, evidence)

            if self.once("vote", work, crash, run.state == "disputed" and name not in run.votes):
                run.votes[name] = outcome
                if list(run.votes.values()).count(outcome) == 2:
                    self.seen["ruling", outcome] += 1
                    self.model.end(run, outcome)

    @precondition(lambda self: self.model.those("escrowed", "paid", "disputed"))
    @rule(hours=st.sampled_from([1, 1, 2, 4]), crash=crashes)
    def wait(self, hours, crash):
        held = self.model.those("escrowed")
        self.model.wait(hours)
        for run in held:
            if run.state == "refunded":  # before any sweep has seen it
                self.attempt("expired", lambda run=run: review.approve(self.home, self.place, run.id), None)
                assert not self.has_landed(run)
        assert self.attempt("sweep", lambda: sweep(self.home), crash) is not False

    @invariant()
    def the_books_agree_with_the_model(self):
        worth, sums = Counter(), Counter()
        for account, amount in books.balances(self.home.store):
            kind = account.partition(":")[0]
            assert amount.units >= 0 or kind in ("outside", "exchange"), account
            sums[amount.currency] += amount.units
            worth[account if kind in ("agent", "vendor") else kind, coarse(amount.currency)] += Decimal(
                amount.decimal
            )
        assert not any(sums.values())
        assert worth == self.model.worth
        self.is_sound = True

    @rule(crash=crashes)
    def look_at_the_page(self, crash):
        self.attempt("look", partial(spending, self.home), crash)
        while (shown := spending(self.home)).behind:
            pass
        worth = self.model.worth
        for line in shown.agents.lines:
            account, paid = f"agent:{line.name}", self.model.those("paid", "disputed", "ended")
            assert Decimal(line.balance) == worth[account, line.currency]
            assert Decimal(line.spent) == self.model.spent[account, line.currency]
            assert line.runs == sum((run.payer, run.currency) == (line.name, line.currency) for run in paid)
        assert all(line.earned == line.balance for line in shown.earnings.lines)
        for total in shown.totals:
            assert Decimal(total.escrow) == worth["escrow", total.currency]
            assert Decimal(total.held_back) == worth["holdback", total.currency]

    def finish(self):
        self.model.wait(100)
        sweep(self.home)
        self.the_books_agree_with_the_model()
        assert not [
            name
            for name, _ in books.balances(self.home.store)
            if name.startswith(("escrow", "holdback", "bond"))
        ]
        for run in self.model.purchases:
            kinds = Counter(record.kind for record in self.home.ledger.of_action(run.id))
            assert kinds["payout"] == kinds["release"] + kinds["ruling"] == self.has_landed(run)
            assert kinds["payout"] + kinds["refund"] == kinds["escrow"] <= 1
        self.look_at_the_page(None)
        audit.verify(self.home)

    def teardown(self):
        with self.stack:
            if self.is_sound:
                self.finish()


def explored(tmp_path, database, examples, steps):
    seen, roots = Counter(), (tmp_path / str(number) for number in itertools.count())
    how = settings(
        max_examples=examples,
        stateful_step_count=steps,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],  # shrinking would take hours
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    explore(lambda: Market(next(roots), database, seen), settings=how)
    return seen


def test_a_few_histories(tmp_path):
    explored(tmp_path, "sqlite", 3, 15)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_many_histories(tmp_path, database):
    seen = explored(tmp_path, database, 25, 40)
    reached = {name for name, _ in seen}
    assert reached >= {"fail", "unfunded", "approve", "reject", "expired", "ruling", "credit", "withdraw"}


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_crash_at_each_commit_of_each_step(tmp_path, database):
    market = Market(tmp_path / "market", database, seen := Counter())
    try:
        for crash in itertools.count():
            pathway, before = list(PRICES)[crash % len(PRICES)], seen.copy()
            hold, pay = (partial(market.purchase, "bot", pathway, mode, None) for mode in ("stray", "pass"))
            steps = [partial(market.deposit, "bot", currency, 10_000, crash) for currency in MINOR]
            steps += [partial(market.purchase, "bot", pathway, mode, crash) for mode in OUTCOMES]
            steps += [hold, partial(market.try_a_held_run_again, 0, crash)]
            steps += [partial(market.answer_a_hold, 0, "approve", crash)]
            steps += [hold, partial(market.answer_a_hold, 0, "reject", crash)]
            for outcome, voters in ("upheld", ARBITERS), ("rejected", ARBITERS), ("upheld", ARBITERS[:1]):
                steps += [
                    pay,
                    partial(market.dispute, 0, crash),
                    partial(market.vote, 0, outcome, voters, crash),
                ]
            steps += [hold, pay, partial(market.wait, ARBITRATION_HOURS, crash)]
            for step in steps:
                step()
                market.the_books_agree_with_the_model()
            if not any(how == "died" for _, how in seen - before):
                break
    finally:
        market.teardown()
    died = {name for name, how in seen if how == "died"}
    assert died == {*OUTCOMES, "deposit", "retry", "approve", "reject", "dispute", "vote", "sweep"}
