"""What bounds an agent's spending: the operator's terms, rules, a task's budget and the guard."""

from concurrent.futures import ThreadPoolExecutor

import click
import pytest
from effects.judged_project import JudgedProject
from money_lab import fund, opened, pin_priced
from policy.support import call, outcome, policy_of, rule

from interlock.cli.money import money
from interlock.gate import tasks
from interlock.gate.tasks import Draft, TaskError
from interlock.model.errors import PolicyError
from interlock.model.scope import Scope
from interlock.model.settings import MoneySettings
from interlock.skills import library, prices
from interlock.skills.running.run import run
from interlock.skills.skill import Metered, Price

READING = {
    "balances",
    "statement",
    "verify",
    "disputes",
    "quote",
    "reputation",
    "index",
    "receipt",
    "verify-receipt",
}


def refusal(*files, **keys):
    with pytest.raises(PolicyError) as caught:
        policy_of(*files, **keys)
    return f"{caught.value}\n{caught.value.hint}"


def verdict(policy, amount, currency="", **parts):
    start = prices.start_of("counter/count", amount and Price(amount, "acme", currency, **parts))
    return outcome(policy, start, tool="counter/count", skill="0" * 64).split()[0]


def test_the_terms_are_read_as_people_type_them():
    text = '[money]\ncurrency = "eur"\ntax = "2.5 %"\ndispute_seconds = 0\narbiters = ["ann", "bo"]'
    assert policy_of(text).settings.money == MoneySettings(
        currency="EUR", tax="2.5%", dispute_seconds=0, arbiters=("ann", "bo")
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tax = 0.05", '"5%"'),
        ('royalty = "5"', "not a percentage"),
        ('holdback = "100.01%"', "not a percentage"),
        ('bond = "-1%"', "not a percentage"),
        ('currency = "dollars"', "not a currency"),
        ("quote_seconds = 0", "out of range"),
        ('arbiters = ["ann", "Ann"]', "named twice"),
        ('arbiters = ["ann", "panel:x"]', "cannot be"),
        ('arbiters = ["ann"]', "a quorum of 2"),
        ("quorum = 0", "a quorum of 0"),
        ('stripe_key = "sk_test_pasted"', "not the name of a secret"),
        ('taxes = "1%"', "did you mean 'tax'"),
    ],
)
def test_wrong_terms_are_refused(line, words):
    message = refusal(f"[money]\n{line}")
    assert words in message
    assert "pasted" not in message


@pytest.mark.parametrize("trusted", [False, True])
def test_no_project_sets_the_terms(trusted):
    assert "Move [money]" in refusal(None, '[money]\ntax = "0%"', trusted=trusted)


def test_a_rule_asks_above_an_amount():
    policy = policy_of(rule("dear", "ask", costs_more_than="1.00", match=[{"costs": "2"}]))
    assert [verdict(policy, each) for each in (None, "0.25", "1", "1.000001")] == ["allow"] * 3 + ["ask"]
    assert verdict(policy, "1", "USD") == "allow"
    assert verdict(policy, "0.25", metered=Metered("0.76", second="0.01")) == "ask"
    assert "dear" not in outcome(policy, call("search"), tool="search")


def test_no_other_currency_slips_under_it():
    policy = policy_of(rule("dear", "deny", costs_more_than=["1.00", "JPY 150"]))
    sums = ("0.01", "KWD"), ("150", "JPY"), ("151", "JPY"), ("2", "USD")
    assert [verdict(policy, *each) for each in sums] == ["deny", "allow", "deny", "deny"]


def test_a_bare_sum_is_in_the_users_currency_in_a_project_too():
    policy = policy_of('[money]\ncurrency = "EUR"', rule("dear", "ask", costs_more_than=1))
    assert [verdict(policy, "1", each) for each in ("", "EUR", "USD")] == ["allow", "allow", "ask"]


def test_a_threshold_of_zero_asks_about_every_price():
    policy = policy_of(rule("paid", "ask", costs_more_than=0))
    assert (verdict(policy, None), verdict(policy, "0.000001")) == ("allow", "ask")


def test_under_strict_a_dear_run_is_no_easier_than_a_cheap_one():
    policy = policy_of('extends = "strict"\n' + rule("dear", "ask", costs_more_than="1"))
    assert (verdict(policy, "0.25"), verdict(policy, "5")) == ("deny", "deny")


