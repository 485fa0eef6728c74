"""The Stripe rail, through Stripe's own client and against the stand-in."""

import json
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gateway_lab import Gateway
from harness import Project
from hypothesis import given, settings
from hypothesis import strategies as st
from keeping_lab import back_up, restore
from money_lab import fund, held, opened, pin_priced, usd
from stripe_lab import KEY, SIGNING_SECRET, StandIn, set_up

from interlock.formats.money import Amount, fine
from interlock.gate import actions
from interlock.gate.access import secrets
from interlock.gate.admit import set_halted
from interlock.gate.outbox import waking
from interlock.gate.outbox.queue import PAYMENTS, Outbox
from interlock.model.errors import InterlockError, VerificationError
from interlock.model.settings import MoneySettings
from interlock.settlement import audit, books, credit
from interlock.settlement.books import FundsError, MoneyError, Transfer
from interlock.settlement.deposits import deposit, withdraw
from interlock.settlement.rails import api, payments, webhooks
from interlock.settlement.rails.objects import API_VERSION
from interlock.settlement.rails.reconcile import reconcile
from interlock.settlement.rails.sending import Sender
from interlock.settlement.rails.units import from_stripe, to_stripe

BOT, ACME, OWED = "agent:bot", "vendor:acme", "outside:owed:agent:bot"
NAMES = MoneySettings(stripe_key="stripe-key", stripe_webhook="stripe-webhook")


class Lab:
    def __init__(self, project, stripe):
        self.project, self.stripe = project, stripe
        self.home, self.place = set_up(project, stripe)
        deposit(self.home, ACME, usd("10"))

    @property
    def sender(self):
        return Sender(self.home, "stripe-key")

    def top_up(self, text="5", card="pm_card_visa", **options):
        return self.sender.top_up(BOT, usd(text), card, **options)

    def transfer(self, text="4", *faults, **options):
        self.stripe.faults += faults
        return self.sender.transfer(ACME, usd(text), "acct_acme", **options)

    def hear(self, event):
        return webhooks.receive(self.home, NAMES, *event)

    def tell(self, about):
        return self.hear(self.stripe.event(about))

    def has(self, account):
        return held(self.home).get(account, "0.00")

    def problems(self):
        return [each.problem for each in reconcile(self.sender.mirror).differences]

    def agrees(self):
        audit.verify(self.home)
        return self.problems() == []

    def store(self, name, value):
        secrets.set_secret(self.home, self.place, name, value.encode())


@pytest.fixture
def stripe():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def lab(folder, stripe, monkeypatch):
    stripe.confine(monkeypatch)
    return Lab(folder, stripe)


def later(monkeypatch, hours):
    now = actions.now_ms
    monkeypatch.setattr(actions, "now_ms", lambda: now() + hours * 3_600_000)


def test_the_lab_lets_nothing_but_the_stand_in_be_called(lab):
    with socket.create_server(("127.0.0.1", 0)) as other:
        lab.store("stripe-address", f"http://127.0.0.1:{other.getsockname()[1]}")
        with pytest.raises(api.StripeError, match="could not be reached"):
            lab.top_up()
        assert lab.stripe.escapes.pop() == other.getsockname()


@pytest.mark.parametrize(
    ("text", "currency", "units"),
    [
        ("10.99", "USD", 1099),
        ("500", "JPY", 500),
        ("5", "ISK", 500),
        ("5000000", "IDR", 500_000_000),
        ("700", "MGA", 700),
        ("5.120", "KWD", 5120),
        ("10.45", "HUF", 1045),
    ],
)
def test_amounts_are_counted_as_stripe_counts_them(text, currency, units):
    amount = Amount.parse(text, currency)
    assert (to_stripe(amount), from_stripe(units, currency.lower())) == (units, amount)


@pytest.mark.parametrize(
    ("text", "currency", "cause"),
    [
        ("5.124", "KWD", "0.010 KWD"),
        ("7.50", "MGA", "1.00 MGA"),
        ("0", "USD", "positive"),
        ("10000000000", "USD", "twelve digits"),
        ("5", "UGX", "both with no decimals and with two"),
        ("5", "IQD", "does not take"),
    ],
)
def test_an_amount_is_never_rounded(text, currency, cause):
    with pytest.raises(MoneyError) as refused:
        to_stripe(Amount.parse(text, currency))
    assert cause in f"{refused.value} {refused.value.hint}"


