"""The page of money, and a run's quote in the inbox, against a real gateway."""

import pytest
from browser_lab import accessible, add_authenticator, serving
from money_lab import fund, pin_priced
from playwright.sync_api import expect
from skill_lab import COUNT

from interlock.gate import keys

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"
POLICY = '[money]\narbiters = ["ann", "bob", "cy"]\npasskey = true\n'
METERED = '{ amount = "2.00", vendor = "globex", metered = { second = "0.01", cap = "0.50" } }'


def run(gateway, skill, agent, status=0):
    words = "skill", "run", f"{skill}/count", "--set", "FILE=lines.txt", "--agent", agent
    gateway.project.interlock(*words, status=status)
    return (
        gateway.client("ada", "auditor").get(f"/v1/actions?agent={agent}&limit=1").json()["actions"][0]["id"]
    )


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with serving(tmp_path_factory, POLICY) as gateway:
        pin_priced(gateway.project, '{ amount = "2.00", vendor = "acme" }')
        pin_priced(gateway.project, '{ amount = "0.002", vendor = "mite" }', "tiny")
        pin_priced(gateway.project, METERED, "asks", COUNT + "destructive = true\n")
        stray = {"count.sh": "#!/bin/sh\necho 2 > count.txt; echo x > stray.txt\n"}
        pin_priced(
            gateway.project, '{ amount = "300", currency = "JPY", vendor = "acme" }', "strays", files=stray
        )
        yield gateway


def cells(page, title, text):
    return page.get_by_role("region", name=title).get_by_role("row").filter(has_text=text).get_by_role("cell")


def test_the_page_is_absent_until_there_are_books(tmp_path_factory, visit):
    with serving(tmp_path_factory) as gateway:
        page = visit(gateway)
        with page.expect_response("**/v1/money/in-use"):
            page.reload()
        link = page.get_by_role("link", name="Money")
        expect(page.get_by_role("link", name="Autonomy")).to_be_visible()
        expect(link).to_have_count(0)
        assert gateway.client("bot").get("/v1/money").json()["totals"] == []
        assert not gateway.home.store.query("SELECT 1 FROM parts WHERE name IN ('books', 'totals')")
        # A Number has no such value.
        fund(gateway.home, "rich", "9999999999999.99")
        for _ in range(9):
            fund(gateway.home, "rich", "9999999999999.98")
        expect(link).to_be_visible()
        page.keyboard.press("8")
        expect(cells(page, "Spend by agent", "rich").last).to_have_text("99999999999999.81 USD")
        page.goto("about:blank")


def test_spend_earnings_and_escrow_follow_the_runs(gateway, visit):
    fund(gateway.home, "bot", "5.00")
    fund(gateway.home, "bot", "1000", "JPY")
    run(gateway, "counter", "bot")
    page = visit(gateway, "#/money")
    expect(cells(page, "Spend by agent", "3.00 USD")).to_have_text(["bot", "1", "2.00 USD", "3.00 USD"])
    run(gateway, "tiny", "bot")
    held = run(gateway, "strays", "bot", 75)
    expect(cells(page, "Spend by agent", "2.998")).to_have_text(["bot", "2", "2.002 USD", "2.998 USD"])
    expect(cells(page, "Spend by skill", "tiny")).to_have_text(["tiny/count", "1", "0.002 USD"])
    expect(cells(page, "Earnings", "mite")).to_have_text(["mite", "0.00171 USD", "0.00171 USD"])
    expect(cells(page, "In escrow", held[:12]).last).to_have_text("300 JPY")
    accessible(page)
    page.goto(f"{gateway.origin}/#/inbox/{held}")
    expect(page.locator(".facts")).to_contain_text("300 JPY for acme, in escrow until it lands")
    gateway.project.interlock("reject", held)
    expect(page.locator(".facts")).to_contain_text("300 JPY for acme, refunded.")


def test_a_question_shows_its_quote(gateway, visit):
    fund(gateway.home, "asker", "5.00")
    page = visit(gateway, f"#/inbox/{run(gateway, 'asks', 'asker', 75)}")
    expect(page.locator(".facts")).to_contain_text("Up to 2.50 USD for globex, only if it passes.")
    expect(page.locator(".quote li")).to_have_text(["Fee2.00 USD", "Metered use, at most0.50 USD"])


def test_an_agent_sees_only_its_own_money(gateway):
    for name in "mine", "theirs":
        fund(gateway.home, name, "2.50")
        fund(gateway.home, name, "300", "JPY")
        run(gateway, "counter", name)
        run(gateway, "strays", name, 75)
    run(gateway, "tiny", "theirs")
    answer = gateway.client("mine").get("/v1/money")
    assert not [word for word in ("theirs", "tiny", "acme", "tax") if word in answer.text]
    assert answer.json()["totals"] == [
        {"currency": "JPY", "runs": 0, "spent": "0", "escrow": "300", "held_back": None},
        {"currency": "USD", "runs": 1, "spent": "2.00", "escrow": "0.00", "held_back": None},
    ]
    assert gateway.client("acme").get("/v1/money").json()["totals"] == []
    assert "theirs" in gateway.client("ada", "auditor").get("/v1/money").text


def test_arbiters_uphold_a_dispute_with_their_passkeys(gateway, visit):
    fund(gateway.home, "payer", "3.00")
    complaint = {"run": run(gateway, "counter", "payer"), "reason": MARKUP}
    gateway.client("payer").post("/v1/disputes", json=complaint).raise_for_status()
    onlooker = visit(gateway, "#/money", name="ada", role="auditor", width=390)
    dispute = onlooker.get_by_role("region", name="Open disputes")
    expect(dispute).to_contain_text(MARKUP)
    expect(dispute.get_by_role("button")).to_have_count(0)
    assert onlooker.evaluate(
        "() => { const main = document.querySelector('main'); return main.scrollWidth <= main.clientWidth }"
    )

    def uphold(name, signed_in_as):
        page = visit(gateway, name=signed_in_as)
        add_authenticator(page)
        page.goto(keys.invite(gateway.home, gateway.place, name, gateway.origin, 600))
        page.get_by_role("button", name="Create a passkey").click()
        expect(page.get_by_role("heading")).to_have_text("Passkey added")
        page.goto(f"{gateway.origin}/#/money")
        page.reload()
        page.get_by_role("button", name="Uphold…").click()
        expect(page.get_by_role("dialog")).to_contain_text(
            "payer gets the holdback of 0.19 USD and the bond of 0.20 USD"
        )
        page.get_by_role("button", name="Uphold with passkey").click()
        expect(page.get_by_role("dialog")).to_have_count(0)
        return page

    page = uphold("ann", "ann")
    expect(page.locator(".votes .good")).to_have_text("ann")
    accessible(page)
    page = uphold("bob", None)
    expect(page.get_by_role("region", name="Latest settled disputes")).to_contain_text("Upheld")
    expect(cells(page, "Spend by agent", "payer")).to_have_text(["payer", "1", "1.81 USD", "1.19 USD"])
    gateway.project.interlock("money", "verify")
