"""Proposing, answering and reporting over HTTP."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from interlock.ledger import verify_receipt
from interlock.model.receipt import Receipt


def propose(client, tool="search", **args):
    response = client.post("/v1/actions", json={"tool": tool, "args": args})
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ({"tool": "search", "args": {"q": "x", "n": 2**70, "f": 1.5}}, "allow"),
        ({"tool": "search", "args": {"q": "x" * 100_000}}, "allow"),
        ({"tool": "refund_order"}, "deny"),
        ({"tool": "unheard_of"}, "ask"),
        ({"command": "ls"}, "allow"),
        ({"command": "git push --force"}, "ask"),
    ],
)
def test_every_verdict_is_answered_and_only_a_proposal_is_recorded(bot, body, verdict):
    checked = bot.post("/v1/checks", json=body).json()
    assert bot.get("/v1/actions").json() == {"actions": [], "next": None}
    answer = bot.post("/v1/actions", json=body).json()
    assert answer["verdict"] == checked["verdict"] == verdict
    assert answer["rules"] == checked["rules"]
    (listed,) = bot.get("/v1/actions").json()["actions"]
    assert (listed["id"], listed["verdict"], listed["agent"]) == (answer["id"], verdict, bot.name)
    assert len(listed["command"]) <= 300


def test_an_outcome_is_reported_once_and_has_a_receipt(gateway, bot):
    url = f"/v1/actions/{propose(bot)['id']}"
    assert bot.post(f"{url}/outcome", json={"ok": True}).json()["state"] == "committed"
    again = bot.post(f"{url}/outcome", json={"ok": False})
    assert (again.status_code, again.json()["kind"]) == (409, "MovedOnError")
    receipt = msgspec.json.decode(bot.get(f"{url}/receipt").content, type=Receipt)
    assert verify_receipt(receipt, gateway.home.ledger.vkey()).fields["outcome"] == "committed"


def test_a_wait_ends_with_the_answer(bot, approver):
    url = f"/v1/actions/{propose(bot, 'deploy', to='prod')['id']}"
    assert bot.get(url, params={"wait": 0.1}).json()["state"] == "asked"
    assert approver.get(url).json()["action"]["args"] == {"to": "prod"}
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(bot.get, url, params={"wait": 100})
        time.sleep(0.2)
        assert not waiting.done()
        assert approver.post(f"{url}/reject", json={"note": "not today"}).json()["state"] == "rejected"
        assert waiting.result(20).json()["note"] == "not today"


def test_a_question_is_withdrawn_once(bot, approver):
    url = f"/v1/actions/{propose(bot, 'deploy')['id']}"
    assert bot.post(f"{url}/withdraw").json()["state"] == "withdrawn"
    assert bot.post(f"{url}/withdraw").status_code == 409
    assert approver.post(f"{url}/approve").status_code == 409


def test_nobody_approves_their_own_action(admin, approver):
    url = f"/v1/actions/{propose(admin, 'promote_myself')['id']}"
    assert admin.post(f"{url}/approve").status_code == 403
    assert approver.post(f"{url}/approve").json()["state"] == "approved"


def test_fifty_requests_use_one_approval_once(bot, approver):
    """Field case 26."""
    invoice = {"to": "billing@example.com", "amount": 30}
    question = propose(bot, "send_invoice", **invoice)["id"]
    assert approver.post(f"/v1/actions/{question}/approve").status_code == 200
    with ThreadPoolExecutor(50) as pool:
        answers = list(pool.map(lambda _: propose(bot, "send_invoice", **invoice), range(50)))
    assert Counter(answer["verdict"] for answer in answers) == {"allow": 1, "ask": 49}
    assert question not in {answer["id"] for answer in answers}
    again = approver.post(f"/v1/actions/{question}/approve")
    assert again.status_code == 409
    assert "has been used" in again.json()["error"]
    assert propose(bot, "send_invoice", **invoice)["verdict"] == "ask"


def test_an_approval_covers_only_the_arguments_that_were_shown(bot, approver):
    """Field case 27."""
    question = propose(bot, "set_quota", team="blue", gigabytes=5)["id"]
    approver.post(f"/v1/actions/{question}/approve")
    changed = propose(bot, "set_quota", team="blue", gigabytes=500)
    assert changed["verdict"] == "ask"
    assert changed["id"] != question
    assert propose(bot, "set_quota", gigabytes=5, team="blue")["verdict"] == "allow"


def test_an_approver_sees_and_lands_a_held_stage(gateway, approver):
    project = gateway.project
    project.sh("echo A=1 > .env; mkdir -p .git/hooks; git init -q")
    url = f"/v1/actions/{project.held('echo B=2 > .env; echo hello > new.txt').id}"
    assert approver.get(url).json()["changes"]["created"] == ["new.txt"]
    assert "+hello" in approver.get(f"{url}/diff").text
    assert approver.post(f"{url}/approve", json={"except": [".env"]}).json()["state"] == "committed"
    assert project.sh("cat .env new.txt") == "A=1\nhello\n"


def test_pages_stay_stable_while_actions_arrive(bot):
    ids = [propose(bot, q=number)["id"] for number in range(7)]
    seen, query = [], {"limit": 3}
    while query.get("before", "") is not None:
        page = bot.get("/v1/actions", params=query).json()
        seen += [each["id"] for each in page["actions"]]
        query["before"] = page["next"]
        propose(bot, q="later")
    assert seen == ids[::-1]


def test_lists_are_filtered(bot, auditor):
    ids = {tool: propose(bot, tool)["id"] for tool in ("search", "refund_order", "deploy")}

    def listed(**query):
        page = auditor.get("/v1/actions", params={"agent": bot.name, **query}).json()
        return [each["id"] for each in page["actions"]]

    soon = int(time.time() * 1000) + 1000
    assert listed(state="pending") == listed(state="asked") == [ids["deploy"]]
    assert listed(state="denied") == [ids["refund_order"]]
    assert listed(state="expired") == listed(since=soon) == []
    assert listed(until=soon) == list(ids.values())[::-1]


def test_a_file_name_that_is_not_text_is_answered(gateway, bot, auditor):
    gateway.project.sh("mkdir odd; echo x > odd/$'caf\\xe9'")
    answer = bot.post("/v1/actions", json={"command": "rm odd/*"})
    assert answer.json()["verdict"] != "allow"
    assert "odd/caf" in auditor.get(f"/v1/actions/{answer.json()['id']}").text


@pytest.mark.parametrize(
    "command", ['rm -rf "$TARGET"', "$PROGRAM", 'eval "${LINE}"', 'rm -rf "${TARGET:-build}"']
)
def test_an_agents_variable_is_unknown_and_not_taken_as_unset(bot, approver, command):
    assert bot.post("/v1/checks", json={"command": command}).json()["verdict"] == "ask"
    question = bot.post("/v1/actions", json={"command": command}).json()
    assert question["verdict"] == "ask"
    approver.post(f"/v1/actions/{question['id']}/approve")
    assert bot.post("/v1/actions", json={"command": command}).json()["verdict"] == "allow"


def test_variables_that_are_known_or_harmless_ask_nothing(bot):
    for command, verdict in {
        'echo "$USER"; cd "$PWD"; ls': "allow",
        'out=build; rm -rf "$out"': "allow",
        'rm -rf "$HOME"': "deny",
    }.items():
        assert bot.post("/v1/checks", json={"command": command}).json()["verdict"] == verdict, command
