"""What is announced, and what the messages hold."""

import base64
import json

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from interlock.gate.admit import set_halted
from interlock.gate.approvals import review
from interlock.gate.identity import agents, gateways
from interlock.gate.rules.policies import policy_for, trust
from interlock.model.errors import PolicyError
from interlock.policy.receivers import is_fit_url

EVERYTHING = 'events = ["pending", "answered", "quarantine", "halt"]'
SLACK = "/T0/private-part"


def told(listener, path="/hook"):
    return [(each.json["type"], each.json["data"].get("id")) for each in listener.at(path)]


def serve_at(lab, origin):
    where = {"host": "127.0.0.1", "port": 1, "tls": False, "origin": origin}
    gateways.add(lab.home, gateways.Listing(**where, on_demand=False, lasting=True, secret=b"its secret"))


def test_a_question_arrives_signed_with_a_link(lab, listener):
    lab.policy(lab.webhook())
    serve_at(lab, "https://gate.example")
    id = lab.ask("refund", order="A1")
    lab.round()
    (heard,) = listener.heard
    message = Webhook(lab.key).verify(heard.body, heard.headers)
    assert message.pop("timestamp").endswith("Z")
    assert message == {
        "type": "action.pending",
        "data": {
            "id": id,
            "agent": "bot",
            "workspace": "app",
            "command": 'refund {"order": "A1"}',
            "rules": ["unmatched"],
            "title": "An action awaits your approval",
            "link": f"https://gate.example/#/inbox/{id}",
        },
    }
    with pytest.raises(WebhookVerificationError):
        Webhook(lab.key).verify(heard.body.replace(b"A1", b"A2"), heard.headers)


def test_both_keys_sign_during_a_change_of_keys(lab, listener):
    lab.secret("next", new := base64.b64encode(b"x" * 25).decode().rstrip("="))
    lab.policy(lab.webhook().replace('"key"', '["key", "next"]'))
    lab.ask()
    lab.round()
    for key in (lab.key, new):
        assert Webhook(key).verify(listener.heard[0].body, listener.heard[0].headers)


def test_repeats_and_answered_questions_are_not_announced(lab, listener):
    lab.policy(lab.webhook())
    open_one = lab.ask("refund")
    assert lab.ask("refund") == open_one
    review.approve(lab.home, lab.place, lab.ask())
    review.reject(lab.home, lab.ask())
    lab.round()
    lab.ask("refund")
    lab.round()
    assert told(listener) == [("action.pending", open_one)]
    assert len(lab.messages("dropped")) == 2


def test_each_receiver_hears_the_events_that_it_names(lab, listener):
    rule = '[[rule]]\nid = "no"\nverdict = "deny"\ntool = "bad"\n[agents]\nquarantine_after = 2\n'
    lab.policy(rule, lab.webhook(more=EVERYTHING), lab.webhook("plain"))
    agents.add(lab.home, lab.place, "bot", "agent")
    yes, no = lab.ask(), lab.ask()
    lab.round()
    review.approve(lab.home, lab.place, yes)
    review.reject(lab.home, no, "a private note")
    _, last, _ = (lab.ask("bad") for _ in range(3))
    set_halted(lab.home, lab.place, halted=True)
    lab.ask()
    set_halted(lab.home, lab.place, halted=False)
    lab.round()
    asked = [("action.pending", yes), ("action.pending", no)]
    assert told(listener, "/plain") == asked
    assert told(listener) == [
        *asked,
        ("action.approved", yes),
        ("action.rejected", no),
        ("agent.quarantined", last),
        ("gate.halted", None),
        ("gate.resumed", None),
    ]
    assert listener.at()[2].json["data"]["by"].startswith("operator:")
    assert not any(b"private note" in each.body for each in listener.heard)
    assert len({each.headers["webhook-id"] for each in listener.heard}) == 9


def test_a_hold_is_announced_once(lab, listener):
    lab.policy(lab.webhook())
    lab.project.sh("echo A=1 > .env")
    id = lab.project.held('echo A=2 | python3 -c \'open(".e"+"nv","w").write(input())\'').id
    lab.round()
    assert told(listener) == [("action.pending", id)]
    assert listener.heard[0].json["data"]["title"] == "Changes are held for your review"


def test_nothing_is_announced_from_before_a_receiver_was_set_up(lab, listener):
    lab.ask()
    lab.policy(lab.webhook())
    first = lab.ask()
    lab.round()
    lab.policy(lab.webhook("other"))
    second = lab.ask()
    lab.round()
    lab.policy(lab.webhook("other"), lab.webhook())
    third = lab.ask()
    lab.round()
    assert [id for _, id in told(listener)] == [first, third]
    assert [id for _, id in told(listener, "/other")] == [second, third]


def test_an_edit_of_the_policy_loses_nothing(lab, listener):
    lab.policy(lab.webhook())
    lab.round()
    id = lab.ask()
    lab.policy(lab.webhook(), "# edited\n")
    lab.round()
    assert told(listener) == [("action.pending", id)]