def test_top_up_transfer_and_refund(lab):
    assert lab.top_up(customer="cus_1").payment.state == lab.transfer().payment.state == "done"
    assert lab.sender.refund(BOT, usd("2")).payment.state == "done"
    lab.sender.top_up(BOT, Amount(700, "ISK"), "pm_card_visa")
    assert (lab.has(BOT), lab.has(ACME), held(lab.home, "ISK")[BOT]) == ("3.00", "6.00", "700")
    assert [each["form"]["amount"] for each in lab.stripe.posts()] == ["500", "400", "200", "70000"]
    assert {each["headers"]["stripe-version"] for each in lab.stripe.requests} == {API_VERSION}
    lab.stripe.page = 1
    assert lab.agrees()


def test_only_what_is_there_can_leave(lab):
    lab.top_up()
    fund(lab.home, "bot", "100")
    with pytest.raises(FundsError):
        lab.transfer("10.01")
    with pytest.raises(MoneyError, match="left to refund"):
        lab.sender.refund(BOT, usd("5.01"))
    with pytest.raises(MoneyError, match="not a vendor's"):
        lab.sender.transfer(BOT, usd("1"), "acct_acme")
    set_halted(lab.home, lab.place, halted=True)
    with pytest.raises(MoneyError, match="halted"):
        lab.transfer()
    assert len(lab.stripe.posts()) == 1


def test_key_and_parameters_are_durable_before_anything_is_sent(lab):
    found = []
    lab.stripe.on_request = lambda method, _: (
        method == "POST"
        and found.append((*Outbox(lab.home.store).messages(PAYMENTS, "waiting"), lab.has(ACME)))
    )
    lab.transfer()
    ((message, balance),), (post,) = found, lab.stripe.posts()
    assert (message.id, balance) == (post["headers"]["idempotency-key"], "6.00")
    assert json.loads(message.body)["parameters"]["amount"] == 400


def test_a_refusal_gives_the_money_back(lab):
    lab.stripe.available = 0
    refused, declined = lab.transfer(), lab.top_up(card="pm_card_chargeDeclined")
    assert "insufficient" in refused.problem
    assert refused.payment.state == declined.payment.state == "failed"
    assert (lab.has(ACME), lab.has(BOT)) == ("10.00", "0.00")
    assert lab.agrees()


@pytest.mark.parametrize(
    "fault",
    ["drop", "lose", pytest.param("stall", marks=pytest.mark.slow), "garble", "500-done", 409, 429, 503],
)
def test_an_unknown_outcome_ends_in_one_payment(lab, fault, monkeypatch):
    with monkeypatch.context() as impatient:
        if fault == "stall":
            impatient.setattr(api, "SECONDS", 1)
        assert lab.transfer("4", fault).payment.state == "unknown"
    assert (lab.has(ACME), lab.has(payments.SENDING)) == ("6.00", "4.00")
    lab.sender.resume(now=True)
    assert (len(lab.stripe.all("transfers")), lab.has(ACME), lab.has(payments.SENDING)) == (1, "6.00", "0.00")
    assert len({each["headers"]["idempotency-key"] for each in lab.stripe.posts()}) == 1
    assert lab.agrees()


def test_asking_again_does_not_pay_again(lab):
    lab.transfer("4", "drop", reference="invoice 7")
    with pytest.raises(MoneyError, match="may have been made already"):
        lab.transfer()
    lab.sender.resume(now=True)
    assert lab.transfer(reference="invoice 7").payment.state == "done"
    with pytest.raises(MoneyError, match="reference was used"):
        lab.transfer("1", reference="invoice 7")
    assert len(lab.stripe.all("transfers")) == 1


def test_a_refused_retry_says_nothing_of_the_first_attempt(lab):
    lab.transfer("4", "500", 400)
    lab.sender.resume(now=True)
    assert lab.has(payments.SENDING) == "4.00"


def test_a_stored_refusal_ends_a_payment_whose_answer_was_lost(lab):
    lab.stripe.available = 0
    lab.transfer("4", "lose")
    lab.sender.resume(now=True)
    assert (lab.has(ACME), lab.has(payments.SENDING)) == ("10.00", "0.00")


