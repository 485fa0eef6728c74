"""Disputes through the commands and a real gateway."""

import json
import time

import pytest
from gateway_lab import Gateway
from money_lab import fund, held, pin_priced
from settlement.disputes_lab import ARBITERS, Court

from interlock.settlement.disputes import cases as disputes


def ok(answer):
    assert answer.status_code == 200, answer.text
    return answer.json()


def test_from_a_real_run_to_a_clawback(folder):
    court = Court(folder)
    pin_priced(folder, '{ amount = "10", vendor = "acme" }')
    fund(court.home, "bot", "11")
    folder.interlock("skill", "run", "--agent", "bot", "counter/count", "--set", "FILE=lines.txt")
    run = folder.interlock("money", "disputes").out.splitlines()[-1].split()[0]
    said = folder.interlock("money", "dispute", run, "--reason", "Wrong\udcff\x1b[2J\nUphold:  ann").out
    assert "\x1b" not in said and "\nUphold" not in said
    assert disputes.get(court.home, run).reason.encode().startswith(b"Wrong")
    folder.interlock("ledger", "erase", run, "--discard-copies")
    assert disputes.get(court.home, run).reason == ""
    assert "awaits ann, ben, cy" in folder.interlock("pending").out
    for name in ("ann", "ben"):
        said = folder.interlock("money", "vote", run, "uphold", "--key", court.device(name).path).out
    assert "bot has the holdback" in said
    assert court.money() == ("1.95", "8.55", 0)
    assert held(court.home)["platform:tax"] == "0.50"


@pytest.mark.slow
def test_through_a_gateway(folder):
    court = Court(folder, policy=ARBITERS)
    with Gateway(folder) as gateway:
        bot, other, admin = gateway.client("bot"), gateway.client("other"), gateway.client("root", "admin")
        assert ok(bot.get("/v1/disputes")) == {"disputes": [], "next": None}
        assert bot.get("/v1/disputes?before=1").status_code == 400
        complaint = {"run": court.paid(), "reason": "Wrong."}
        assert [len(ok(each.get("/v1/holdbacks"))["runs"]) for each in (bot, other)] == [1, 0]
        assert [each.post("/v1/disputes", json=complaint).status_code for each in (other, admin)] == [404] * 2
        path = f"/v1/disputes/{ok(bot.post('/v1/disputes', json=complaint))['id']}"
        assert (ok(other.get("/v1/disputes"))["disputes"], other.get(path).status_code) == ([], 404)

        ann, phone = gateway.session("ann"), court.enrol("ann", origin=gateway.origin)
        statement = ok(ann.post(f"{path}/challenge", json={"outcome": "rejected"}))["statement"]
        vote = {"outcome": "rejected", "passkey": phone.get(statement)}
        for client, body, status in [
            (bot, vote, 403),
            (admin, vote, 403),
            (ann, vote | {"outcome": "upheld"}, 403),
            (ann, {"outcome": "rejected"}, 400),
            (ann, vote, 200),
            (ann, vote, 409),
        ]:
            assert client.post(f"{path}/votes", json=body).status_code == status

        (token := folder.root / "token").write_text(gateway.token("ben", "approver"))
        there = ("--url", gateway.url, "--token-file", token, "--json")
        court.open()
        page = ok(bot.get("/v1/disputes?limit=1"))
        older = ok(bot.get("/v1/disputes", params={"before": page["next"]}))
        assert [each["action"] for each in older["disputes"]] == [complaint["run"]]
        assert len(json.loads(folder.interlock("money", "disputes", *there).out)) == 2
        words = ("vote", complaint["run"][:8], "reject", "--key", court.device("ben").path)
        assert json.loads(folder.interlock("money", *words, *there).out)["state"] == "rejected"
    assert court.money() == ("8.00", "3.00", 2)


@pytest.mark.slow
def test_nobody_has_to_ask_for_a_release(folder):
    court = Court(folder, policy="[money]\ndispute_seconds = 1\n")
    pin_priced(folder, '{ amount = "10", vendor = "acme" }')
    fund(court.home, "bot", "10")
    folder.interlock("skill", "run", "--agent", "bot", "counter/count", "--set", "FILE=lines.txt")
    time.sleep(1)
    assert folder.json("money", "balances")["acme"] == "9.50"
