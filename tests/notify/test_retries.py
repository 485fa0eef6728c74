"""Receivers that fail."""

import asyncio
import socket
import time
from email.utils import formatdate

import pytest

from interlock.gate import actions
from interlock.gate.approvals import review
from interlock.gate.outbox.queue import DELAYS, Outbox
from interlock.notify import receivers


def test_retries_keep_the_id_back_off_and_end_visibly(lab, listener):
    lab.policy(lab.webhook(more='events = "answered"'))
    listener.answers["/hook"] = 500
    review.reject(lab.home, lab.ask())
    lab.round()
    waits = []
    for delay in DELAYS:
        (message,) = lab.messages("waiting")
        waits.append((message.due - actions.now_ms()) / 1000 / delay)
        lab.round(after=delay * 0.4)
        assert len(listener.heard) == len(waits)
        lab.round(after=delay * 0.81)
    assert all(0.5 < wait <= 1.2 for wait in waits)
    assert max(waits[2:]) - min(waits[2:]) > 0.02
    lab.round(after=24 * 3600)
    assert len(listener.heard) == len(DELAYS) + 1
    assert len({(each.headers["webhook-id"], each.body) for each in listener.heard}) == 1
    listed = lab.project.interlock("notify", "list").out
    assert "failed" in listed and "after 11 attempts: it answered 500" in listed
    del listener.answers["/hook"]
    assert lab.project.interlock("notify", "retry").out == "Trying 1 message again.\n"
    lab.round()
    assert [each.id for each in lab.messages("sent")] == [listener.heard[0].headers["webhook-id"]]


def test_a_question_that_is_answered_between_attempts_is_dropped(lab, listener):
    lab.policy(lab.webhook())
    listener.answers["/hook"] = 503
    id = lab.ask()
    lab.round()
    review.reject(lab.home, id)
    lab.round(after=10)
    assert (len(listener.heard), len(lab.messages("dropped"))) == (1, 1)


@pytest.mark.parametrize("form", [lambda: "600", lambda: formatdate(time.time() + 600, usegmt=True)])
def test_retry_after_quiets_the_whole_receiver(lab, listener, form):
    lab.policy(lab.webhook())
    listener.answers["/hook"] = 429, {"Retry-After": form()}
    lab.ask(), lab.ask()
    lab.round()
    del listener.answers["/hook"]
    lab.ask()
    lab.round(after=500)
    assert len(listener.heard) == 1
    lab.round(after=101)
    assert len(lab.messages("sent")) == 3


@pytest.mark.parametrize(
    ("status", "heard"), [(429, 1), (502, 1), (504, 1), ((429, {"Retry-After": "soon"}), 1), (500, 3)]
)
def test_an_overloaded_receiver_gets_a_pause(lab, listener, status, heard):
    lab.policy(lab.webhook())
    listener.answers["/hook"] = status
    lab.ask(), lab.ask(), lab.ask()
    lab.round()
    assert len(listener.heard) == heard


@pytest.mark.parametrize(
    "value", ["soon", "-5", "9" * 5000, "9" * 400, "Mon, 99 Jan 99999 00:00:00 GMT"], ids=len
)
def test_an_odd_retry_after_loses_nothing(lab, listener, value):
    lab.policy(lab.webhook())
    listener.answers["/hook"] = 503, {"Retry-After": value}
    lab.ask()
    lab.round()
    del listener.answers["/hook"]
    lab.round(after=DELAYS[-1] + 1)
    assert len(lab.messages("sent")) == 1


def test_a_url_that_is_gone_hears_nothing_more(lab, listener):
    lab.policy(lab.webhook())
    listener.answers["/hook"] = 410
    lab.ask(), lab.ask()
    lab.round()
    lab.ask()
    lab.round(after=3600)
    assert len(listener.heard) == 1
    assert ["410 Gone" in each.problem for each in lab.messages("failed")] == [True] * 3
    lab.policy(lab.webhook().replace("/hook", "/new"))
    lab.ask()
    lab.round()
    assert len(listener.at("/new")) == 1


def test_a_redirect_is_not_followed(lab, listener):
    lab.policy(lab.webhook())
    listener.answers["/hook"] = 307, {"Location": f"{listener.url}/elsewhere"}
    lab.ask()
    lab.round()
    assert [each.path for each in listener.heard] == ["/hook"]
    assert lab.messages("waiting")[0].problem == "it answered 307, and redirects are not followed"


@pytest.mark.parametrize("answer", ["silence", "drip"])
def test_an_attempt_has_a_deadline(lab, listener, monkeypatch, answer):
    monkeypatch.setattr(receivers, "SECONDS", 0.2)
    lab.policy(lab.webhook())
    listener.answers["/hook"] = answer
    lab.ask()
    lab.round()
    assert lab.messages("waiting")[0].problem == "it did not answer within 0.2 s"


def test_problems_are_named_without_the_secret_url(lab, listener):
    lab.policy(lab.slack())
    listener.answers["/private-part"] = "garbage"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        problems = {
            f"{listener.url}/private-part": "the exchange failed",
            f"http://127.0.0.1:{closed.getsockname()[1]}/private-part": "connection refused",
            f"{listener.url}/private-part".replace("http", "ftp"): "slack-url is not an https URL",
        }
        lab.ask()
        for url, problem in problems.items():
            lab.secret("slack-url", url)
            lab.round(after=3600)
            assert problem in lab.messages("waiting", "slack")[0].problem
    stored = [path for path in lab.project.state.iterdir() if path.is_file()]
    assert not any(b"private-part" in path.read_bytes() for path in stored if path.suffix != ".db-shm")


def test_a_missing_or_weak_key_sends_nothing_until_it_is_mended(lab, listener):
    lab.policy(lab.webhook().replace('"key"', '"other"'))
    lab.ask()
    lab.round()
    assert "interlock secret set other" in lab.messages("waiting")[0].problem
    for weak in ("whsec_c2hvcnQga2V5", "a password, which is long enough but is not base64"):
        lab.secret("other", weak)
        lab.round(after=3600)
        assert "24 or more bytes" in lab.messages("waiting")[0].problem
    assert listener.heard == []
    lab.secret("other", lab.key)
    lab.round(after=3600)
    assert len(listener.heard) == 1


def test_of_two_senders_that_read_a_message_one_sends_it(lab):
    outbox, sent = Outbox(lab.home.store), []
    for _ in range(2):
        lab.home.store.write(lambda tx: outbox.add(tx, "payments", "one", b"{}", actions.now_ms()))
    due = outbox.due("payments", 10)

    async def send():
        sent.append(1)
        await asyncio.sleep(0)

    async def both():
        await asyncio.gather(outbox.attempt(due, send), outbox.attempt(due, send))

    asyncio.run(both())
    assert (len(due), sent) == (1, [1])
