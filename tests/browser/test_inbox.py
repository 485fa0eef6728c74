"""The shell, the inbox and passkeys, in a real browser against a real gateway."""

import re
from importlib.resources import files

import pytest
from browser_lab import accessible, add_authenticator, open_page, serving
from playwright.sync_api import expect

from interlock.gate import keys

POLICY = """
[[rule]]
id = "refunds"
verdict = "ask"
tool = "refund_*"
approvers = ["ann", "bob", "cy"]
quorum = 2

[[rule]]
id = "contracts"
verdict = "ask"
path = "contracts/**"
effect = "file.create"
passkey = true
"""
LONGER_THAN_ARMING_MS = 900


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with serving(tmp_path_factory, POLICY) as gateway:
        gateway.project.sh("git init -q -b main; echo '# App' > README.md; git add -A; git commit -qm First")
        yield gateway


@pytest.fixture
def gateway(served):
    yield served
    admin = served.client("sweeper", "admin")
    while items := admin.get("/v1/inbox").json()["items"]:
        for item in items:
            admin.post(f"/v1/actions/{item['id']}/reject", json={}).raise_for_status()


def ask(gateway, **proposal):
    answer = gateway.client("bot").post("/v1/actions", json=proposal).json()
    assert answer["verdict"] == "ask"
    return answer["id"]


def status(gateway, id):
    return gateway.client("sweeper", "admin").get(f"/v1/actions/{id}").json()


def button(page, name):
    return page.get_by_role("button", name=name)


def yes(page):
    return page.locator(".answer .primary")


def press_when_armed(page, key):
    expect(button(page, "Reject…")).to_be_enabled()
    page.keyboard.press(key)


def test_from_enrolment_to_a_landed_stage(gateway, visit):
    project = gateway.project
    (project / "sign.py").write_text(
        "import os; os.mkdir('contracts'); open('contracts/a.txt', 'w').write('signed')"
    )
    held = project.held("python -S sign.py", "contracts")
    link = keys.invite(gateway.home, gateway.place, "dana", gateway.origin, 600)
    page = visit(gateway, signed_in=False)
    page.tolerated.append("401")  # the answer that carries the challenge
    add_authenticator(page)
    page.goto(link)
    page.get_by_label("A name for it").fill("Laptop")
    assert "enrol" not in page.url
    accessible(page)
    button(page, "Create a passkey").click()
    button(page, "Sign in with a passkey").click()
    expect(page.locator(".diff")).to_contain_text("signed")
    button(page, "Approve with passkey").click()
    expect(page.locator(".answer")).to_contain_text("Answered by dana")
    assert (project / "contracts/a.txt").read_text() == "signed"
    assert status(gateway, held.id)["state"] == "committed"

    page.keyboard.press("4")
    expect(page.locator(".keyring")).to_contain_text("dana · Laptop")
    accessible(page)
    button(page, "Revoke…").click()
    page.get_by_role("dialog").get_by_role("button", name="Revoke").click()
    button(page, "Sign in with a passkey").click()
    expect(page.get_by_role("alert")).to_be_visible()
    accessible(page)
    page.goto(link)
    expect(page.get_by_role("heading")).to_have_text("Cannot add a passkey")


@pytest.mark.slow
def test_the_operator_answers_as_the_owner_of_a_passkey(gateway, visit):
    page = visit(gateway)
    add_authenticator(page)
    page.goto(keys.invite(gateway.home, gateway.place, "cy", gateway.origin, 600))
    button(page, "Create a passkey").click()
    expect(page.get_by_role("heading")).to_have_text("Passkey added")
    ask(gateway, tool="refund_order", args={"cents": 7})
    page.reload()
    expect(page.get_by_label("Approve as")).to_have_value("cy")
    page.get_by_label("To approve, type").fill("refund_order")
    yes(page).click()
    expect(page.locator(".votes .good")).to_have_text("cy")


