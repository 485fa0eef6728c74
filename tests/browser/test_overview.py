import sqlite3
from contextlib import closing

import pytest
from browser_lab import accessible, serving
from playwright.sync_api import expect

from interlock.gate import actions
from interlock.gate.approvals import review

POLICY = """
[[rule]]
id = "refunds"
verdict = "ask"
tool = "refund"

[[rule]]
id = "lookups"
verdict = "allow"
tool = "lookup"
"""


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with serving(tmp_path_factory, POLICY) as running:
        yield running


def test_charts_follow_the_ledger_and_have_text(gateway, visit):
    page = visit(gateway, "#/overview")
    expect(page.get_by_text("No rule has asked")).to_be_visible()
    bot = gateway.client()
    draft = {"agent": "bot", "goal": "<b>Look</b>", "scope": {"tools": ["lookup"]}, "budgets": {"actions": 1}}
    task = gateway.client("root", "admin").post("/v1/tasks", json=draft).json()["id"]
    bot.post("/v1/actions", json={"tool": "lookup", "task": task})
    ids = [bot.post("/v1/actions", json={"tool": "refund", "args": {"n": n}}).json()["id"] for n in (1, 2)]
    review.approve(gateway.home, gateway.place, ids[0])
    expect(page.get_by_role("img", name="1 approved, 0 rejected, 1 unanswered")).to_be_visible()
    expect(page.get_by_role("img", name="Asked: 2 in all")).to_be_visible()
    expect(page.get_by_role("img", name="Approvals by the time")).to_be_visible()
    expect(page.locator(".tasks")).to_contain_text("<b>Look</b>")
    expect(page.locator(".budget")).to_contain_text("Used up1 of 1")
    page.get_by_text("Show as a table").click()
    page.get_by_role("link", name="7 days").click()
    expect(page.locator(".numbers tbody tr:visible")).to_have_count(28)
    accessible(page)
    page.get_by_role("link", name="refunds").click()
    expect(page.locator(".timeline a")).to_have_count(2)


def test_the_stop_switch_and_the_ledgers_state(gateway, visit):
    page = visit(gateway, "#/overview")
    for press, confirm, shown in (
        ("Halt all agents", "Halt", "Halted"),
        ("Resume", "Resume", "Agents may act"),
    ):
        page.get_by_role("button", name=press).click()
        page.get_by_role("dialog").get_by_role("button", name=confirm).click()
        expect(page.get_by_role("heading", name=shown)).to_be_visible()
        assert actions.is_halted(gateway.home.store) == (shown == "Halted")

    ledger = page.get_by_role("region", name="Ledger")
    expect(ledger).to_contain_text("Ledger verified")
    page.tolerated.append("net::ERR")
    page.context.set_offline(True)
    expect(ledger).to_contain_text("Ledger: unknown")
    page.context.set_offline(False)
    with closing(sqlite3.connect(gateway.project.state / "interlock.db")) as database, database:
        database.execute("UPDATE ledger_records SET kind = 'other' WHERE idx = 1")
    ledger.get_by_role("button", name="Verify now").click()
    expect(ledger).to_contain_text("fails verificationRecord 1 ")