def test_a_stored_500_is_given_up_and_booked_if_it_took_effect_after_all(lab, monkeypatch):
    lab.transfer("4", "500")
    lab.sender.resume(now=True)
    assert lab.problems() == ["unknown in the books, not at Stripe"]
    later(monkeypatch, 13)
    lab.sender.resume(now=True)
    assert (lab.has(ACME), len(lab.stripe.posts())) == ("10.00", 2)
    lab.stripe.keys.clear()
    (_, made), _ = lab.stripe.write("transfers", "its own", lab.stripe.posts()[0]["form"], None)
    lab.tell(made)
    assert lab.has(ACME) == "6.00"
    assert lab.agrees()


@pytest.mark.parametrize(("fault", "made", "left"), [("lose", 1, "6.00"), ("drop", 0, "10.00")])
def test_a_key_that_stripe_may_have_forgotten_is_not_sent(lab, monkeypatch, fault, made, left):
    lab.transfer("4", fault)
    later(monkeypatch, 25)
    lab.stripe.keys.clear()
    lab.sender.resume()
    assert (len(lab.stripe.posts()), len(lab.stripe.all("transfers")), lab.has(ACME)) == (1, made, left)


def test_a_card_that_needs_its_holder_is_not_money_yet(lab):
    assert "--return-url" in lab.top_up(card="pm_card_threeDSecure2Required").problem
    sent = lab.top_up(card="pm_card_threeDSecure2Required", return_url=lab.stripe.url)
    assert (sent.payment.state, lab.has(BOT), "client_secret" in sent.link) == ("waiting", "0.00", True)
    assert "hush" not in repr(list(lab.home.ledger.newest()))
    lab.stripe.succeed(intent := lab.stripe.all("payment_intents")[-1])
    lab.tell(intent)
    assert lab.has(BOT) == "5.00"


def test_webhooks_may_come_twice_and_out_of_order(lab):
    lab.top_up(card="pm_card_slow")
    (intent,) = lab.stripe.all("payment_intents")
    events = [lab.stripe.event(intent)]
    lab.stripe.succeed(intent)
    events += [lab.stripe.event(intent), lab.stripe.event(lab.stripe.refund(intent, 100))]
    for event in events[::-1] * 2:
        assert lab.hear(event)
        assert lab.has(BOT) == "4.00"
    assert lab.agrees()


def test_a_webhook_must_be_signed_fresh_and_of_this_mode_and_account(lab):
    lab.top_up(card="pm_card_slow")
    lab.stripe.succeed(intent := lab.stripe.all("payment_intents")[0])
    event, calls = lab.stripe.event, len(lab.stripe.requests)
    body, signature = event(intent)
    for bad in (
        event(intent, secret="whsec_other"),
        event(intent, age=301),
        (body + b" ", signature),
        (b"\xff", signature),
        (body, ""),
        (body, "t=1,v1=é"),
        (body, signature.replace("v1=", "v0=")),
    ):
        with pytest.raises(webhooks.WebhookError):
            lab.hear(bad)
    for idle in event(intent, livemode=True), event(intent, account="acct_1"), event({"object": "customer"}):
        assert not lab.hear(idle)
    assert (lab.has(BOT), len(lab.stripe.requests)) == ("0.00", calls)


def test_an_event_about_something_with_no_id_is_taken_and_ignored(lab):
    assert lab.tell({"object": "invoice", "id": None}) is False


def test_a_chargeback_of_spent_money_is_a_debt_until_it_is_won(lab):
    lab.top_up()
    withdraw(lab.home, BOT, usd("3"))
    (intent,) = lab.stripe.all("payment_intents")
    lab.tell(lab.stripe.dispute(intent, "warning_needs_response"))
    assert lab.has(BOT) == "2.00"
    lab.tell(dispute := lab.stripe.dispute(intent))
    assert (lab.has(BOT), lab.has(OWED)) == ("0.00", "-3.00")
    lab.top_up("1")
    assert (lab.has(BOT), lab.has(OWED)) == ("0.00", "-2.00")
    fund(lab.home, "bot", "2")
    with pytest.raises(FundsError):
        lab.sender.refund(BOT, usd("1"))
    lab.stripe.win(dispute)
    lab.tell(dispute)
    assert (lab.has(BOT), lab.has(OWED)) == ("5.00", "0.00")
    assert lab.agrees()


def spend(lab, amount):
    transfer = Transfer.between(os.urandom(8).hex(), "escrow", BOT, ACME, amount)
    books.post(lab.home, "spent", "0" * 64, transfer)


