import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from money_lab import fund, held, opened, usd

from interlock.cli.money.typed import read_sum
from interlock.formats.money import MOST_UNITS, Amount
from interlock.model.errors import LimitError
from interlock.settlement import accounts, audit, books, statement
from interlock.settlement.books import AlreadyPostedError, FundsError, MoneyError, Transfer
from interlock.settlement.deposits import deposit

BOT, ACME = accounts.agent("bot"), accounts.vendor("acme")
NAMES = st.text(st.sampled_from("a:/%3A=é\udcff\n") | st.characters(), min_size=1, max_size=6)


@pytest.fixture
def home(folder):
    return opened(folder)[0]


def pay(home, key, text="0.25", source=BOT, target=ACME, **options):
    return books.post(home, "test", "", Transfer.between(key, "payout", source, target, usd(text)), **options)


def test_a_transfer_is_in_its_record_and_moves_balances(home):
    fund(home, "bot", "1")
    pay(home, "first")
    assert held(home) == {BOT: "0.75", ACME: "0.25", accounts.DEPOSITS: "-1.00"}
    assert next(home.ledger.newest()).fields == {
        "money": {"key": "first", "why": "payout", "postings": [[BOT, -25, "USD"], [ACME, 25, "USD"]]}
    }


def test_a_refused_transfer_leaves_no_record_no_key_and_no_change(home):
    def fail(tx):
        raise KeyError("the other half of the work")

    fund(home, "bot", "1")
    pay(home, "first")
    before = held(home), audit.verify(home)
    with pytest.raises(AlreadyPostedError):
        pay(home, "first", "0.01")
    with pytest.raises(FundsError, match=r"bot has 0\.75 USD, and needs 0\.76 USD") as refusal:
        pay(home, "second", "0.76")
    assert "`interlock money deposit bot 0.01 USD`" in refusal.value.hint
    with pytest.raises(KeyError):
        pay(home, "second", also=fail)
    assert (held(home), audit.verify(home)) == before
    pay(home, "second", "0.75")
    assert held(home)[BOT] == "0.00"


def test_a_transfer_balances_in_each_currency_and_is_not_negative():
    with pytest.raises(MoneyError, match="does not balance"):
        Transfer.of("key", "payout", [(BOT, Amount(-25, "USD")), (ACME, Amount(25, "EUR"))])
    with pytest.raises(MoneyError, match="negative"):
        Transfer.between("key", "payout", BOT, ACME, -usd("1"))
    with pytest.raises(MoneyError, match="moves more than"):
        Transfer.between("key", "payout", BOT, ACME, Amount(MOST_UNITS + 1, "USD"))


def test_a_balance_cannot_outgrow_its_column(home):
    fund(home, "bot", "1")
    home.store.write(lambda tx: tx.execute("UPDATE money_balances SET units = ? WHERE units > 0", (10**18,)))
    with pytest.raises(LimitError, match="cannot hold more"):
        fund(home, "bot", "0.01")


def test_of_twenty_at_once_only_those_with_funds_pass(home):
    def attempt(number):
        try:
            return pay(home, f"run {number}")
        except FundsError:
            return None

    fund(home, "bot", "1.25")
    with ThreadPoolExecutor(20) as pool:
        assert sum(index is not None for index in pool.map(attempt, range(20))) == 5
    assert audit.verify(home).transfers == 6


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(NAMES, NAMES)
def test_no_name_reaches_another_account(one, other):
    made = {accounts.agent(one), accounts.vendor(one), accounts.agent(other), accounts.vendor(other)}
    assert len(made) == 2 * len({one, other})
    assert accounts.name_of(accounts.agent(one)) == one
    for account in made:
        assert account.count(":") == 1
        assert not accounts.may_be_negative(account)
        for existing in made, {account}, made - {account}:
            assert accounts.resolve(accounts.short(account, existing), existing) == account


def test_an_agent_cannot_spend_the_earnings_of_a_vendor_with_its_name(home):
    fund(home, "bot", "1")
    pay(home, "first")
    with pytest.raises(FundsError) as refusal:
        pay(home, "second", source=accounts.agent("acme"), target=BOT)
    assert "deposit agent:acme 0.25 USD" in refusal.value.hint


def test_names_and_notes_stay_text_in_a_spreadsheet(home):
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "007", "1e5", "TRUE", 'a,"b"\r\n=1', "a;=1", "\udcff"]
    for name in names:
        deposit(home, accounts.agent(name), usd("1"), note=name)
    statement.write_csv(statement.lines(home), file := io.StringIO())
    rows = list(csv.DictReader(io.StringIO(file.getvalue())))[1::2]
    assert [accounts.name_of(row["account"]) for row in rows] == names
    assert all(
        row["account"].startswith("agent:") and row["description"].startswith("deposit: ") for row in rows
    )
    assert ";=" not in file.getvalue()
    assert len(file.getvalue().encode().splitlines()) == 1 + 2 * len(names)