def test_a_stage_shows_its_losses_and_lands_without_what_is_left_out(gateway, visit):
    project = gateway.project
    project.sh(
        "mkdir notes; echo keep > notes/keep.md; printf '\\033[8m<b>' > 'notes/<i>\u202e.md'; echo more >> README.md"
    )
    page = visit(gateway)
    expect(page.locator(".pane")).to_contain_text("Nothing is waiting")
    trees = []
    page.route("**/tree*", lambda route: trees.append(route))
    project.held("git reset -q --hard; git clean -qfd notes", "uncommitted-work")
    expect(button(page, "Reject…")).to_be_enabled()
    page.evaluate(
        """() => new MutationObserver(() => {
            if (document.querySelector(".split")) window.wasOff ??= document.querySelector(".answer .primary").disabled;
        }).observe(document.body, {subtree: true, childList: true})"""
    )
    page.unroute("**/tree*")  # lets the waiting requests through
    expect(page.locator(".split")).to_be_visible()
    assert trees and page.evaluate("window.wasOff")
    for words in "git reset -q --hard", "uncommitted-work", "Can be undone", "Uncommitted work in 3 files":
        expect(page.locator(".summary").get_by_text(words)).to_be_in_viewport()
    page.get_by_title("notes/<i>⟨U+202E⟩.md").click()
    expect(page.locator(".diff tr.bad .line")).to_have_text("ESC[8m<b>")
    page.get_by_title("README.md").click()
    expect(page.locator(".diff tr.bad td")).to_have_text(["2", "", "-", "more"])
    page.get_by_label("Include notes/keep.md").uncheck()
    accessible(page)

    page.set_viewport_size({"width": 360, "height": 700})
    expect(yes(page)).to_be_in_viewport(ratio=1)
    assert page.locator(".item-body").evaluate("(node) => node.scrollWidth <= node.clientWidth")
    project.sh("echo meanwhile >> README.md")
    page.tolerated.append("409")
    button(page, "Land the rest").click()
    button(page, "Leave these out").click()
    button(page, "Land the rest").click()
    expect(page.locator(".answer")).to_contain_text("Landed")
    assert [path.name for path in (project / "notes").iterdir()] == ["keep.md"]
    assert "meanwhile" in (project / "README.md").read_text()


def test_the_keyboard_approves_rejects_and_remembers(gateway, visit):
    first, second, third = (ask(gateway, tool="search", args={"page": number}) for number in range(3))
    page = visit(gateway)
    press_when_armed(page, "?")
    expect(page.get_by_role("dialog")).to_contain_text("Reject with a note")
    page.keyboard.press("a")
    page.keyboard.press("Escape")
    assert status(gateway, first)["state"] == "asked"
    page.keyboard.press("a")
    expect(page.locator(".answer")).to_contain_text("Approved")

    page.keyboard.press("j")
    press_when_armed(page, "r")
    page.keyboard.type("ask Maja\n")
    expect(page.locator(".answer")).to_contain_text("Rejected")
    assert status(gateway, second)["note"] == "ask Maja"

    page.keyboard.press("j")
    press_when_armed(page, "m")
    rule = page.locator("dialog pre").inner_text()
    policy = gateway.project.state / "policy.toml"
    assert "search" in rule and rule not in policy.read_text()
    accessible(page)
    button(page, "Approve and save the rule").click()
    expect(page.locator(".answer")).to_contain_text("Approved")
    assert rule in policy.read_text()
    assert [status(gateway, id)["state"] for id in (first, third)] == ["approved", "approved"]


def test_a_press_never_lands_on_another_item(gateway, visit):
    first, second = (ask(gateway, tool="notify", args={"page": number}) for number in range(2))
    page = visit(gateway)
    expect(yes(page)).to_be_enabled()
    page.locator(".queue a").first.hover()
    gateway.client("ann", "approver").post(f"/v1/actions/{first}/reject", json={})
    expect(page.locator(".answer")).to_contain_text("Answered by ann")
    expect(page.locator(".queue .gone")).to_have_count(1)
    page.wait_for_timeout(LONGER_THAN_ARMING_MS)
    page.keyboard.press("a")

    # Pressed in the very moment in which the next item appears.
    page.evaluate(
        """() => new MutationObserver((_, watcher) => {
            const bar = document.querySelector(".answer:not([hidden]) .controls:not([hidden])");
            if (!bar) return;
            watcher.disconnect();
            document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "a", bubbles: true}));
            bar.querySelector(".primary").click();
        }).observe(document.body, {subtree: true, childList: true, attributes: true})"""
    )
    page.keyboard.press("j")
    expect(yes(page)).to_be_enabled()
    assert status(gateway, second)["state"] == "asked"
    expect(page.locator(".queue a")).to_have_count(2)
    page.mouse.move(900, 400)
    expect(page.locator(".queue a")).to_have_count(1)

    # Headless tabs are never hidden, so the page is told that this one is.
    wait_after_return = page.evaluate(
        """async (away) => {
            const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
            for (const value of [true, false]) {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
                if (value) await pause(away);
            }
            const back = performance.now();
            while (document.querySelector(".answer .primary").disabled && performance.now() < back + 5000) await pause(10);
            return performance.now() - back;
        }""",
        LONGER_THAN_ARMING_MS,
    )
    assert wait_after_return > 550
    expect(yes(page)).to_be_enabled()
    assert yes(page).evaluate("(node) => (dispatchEvent(new Event('focus')), node.disabled)")
    expect(yes(page)).to_be_enabled()

    shown = gateway.client("ann").get(f"/v1/inbox/{second}").json()["subject"]
    with page.expect_request(f"**/{second}/approve") as sent:
        page.keyboard.press("a")
    assert sent.value.post_data_json["subject"] == shown
    expect(page.locator(".answer")).to_contain_text("Approved")