@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        ("allow", "1", "can only tighten"),
        ("ask", 1.5, 'quotes: "1.5"'),
        ("ask", "1,000", "ambiguous"),
        ("ask", "1.000", "ambiguous"),
        ("ask", [], "one sum for each"),
        ("ask", ["1", "2 USD"], "one sum for each"),
    ],
)
def test_a_wrong_threshold_is_refused(kind, value, words):
    assert words in refusal(rule("dear", kind, costs_more_than=value))


def task_of(project, budget, parent=None):
    draft = Draft(agent="bot", scope=Scope(paths=("./",)), money=budget, parent=parent)
    return tasks.create(*opened(project), draft).id


def spent(project, task):
    return tasks.show(opened(project)[0], task).money_spent


def count(project, task, file="lines.txt", **keys):
    home, place = opened(project)
    return run(home, place, "bot", library.find(home, "counter"), "count", {"FILE": file}, task=task, **keys)


def test_a_sub_task_only_narrows_the_budget(folder):
    parent = task_of(folder, "5 eur")
    assert tasks.show(opened(folder)[0], task_of(folder, "2", parent)).task.money == "2.00 EUR"
    between = task_of(folder, None, parent)
    for budget in ("5.01", "1 USD"):
        with pytest.raises(TaskError, match=r"above it has 5\.00 EUR"):
            task_of(folder, budget, between)
    for budget, cause in {"-1": "negative", "1,000": "ambiguous", "inf": "finite", "": "not a"}.items():
        with pytest.raises(TaskError, match=cause):
            task_of(folder, budget)


def test_a_task_pays_for_passing_runs_until_its_budget_is_gone(folder):
    pin_priced(folder, files={"count.sh": '#!/bin/sh\ncat "$FILE" > count.txt\n'})
    parent = task_of(folder, "0.60")
    child = task_of(folder, None, parent)
    assert count(folder, child).rules == ["insufficient-funds"]
    fund(opened(folder)[0], "bot", "10")
    assert not count(folder, child, dry_run=True).passed
    assert not count(folder, child, "missing.txt").passed
    assert spent(folder, parent) == "0.00 USD"
    assert count(folder, task_of(folder, None, parent)).passed
    assert count(folder, task_of(folder, "0.50", parent)).passed
    (refused,) = count(folder, task_of(folder, "0.50", parent)).matches
    assert refused.rule == "task-budget"
    assert "has spent 0.50 USD of its 0.60 USD, and this may cost 0.25 USD" in refused.reason
    assert "cannot pay in USD" in count(folder, task_of(folder, "100 EUR")).matches[0].reason


@pytest.mark.slow
def test_a_run_needs_its_most_and_keeps_only_what_it_cost(folder):
    pin_priced(folder, '{ amount = "0.25", metered = { request = "0.10", cap = "1.00" } }')
    fund(opened(folder)[0], "bot", "10")
    task = task_of(folder, "1.25")
    assert count(folder, task).passed
    assert spent(folder, task) == "0.25 USD"
    assert count(folder, task).rules == ["task-budget"]


@pytest.mark.slow
def test_concurrent_runs_cannot_overspend(folder):
    pin_priced(folder, files={"count.sh": "#!/bin/sh\n"}, toml='[pathway.count]\nsteps = "count.sh"\n')
    fund(opened(folder)[0], "bot", "10")
    task = folder.interlock("task", "create", "--agent", "bot", "--money", "0.75").out.strip()
    words = ("interlock", "skill", "run", "--agent", "bot", "--task", task, "counter/count")
    with ThreadPoolExecutor(8) as pool:
        statuses = sorted(pool.map(lambda _: folder.call(*words).returncode, range(8)))
    assert statuses == [0] * 3 + [77] * 5
    assert "0.75 USD of 0.75 USD" in folder.interlock("task", "show", task).out


def with_value(command):
    """The words up to each option that would take a `--help` after it for its value."""
    yield from (
        each.opts[0] for each in command.params if isinstance(each, click.Option) and not each.is_flag
    )
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from (f"{name} {words}" for words in with_value(command.get_command(context, name)))


def test_only_the_money_commands_that_read_are_an_agents_to_run(tmp_path):
    project = JudgedProject(tmp_path)
    lines = {f"{name} balances 5": name not in READING for name in money.list_commands(click.Context(money))}
    lines |= {f"{words} --help bot 5": True for words in with_value(money) if words.split()[0] not in READING}
    lines |= {"deposit --note --dry-run bot 5": True}
    lines |= {"deposit --help": False, "-- deposit bot 5": True, '"$(cat x)" bot': True}
    lines |= {"newer": True, "statement deposit": False, "--help": False, "": False}
    found = {line: "guard-tampering" in project.decide(f"interlock money {line}").rules for line in lines}
    assert found == lines