def test_what_an_account_owes_cannot_be_spent_as_money_or_as_credit(lab):
    lab.top_up()
    credit.buy(lab.home, BOT, usd("1"))
    spend(lab, usd("4"))
    lab.tell(lab.stripe.dispute(lab.stripe.all("payment_intents")[0]))
    with pytest.raises(FundsError):
        spend(lab, Amount(1, fine("USD")))
    fund(lab.home, "bot", "4")
    with pytest.raises(FundsError, match=r"has 0\.00 USD after its debt of 5\.00 USD") as refusal:
        spend(lab, usd("0.25"))
    assert "deposit bot 0.25 USD" in refusal.value.hint
    fund(lab.home, "bot", "0.25")
    spend(lab, usd("0.25"))
    credit.give_back(lab.home, BOT, "USD")
    withdraw(lab.home, BOT, usd("1"))
    assert (lab.has(BOT), lab.has(OWED), lab.agrees()) == ("4.00", "-5.00", True)


def test_a_debt_does_not_keep_a_second_chargeback_out_of_the_books(lab):
    lab.top_up("5"), lab.top_up("2")
    spend(lab, usd("7"))
    first, second = lab.stripe.all("payment_intents")
    lab.tell(lab.stripe.dispute(first))
    fund(lab.home, "bot", "2")
    lab.tell(lab.stripe.dispute(second))
    assert (lab.has(BOT), lab.has(OWED), lab.agrees()) == ("0.00", "-5.00", True)


def test_repeating_a_command_whose_answer_was_lost_does_not_pay_again(lab):
    assert lab.transfer("4", "lose").payment.state == "unknown"
    with pytest.raises(MoneyError, match="nothing new was sent"):
        lab.transfer("4")
    assert len(lab.stripe.all("transfers")) == 1
    assert (lab.transfer("4").payment.state, lab.has(ACME)) == ("done", "2.00")


def test_reconcile_lists_each_difference_and_changes_nothing(lab):
    lab.top_up()
    lab.transfer()
    lab.sender.refund(BOT, usd("1"))
    lab.stripe.all("transfers")[0]["amount_reversed"] = 1
    lab.stripe.all("refunds")[0]["status"] = "failed"
    lab.stripe.refund(lab.stripe.all("payment_intents")[0], 30)
    lab.stripe.add("transfers", "tr", amount=9, currency="usd", amount_reversed=0)
    result = reconcile(lab.sender.mirror)
    assert [(each.kind, each.problem, each.books, each.stripe) for each in result.differences] == [
        ("transfer", "the amounts differ", "-4.00", "-3.99"),
        ("refund", "not in the books", "0.00", "-0.30"),
        ("refund", "done in the books, failed at Stripe", "-1.00", "0.00"),
        ("total", "the totals differ", "0.00", "0.71"),
    ]
    assert (result.agreed, result.unrelated, lab.has(BOT)) == (1, 1, "4.00")
    lab.sender.mirror.catch_up(whole=True)
    assert (lab.has(BOT), lab.has(ACME)) == ("4.70", "6.01")
    assert lab.agrees()
    lab.stripe.objects["transfers"].clear()
    assert lab.problems() == ["done in the books, not at Stripe", "the totals differ"]


def test_concurrent_webhooks_book_once(lab):
    lab.top_up()
    event = lab.stripe.event(lab.stripe.refund(lab.stripe.all("payment_intents")[0], 100))
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(lab.hear, [event] * 6))
    assert lab.has(BOT) == "4.00"
    assert lab.agrees()


@pytest.mark.parametrize("change", ["UPDATE stripe_payments SET moved = 0", "DELETE FROM stripe_payments"])
def test_verify_notices_a_changed_payment(lab, change):
    lab.top_up()
    lab.home.store.write(lambda tx: tx.execute(change))
    with pytest.raises(VerificationError, match="payment"):
        audit.verify(lab.home)