def test_a_quorum_shows_its_progress_and_wants_the_name_typed(gateway, visit):
    id = ask(gateway, tool="refund_order", args={"cents": 5})
    page = visit(gateway, name="bob")
    expect(page.locator(".votes")).to_contain_text("0 of 2")
    press_when_armed(page, "a")
    page.keyboard.type("refund\n")
    expect(yes(page)).to_be_disabled()
    page.keyboard.type("_order\n")
    expect(page.locator(".answer")).to_contain_text("1 more must approve")
    expect(page.locator(".votes")).to_contain_text("1 of 2")
    gateway.client("ann", "approver").post(f"/v1/actions/{id}/approve", json={"confirm": "refund_order"})
    expect(page.locator(".answer")).to_contain_text("Approved")


def test_an_agents_text_stays_text_and_hides_nothing(gateway, visit):
    disguise = "\x1b[2K\r\u202e\u200b\u00a0\u3164\U000e0041<img src=x onerror=alert(1)>"
    ask(gateway, command=f"echo '{disguise}';{' ' * 3000}true{chr(10) * 300}git push --force origin tail")
    page = visit(gateway)
    block = page.locator(".summary pre").last
    marks = [
        "ESC",
        "\\r",
        "U+202E",
        "U+200B",
        "U+00A0",
        "U+3164",
        "U+E0041",
        "3000 blanks",
        "299 empty lines",
    ]
    expect(block.locator(".unseen")).to_have_text(marks)
    expect(block).to_contain_text("<img src=x onerror=alert(1)>")
    expect(block).to_be_in_viewport(ratio=1)
    expect(page.locator(".start pre")).to_contain_text("echo '")
    expect(page.locator(".start")).to_contain_text("See all 301 lines")
    assert page.locator("img").count() == 0
    assert not re.search("[\x1b\r\u202e\u200b\u3164]", page.content())
    accessible(page)


@pytest.fixture(scope="module")
def crowded(served, browser):
    """One page, on an item that has more of everything than fits."""
    command = "git push --force origin " + " ".join(f"b{number}" for number in range(6)) + "\ntrue" * 60
    id = ask(served, command=command)
    item = served.client("ann", "approver").get(f"/v1/inbox/{id}").json()
    served.client("sweeper", "admin").post(f"/v1/actions/{id}/reject", json={})  # out of other tests' inbox
    besides = [{"text": f"delete old/{number}.db", "kind": "file.delete"} for number in range(6)]
    item |= {"besides": besides, "more_besides": 3, "risk": None, "cwd": item["workspace"] + "-prod/app"}
    item |= {"tool": "shell", "arguments": '{"as": "root"}'}
    page = open_page(browser, served, "#/keys")
    page.route(f"**/v1/inbox/{id}", lambda route: route.fulfill(json=item))
    page.evaluate("(id) => { location.hash = `#/inbox/${id}` }", id)
    expect(page.locator(".summary .facts")).to_be_visible()
    yield page, item
    page.context.close()
    assert not page.faults


@pytest.mark.parametrize(
    "words",
    [
        "{cwd}",
        "Outside the workspace {workspace}",
        "delete old/0.db",
        "Arguments of shell",
        '"root"',
        "Unknown risk",
    ],
)
def test_all_that_a_yes_covers_is_shown(crowded, words):
    page, item = crowded
    assert words.format(**item) in page.locator(".summary").inner_text()