def test_deposit_correct_and_read_back(folder, home):
    def money(*words, **options):
        return folder.interlock("money", *words, **options)

    assert "new account" in money("deposit", "bot", "12.50", "--reference", "inv-1").err
    assert "used before" in money("deposit", "bot", "12.50", "--reference", "inv-1", status=1).err
    money("withdraw", "bot", "11.25", "--note", "meant 1.25")
    money("deposit", "bot/kwd", "1.005")
    pay(home, "first")
    assert folder.json("money", "balances") == {"bot": "1.00", "acme": "0.25", "bot/KWD": "1.005"}
    lines = folder.json("money", "statement", "bot/USD", "--since", "2020-01-01", "--until", "9999-12-31")
    assert [(line["amount"], line["balance"], line["description"]) for line in lines] == [
        ("12.50", "12.50", "deposit: inv-1"),
        ("-11.25", "1.25", "withdrawal: meant 1.25"),
        ("-0.25", "1.00", "payout"),
    ]
    assert folder.json("money", "verify") == {"records": 4, "transfers": 4, "postings": 8}


@pytest.mark.slow
def test_the_policy_sets_the_currency_and_a_name_finds_its_vendor(folder, home):
    folder.policy('[money]\ncurrency = "JPY"\n')
    for words in ("bot", "500"), ("vendor:acme", "7"), ("acme", "3"), ("bot", "2", "usd"), ("bot", "0"):
        folder.interlock("money", "deposit", *words)
    assert folder.json("money", "balances") == {"bot": "500", "bot/USD": "2.00", "acme": "10"}
    folder.interlock("money", "deposit", "agent:acme", "1")
    shown = folder.json("money", "balances", "--all")
    assert (shown["acme"], shown["vendor:acme"], shown["outside:deposits"]) == ("1", "10", "-511")
    assert folder.json("money", "statement", "--until", "2020-01-01") == []


@pytest.mark.slow
@pytest.mark.parametrize("words", [["1.25 EUR"], ["eur 1.25"], ["1.25eur"], [" 1.25\xa0EUR ", "EUR"]])
def test_an_amount_can_have_its_currency_in_the_same_word(folder, words):
    assert read_sum(*opened(folder), "bot", *words) == ("agent:bot", Amount(125, "EUR"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["1.25 EUR", "USD"], "both EUR and USD"),
        (["1,25 EUR"], "'1,25' is ambiguous"),
        (["-1 EUR"], "is negative"),
        (["-inf"], "not a finite"),
        (["1.25 EUO"], "is not a currency"),
    ],
)
def test_such_a_word_is_refused_with_its_cause(folder, words, cause):
    with pytest.raises(books.MoneyError, match=cause):
        read_sum(*opened(folder), "bot", *words)


def test_deposit_takes_whatever_balances_shows(folder, home):
    fund(home, "operator:é/x", "1")
    fund(home, "bot", "0.000125", "USD-fine")
    fund(home, "bot", "1.000", "KWD")
    pay(home, "tax", source=accounts.agent("operator:é/x"), target=accounts.TAX)
    before = books.balances(home.store)
    for name, amount in folder.json("money", "balances").items():
        folder.interlock("money", "deposit", name, amount)
    assert books.balances(home.store) == [(account, amount + amount) for account, amount in before]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["deposit", "bot", "-5"], "is negative"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (["withdraw", "bot", "--", "-0.25"], "is negative"),
                (["deposit", "bot", "1,000"], "is ambiguous"),
                (["deposit", "bot", "1", "000"], "is not a currency"),
                (["deposit", "bot/EUR", "1", "USD"], "both EUR and USD"),
                (["deposit", "--typo", "1"], "No such option"),
                (["deposit", "", "1"], "1 to 1024 characters"),
                (["deposit", "escrow:1", "1"], "not an agent's or a vendor's"),
                (["withdraw", "outside:deposits", "1"], "not an agent's or a vendor's"),
                (["withdraw", "bot", "1.01"], "has only 1.00 USD"),
                (["withdraw", "bott", "1"], "no account is named 'bott'"),
                (["deposit", "1.00", "bot"], "the account first"),
                (["statement", "nobody"], "no account is named"),
            ]
        ),
    ],
)
def test_a_bad_command_names_its_cause_and_moves_nothing(folder, home, words, cause):
    fund(home, "bot", "1")
    result = folder.interlock("money", *words, status=None)
    assert result.status in (1, 2)
    assert cause in result.err
    assert audit.verify(home).records == 1


def test_reading_empty_books_makes_no_tables(home):
    assert (books.balances(home.store), list(statement.lines(home))) == ([], [])
    assert audit.verify(home) == (0, 0, 0)
    assert not books.in_use(home.store)


def test_a_debt_is_among_the_plain_balances(folder, home):
    pay(home, "chargeback", source=f"outside:owed:{BOT}", target="outside:stripe")
    assert folder.json("money", "balances") == {"outside:owed:agent:bot": "-0.25"}


@pytest.mark.slow
def test_the_table_adds_up_the_accounts_of_single_runs(folder, home):
    fund(home, "bot", "1")
    for digit in "12":
        pay(home, digit, target=accounts.account("holdback", digit * 64))
    table = folder.interlock("money", "balances").out
    assert table.split() == ["bot", "0.50", "USD", "holdback:*", "0.50", "USD"]