def test_the_environment_cannot_redirect_a_call(lab, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login eve password other\n")
    secrets.remove_secret(lab.home, lab.place, "stripe-proxy")
    with StandIn() as other:
        for name in "http_proxy", "HTTP_PROXY", "ALL_PROXY", "STRIPE_API_BASE":
            monkeypatch.setenv(name, other.url)
        for name, value in {"no_proxy": "", "NO_PROXY": "", "NETRC": str(tmp_path / "netrc")}.items():
            monkeypatch.setenv(name, value)
        assert lab.top_up().payment.state == "done"
        assert not other.requests


def test_a_live_key_goes_to_no_stand_in_and_modes_do_not_mix(lab):
    lab.top_up()
    lab.store("stripe-address", lab.stripe.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(InterlockError, match="only as http"):
        api.Stripe(lab.home, "stripe-key")
    lab.store("stripe-address", lab.stripe.url)
    lab.store("live", KEY.replace("test", "live"))
    with pytest.raises(InterlockError, match="only with a test key"):
        api.Stripe(lab.home, "live")
    lab.home.store.write(lambda tx: tx.execute("UPDATE stripe_payments SET mode = 'live'"))
    with pytest.raises(MoneyError, match="live mode"):
        lab.transfer()


def test_no_part_of_a_key_is_kept_or_shown(lab, caplog):
    caplog.set_level("DEBUG")
    lab.stripe.on_request = lambda method, _: method == "POST" and setattr(lab.stripe, "key", "rolled")
    sent = lab.transfer()
    assert sent.problem == "Stripe answered 401: it does not accept the key for this"
    kept = b"".join(each.read_bytes() for each in lab.project.state.iterdir() if each.is_file())
    assert b"sk_test_" not in kept
    assert KEY not in caplog.text


_FAULTS = st.sampled_from([None, "drop", "lose", "500", "500-done", "garble", 429])
_STEPS = st.tuples(st.sampled_from(["top_up", "transfer", "refund", "resume", "tell", "dispute"]), _FAULTS)


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(_STEPS, min_size=5, max_size=12))
def test_any_run_of_faults_ends_with_both_sides_equal(tmp_path_factory, steps):
    with StandIn() as stripe, pytest.MonkeyPatch.context() as patch:
        stripe.confine(patch)
        lab = Lab(Project(tmp_path_factory.mktemp("faults")), stripe)
        lab.top_up()
        run = {
            "top_up": lambda: lab.top_up("1"),
            "transfer": lab.transfer,
            "refund": lambda: lab.sender.refund(BOT, usd("1")),
            "resume": lambda: lab.sender.resume(now=True),
            "tell": lambda: [
                lab.tell(each) for name in reversed(stripe.objects) for each in stripe.all(name)
            ],
            "dispute": lambda: stripe.dispute(stripe.all("payment_intents")[-1]),
        }
        for step, fault in steps:
            stripe.faults[:] = [fault]
            try:
                run[step]()
            except MoneyError:
                audit.verify(lab.home)
        later(patch, 25)
        stripe.keys.clear()
        lab.sender.mirror.catch_up(whole=True)
        lab.sender.resume(now=True)
        made = [each for name in ("payment_intents", "transfers", "refunds") for each in stripe.all(name)]
        assert len({each["metadata"]["interlock_id"] for each in made}) == len(made)
        assert usd(lab.has(ACME)).units + sum(each["amount"] for each in stripe.all("transfers")) == 1000
        assert lab.has(payments.SENDING) == "0.00"
        assert lab.agrees()


def money(lab, words, **options):
    return lab.project.interlock("money", *words.split(), **options)


@pytest.mark.slow
def test_the_commands(lab):
    done = money(lab, "stripe top-up bot 5 --payment-method pm_card_visa", env={"CLAUDECODE": "1"})
    assert ("bot now has 5.00 USD" in done.out, done.err) == (True, "")
    assert "negative" in money(lab, "stripe refund bot -5", status=None).err
    assert (
        "declined"
        in money(lab, "stripe top-up bot 5 --payment-method pm_card_chargeDeclined", status=None).err
    )
    lab.stripe.faults.append("lose")
    assert "at most once" in money(lab, "stripe transfer acme 4 --to acct_1", status=75).err
    assert "unknown in the books, done at Stripe" in money(lab, "reconcile", status=1).out
    assert "Differences: 0" in money(lab, "reconcile --fix").out
    assert [each["state"] for each in lab.project.json("money", "stripe", "list")] == [
        "done",
        "failed",
        "done",
    ]
    assert not (lab.project.home / ".config").exists()


@pytest.mark.slow
def test_a_run_is_denied_until_deposits_cover_the_debt(lab):
    lab.top_up()
    spend(lab, usd("5"))
    lab.tell(lab.stripe.dispute(lab.stripe.all("payment_intents")[0]))
    pin_priced(lab.project)
    run = "skill", "run", "counter/count", "--set", "FILE=lines.txt", "--agent", "bot"
    assert "owes 5.00 USD" in money(lab, "deposit bot 1").err
    assert "deposit bot 4.25 USD" in lab.project.interlock(*run, status=77).err
    money(lab, "deposit bot 4.25")
    lab.project.interlock(*run)
    assert (lab.has(BOT), lab.agrees()) == ("5.00", True)


@pytest.mark.slow
def test_a_pending_payment_keeps_its_currency_through_erasure_and_a_new_default(lab):
    lab.transfer("4", "drop")
    (asked,) = [each for each in lab.home.ledger.newest() if "acct_acme" in repr(each)]
    lab.project.interlock("ledger", "erase", asked.action)
    lab.project.policy('[money]\ncurrency = "JPY"\nstripe_key = "stripe-key"\n')
    money(lab, "reconcile --fix")
    assert [(each["amount"], each["currency"]) for each in lab.stripe.all("transfers")] == [(400, "usd")]
    assert (lab.project.json("money", "balances"), lab.agrees()) == ({"acme/USD": "6.00"}, True)
    assert money(lab, "statement acme --csv").out.count(",USD,") == 2


def test_the_internal_rail_is_the_default(folder):
    assert "Stripe is not set up" in folder.interlock("money", "reconcile", status=None).err
    assert not books.in_use(opened(folder)[0].store)


@pytest.mark.slow
@pytest.mark.parametrize("is_in_backup", [False, True])
def test_a_restore_does_not_pay_twice(lab, is_in_backup):
    if is_in_backup:
        lab.transfer("10", "drop")
    back_up(lab.project)
    lab.sender.resume(now=True) if is_in_backup else lab.transfer("10")
    lab.stripe.keys.clear()
    restore(lab.project, "--replace")
    lab.project.interlock("resume")
    cause = "nothing new was sent" if is_in_backup else "has 0.00 USD"
    assert cause in money(lab, "stripe transfer acme 10 --to acct_1", status=None).err
    money(lab, "reconcile --fix")
    money(lab, "verify")
    assert len(lab.stripe.all("transfers")) == 1


@pytest.mark.slow
def test_the_deliverer_finishes_what_a_command_could_not(lab):
    post = waking.Post(lab.home.path)
    os.unlink(post.muted)
    try:
        assert lab.transfer("4", "drop").payment.state == "unknown"
        Outbox(lab.home.store).retry(PAYMENTS)
        deadline = time.monotonic() + 60
        while lab.has(payments.SENDING) != "0.00" and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        post.stop()
    assert (len(lab.stripe.all("transfers")), lab.has(payments.SENDING)) == (1, "0.00")


@pytest.mark.slow
def test_the_gateway_takes_webhooks(folder, stripe):
    lab = Lab(folder, stripe)
    lab.top_up(card="pm_card_slow")
    stripe.succeed(intent := stripe.all("payment_intents")[0])
    with Gateway(folder) as gateway:

        def post(body, signature):
            headers = {"Stripe-Signature": signature}
            return gateway.client(None).post("/v1/stripe", content=body, headers=headers).status_code

        assert post(*stripe.event(intent, secret="whsec_other")) == 400
        stripe.key = "rolled"
        assert (post(*stripe.event(intent)), lab.has(BOT)) == (503, "0.00")
        stripe.key = KEY
        assert (post(*stripe.event(intent)), lab.has(BOT)) == (200, "5.00")
        folder.policy("")
        assert post(*stripe.event(intent)) == 401
    waking.Post(lab.home.path).stop()
    log = gateway.log_file.read_text()
    assert "webhook failed" in log
    assert not [each for each in ("sk_test_", SIGNING_SECRET) if each in log]


@pytest.mark.slow
def test_erasing_a_payment_leaves_the_books_sound(lab):
    lab.top_up(customer="cus_alice")
    (asked,) = [each for each in lab.home.ledger.newest() if "cus_alice" in repr(each)]
    lab.project.interlock("ledger", "erase", asked.action)
    assert "cus_alice" not in repr(list(lab.home.ledger.newest()))
    assert not [
        each for each in Outbox(lab.home.store).messages(PAYMENTS, "sent") if b"cus_alice" in each.body
    ]
    assert lab.agrees()