def test_what_does_not_fit_can_be_opened(crowded):
    page, _ = crowded
    assert page.locator(".also summary").all_inner_texts() == ["and 5 more"]
    page.locator(".also summary").click()
    expect(page.locator(".also details li:visible")).to_have_text(
        ["delete old/4.db", "delete old/5.db", "and 3 more, not listed"]
    )
    button(page, "Only the start").click()
    expect(page.get_by_role("heading", name="Command (61 lines")).to_be_in_viewport()


def test_what_is_unknown_malformed_or_stale_cannot_be_answered(gateway, visit):
    id = ask(gateway, tool="notify", args={"page": "unknown"})
    item = gateway.client("ann", "approver").get(f"/v1/inbox/{id}").json()
    page = visit(gateway)
    answers, forged = [], {}
    page.on("request", lambda request: request.method == "POST" and answers.append(request.url))
    page.route(f"**/v1/inbox/{id}", lambda route: route.fulfill(json=item | forged))

    def becomes(change):
        forged.clear()
        forged.update(change)
        gateway.client("bot").post("/v1/actions", json={"command": "true"})  # any record is news

    def is_off(words):
        expect(page.locator(".answer")).to_contain_text(words)
        expect(yes(page)).to_be_disabled()
        for key in "arm":
            page.keyboard.press(key)
        assert (answers, page.get_by_role("dialog").count()) == ([], 0)

    cases = {"state": "blessed"}, {"verdict": "sure"}, {"subject": None}, {"reasons": "none"}
    for change, words in zip(cases, ["Blocked", "Blocked", "Blocked", "Stale"], strict=True):
        expect(yes(page)).to_be_enabled()
        becomes(change)
        is_off(words)
        becomes({})
    expect(yes(page)).to_be_enabled()
    page.tolerated.append("ERR_INTERNET_DISCONNECTED")
    page.context.set_offline(True)
    expect(page.locator(".banners")).to_contain_text("Connection lost")
    is_off("Stale")
    page.context.set_offline(False)
    expect(yes(page)).to_be_enabled()
    expect(page.locator(".banners")).to_have_text("")


def test_an_auditor_signs_in_with_a_token_and_only_looks(gateway, visit):
    ask(gateway, tool="notify", args={"page": "audit"})
    page = visit(gateway, "#/inbox", signed_in=False)
    page.get_by_label("token").fill(f" {gateway.token('eve', 'auditor')} ")
    button(page, "Sign in with a token").click()
    expect(page.locator(".answer")).to_contain_text("may look, but not answer")
    page.tolerated.append("401")  # requests that cross the signing out
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_no_script_has_a_way_to_make_html():
    sinks = r"innerHTML|outerHTML|insertAdjacentHTML|document\.write|DOMParser|setHTML|srcdoc|\beval\(|createContextualFragment"
    scripts = list((files("interlock.server") / "web").rglob("*.js"))
    assert scripts
    assert [script.name for script in scripts if re.search(sinks, script.read_text())] == []


@pytest.mark.slow
def test_a_thousand_items_and_a_huge_stage_come_a_page_at_a_time(tmp_path_factory, visit):
    with serving(tmp_path_factory) as gateway:
        gateway.project.sh("git init -q; mkdir big; cd big; seq 20000 | split -l1 -a5 -d")
        gateway.project.held("git clean -qfd")
        for number in range(1000):
            ask(gateway, tool="search", args={"page": number})
        page = visit(gateway)
        expect(page.locator(".queue-head")).to_contain_text("1,001 waiting")
        expect(page.locator(".summary")).to_contain_text("20,000 files")
        expect(page.locator(".diff-head")).to_contain_text("big/x00000")
        page.keyboard.press("n")
        expect(page.locator(".diff tr.bad .line")).to_have_text("2")
        button(page, "Show more (19,800 left)").click()
        expect(button(page, "Show more (19,600 left)")).to_be_attached()
        for shown in range(200, 1001, 100):
            page.locator(".queue").get_by_role("button").click()
            expect(page.locator(".queue a")).to_have_count(shown)
        assert page.locator("*").count() < 25_000
        page.close()  # before the gateway stops
