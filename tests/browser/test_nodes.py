"""The page of nodes, and a node's holds, questions and undo, against a real gateway and a real node."""

import os

import pytest
from browser_lab import accessible, add_authenticator
from fleet_lab import Fleet, until
from keeping_lab import run_on
from playwright.sync_api import expect

from interlock.fleet import roster
from interlock.fleet.node import trust
from interlock.gate import keys

pytestmark = pytest.mark.slow
POLICY = """
[[rule]]
id = "contracts"
verdict = "ask"
path = "**/contract-*"
effect = "file.create"

[[rule]]
id = "names"
verdict = "ask"
command = "uname"
"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.add("web-1", POLICY, role="web", zone="1")
        yield fleet


def button(page, name):
    return page.get_by_role("button", name=name)


def test_a_passkey_answers_and_undoes_on_a_node(fleet, visit):
    gateway, node = fleet.gateway, fleet["web-1"]
    page = visit(gateway, signed_in=False)
    page.tolerated.append("401")  # the answer that carries the challenge
    add_authenticator(page)
    page.goto(keys.invite(gateway.home, gateway.place, "dana", gateway.origin, 600))
    button(page, "Create a passkey").click()
    button(page, "Sign in with a passkey").click()
    (key,) = (each.enrolment for each in keys.listed(gateway.home))
    entry = trust.Entry("approver", "dana", key.public_key, key.origin, key.credential)
    trust.add(node.home, node.place, [entry])

    (node.project / "sign.py").write_text("open('contract-a', 'w').write('signed')")
    held = run_on(fleet, "python3 -S sign.py")
    assert held.status == 75, held
    expect(page.locator(".diff")).to_contain_text("signed")
    expect(page.locator(".title .context")).to_contain_text("on web-1")
    button(page, "Approve with passkey").click()
    expect(page.locator(".answer")).to_contain_text("The changes are in the workspace")
    assert (node.project / "contract-a").read_text() == "signed"

    page.locator(".title").get_by_role("link", name="web-1").click()
    expect(page.get_by_label("Recent orders")).to_contain_text("sign.py")
    expect(page.locator(".facts")).to_contain_text(str(node.project.path))
    page.get_by_role("link", name="sign.py").first.click()
    button(page, "Undo").click()
    button(page, "Undo with passkey").click()
    until(lambda: not (node.project / "contract-a").exists())
    expect(page.locator(".standing")).to_contain_text("Undone")

    assert run_on(fleet, "uname").status == 75
    page.goto(f"{gateway.origin}/#/inbox")
    button(page, "Approve with passkey").click()
    expect(page.locator(".answer")).to_contain_text("The agent may go ahead")
    assert run_on(fleet, "uname").out == f"{os.uname().sysname}\n"

    assert run_on(fleet, "python3 -S sign.py").status == 75
    button(page, "Next").click()
    button(page, "Reject…").click()
    page.get_by_role("dialog").get_by_role("button", name="Reject").click()
    expect(page.locator(".answer")).to_contain_text("Rejected")
    until(lambda: node.project.json("pending") == [])
    assert not (node.project / "contract-a").exists()


def test_a_thousand_nodes(fleet, visit):
    listed = fleet["web-1"].listed
    rows = [
        (
            f"db-{n:03}",
            "enrolled",
            roster.encode_labels({"role": "db", "zone": str(n % 20)}),
            listed.expires,
            listed.seen,
        )
        for n in range(999)
    ]
    roster.tables(fleet.gateway.home).write(
        lambda tx: tx.insert("nodes (name, standing, labels, expires, seen)", rows)
    )
    page = visit(fleet.gateway, "#/nodes")
    lines, search = page.locator("tbody tr"), page.get_by_label("Search nodes")
    expect(button(page, "All 1,000")).to_be_visible()
    expect(lines).to_have_count(100)
    button(page, "Show more").click()
    expect(lines).to_have_count(200)
    search.fill("Zone=1")
    expect(lines).to_have_count(51)
    button(page, "Online 1").click()
    expect(lines).to_have_count(1)
    expect(lines).to_contain_text("Agrees")
    page.reload()
    page.get_by_role("link", name="web-1").click()
    button(page, "Revoke…").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    expect(page.locator(".facts")).to_contain_text("Revoked")
    accessible(page)
    page.set_viewport_size({"width": 375, "height": 700})
    page.get_by_role("main").get_by_role("link", name="Nodes").click()
    expect(lines).to_have_count(100)
    assert page.locator(".page").evaluate("(node) => node.scrollWidth <= node.clientWidth")
    accessible(page)
