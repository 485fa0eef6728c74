import pytest
from money_lab import fund, opened, usd

from interlock.model.errors import VerificationError
from interlock.settlement import accounts, audit, books, statement
from interlock.settlement.books import Transfer
from interlock.settlement.deposits import deposit

BOT, ACME = accounts.agent("bot"), accounts.vendor("acme")


@pytest.fixture
def home(folder):
    home = opened(folder)[0]
    fund(home, "bot", "1")
    books.post(home, "test", "", Transfer.between("first", "test", BOT, ACME, usd("0.25")))
    assert audit.verify(home) == (2, 2, 4)
    return home


@pytest.mark.parametrize(
    ("key", "postings", "fault"),
    [
        ("new", [[BOT, -25, "USD"], [ACME, 26, "USD"]], "does not balance: its postings add up to 0.01 USD"),
        ("new", [[BOT, -25, "USD"], [ACME, 25, "EUR"]], "does not balance"),
        ("new", [[BOT, -76, "USD"], [ACME, 76, "USD"]], "overdraws agent:bot, to -0.01 USD"),
        ("first", [[BOT, -25, "USD"], [ACME, 25, "USD"]], "a second time: record 1 has the same key"),
        ("new", [["outside:x", -1, "ZZZ"], [ACME, 1, "ZZZ"]], "not a currency"),
        ("new", [[BOT, "-25", "USD"], [ACME, "25", "USD"]], "not well formed"),
    ],
)
def test_the_first_signed_record_that_breaks_a_rule_is_named(home, key, postings, fault):
    for _ in range(2):
        home.ledger.append("test", "", {"money": {"key": key, "why": "test", "postings": postings}})
    with pytest.raises(VerificationError, match=f"^record 2 .*{fault}"):
        audit.verify(home)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        ("UPDATE money_balances SET units = 99 WHERE units = 75", "agent:bot is 0.99 USD, .* gives 0.75 USD"),
        ("DELETE FROM money_balances WHERE units = 25", "vendor:acme is 0.00 USD, .* gives 0.25 USD"),
        ("INSERT INTO money_balances VALUES ('agent:eve', 'USD', 1)", "agent:eve is 0.01 USD"),
        ("DELETE FROM money_keys WHERE key = 'first'", "record 1 could be paid again"),
        ("INSERT INTO money_keys VALUES ('extra')", "'extra' is stored as used"),
        ("DELETE FROM parts WHERE name = 'books'", "agent:bot is 0.00 USD"),
        ("DELETE FROM ledger_records WHERE idx = 0", "record 0 is missing"),
    ],
)
def test_an_edit_of_the_database_is_named(home, edit, fault):
    home.store.write(lambda tx: tx.execute(edit))
    with pytest.raises(VerificationError, match=fault):
        audit.verify(home)


def test_a_record_that_only_mentions_money_moves_none(home):
    home.ledger.append("test", "", {"budget": {"money": "5.00"}})
    assert audit.verify(home) == (3, 2, 4)


def test_erasing_a_deposit_takes_its_note_and_leaves_the_books(folder, home):
    deposit(home, BOT, usd("2"), reference="inv-7", note="from Jo")
    *_, line = statement.lines(home, BOT)
    assert line.description == "deposit: inv-7: from Jo"
    folder.interlock("ledger", "erase", line.action[:12])
    assert list(statement.lines(home, BOT))[-1] == line._replace(description="deposit")
    assert audit.verify(home).transfers == 3
    with pytest.raises(books.AlreadyPostedError):
        deposit(home, BOT, usd("2"), reference="inv-7")


def test_a_balanced_payout_without_a_run_is_named(home):
    books.post(home, "payout", "0" * 64, Transfer.between("unearned", "payout", BOT, ACME, usd("0.25")))
    with pytest.raises(VerificationError, match=r"^record 2 \(payout\)"):
        audit.verify(home)