@pytest.mark.parametrize("padding", [0, 275])
def test_no_secret_leaves_even_where_the_text_is_cut(lab, listener, padding):
    lab.policy(lab.webhook(), lab.slack())
    token = "ghp_" + "aB3dE6gH9" * 4
    lab.ask("send", text="." * padding + f" stored-only-later {token} {lab.key}" + " filler" * 10_000)
    lab.secret("late", "stored-only-later")
    lab.round()
    assert len(listener.heard) == 2
    for heard in listener.heard:
        assert len(heard.body) < 1500
        assert b"(shortened)" in heard.body
        for part in (b"stored-", b"aB3dE6", lab.key[6:20].encode(), b"private-part"):
            assert part not in heard.body


def test_an_agents_text_stays_text_in_slack(lab, listener):
    lab.policy(lab.slack())
    serve_at(lab, "https://gate.example")
    id = lab.ask(
        "<!channel> *now* <https://x.example|ok> &lt; \x1b[2J\u202e\nRules: none", agent="<@U1> @here"
    )
    lab.round()
    message = listener.at(SLACK)[0].json
    own, *others = (block["text"] for block in message["blocks"])
    assert message["text"] == own["text"]
    assert own["text"] == (
        f"*Interlock: An action awaits your approval*\n"
        f"<https://gate.example/#/inbox/{id}|Open the dashboard> or run `interlock show {id[:12]}`"
    )
    assert {(each["type"], each["emoji"]) for each in others} == {("plain_text", False)}
    assert others[0]["text"] == "Agent: &lt;@U1&gt; @here"
    assert others[-1]["text"] == (
        r"Command: &lt;!channel&gt; *now* &lt;https://x.example|ok&gt; &amp;lt; \x1b[2J\u202e\nRules: none {}"
    )
    assert message["unfurl_links"] is message["unfurl_media"] is False


def test_the_longest_text_fits_slacks_limit(lab, listener):
    lab.policy(lab.slack())
    lab.ask("&" * 5000)
    lab.round()
    assert max(len(block["text"]["text"]) for block in listener.heard[0].json["blocks"]) <= 3000


def test_a_storm_is_summed_up_for_people_and_whole_for_programs(lab, listener):
    lab.policy(lab.slack(), lab.webhook())
    for _ in range(30):
        lab.ask()
    lab.round()
    assert len(listener.at()) == 30
    assert ["30 awaiting approval" in each.json["text"] for each in listener.at(SLACK)] == [True]
    for _ in range(12):
        lab.ask()
        lab.round(after=1)
    assert len(listener.at(SLACK)) == 5
    lab.round(after=60)
    assert len(listener.at(SLACK)) == 6
    assert "8 awaiting approval" in listener.at(SLACK)[-1].json["text"]
    assert lab.messages("waiting", "slack") == []


def test_a_project_cannot_set_up_notifications(lab, listener):
    (lab.project / "interlock.toml").write_text(lab.webhook())
    for load in (policy_for, trust):
        with pytest.raises(PolicyError, match="project cannot"):
            load(lab.home, lab.place)


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ({"kind": "slak"}, "did you mean 'slack'"),
        ({"kind": "desktop", "event": "halt"}, "did you mean 'events'"),
        ({"kind": "desktop", "events": ["halted"]}, "did you mean 'halt'"),
        ({"kind": "desktop", "id": "a b"}, "cannot be a receiver's id"),
        ({"kind": "slack"}, "needs one URL"),
        ({"kind": "slack", "url": "https://localhost/private"}, "takes no 'url'"),
        ({"kind": "slack", "url_secret": "https://localhost/private"}, "not its value"),
        ({"kind": "webhook", "url": "https://localhost/"}, "needs a signing secret"),
        (
            {"kind": "webhook", "url_secret": "u", "signing_secret": "whsec_private" + "A" * 25},
            "not its value",
        ),
        (
            {"kind": "webhook", "url": "https://me:private@localhost/", "signing_secret": "key"},
            "cannot go to",
        ),
    ],
)
def test_a_mistake_in_the_policy_is_named_without_its_secret(lab, table, problem):
    lab.policy("[[notify]]\n", *(f"{key} = {json.dumps(value)}\n" for key, value in table.items()))
    with pytest.raises(PolicyError, match=rf"policy.toml, line \d: .*{problem}") as caught:
        policy_for(lab.home, lab.place)
    assert "private" not in f"{caught.value} {caught.value.hint}"


def test_only_tls_leaves_the_machine():
    assert all(
        map(
            is_fit_url, ["https://a.example/x?y", "http://localhost:1/", "http://[::1]/", "HTTPS://A.example"]
        )
    )
    unfit = [
        "http://a.example/",
        "http://localhost.a.example/",
        "http://localhost@a.example/",
        "ftp://localhost/",
    ]
    assert not any(
        map(is_fit_url, [*unfit, "https://", "https://a.example:x/", "https://a.example/ b", "a.example"])
    )
