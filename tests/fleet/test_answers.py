"""A real gateway and node. The node's process is only ever reached through the gateway."""

import os
import socket

import msgspec
import pytest
from fleet_lab import Fleet, until
from gateway_lab import Gateway
from keys.devices import Authenticator, KeyFile

from interlock.fleet.dispatch.wire import Progress, Submission
from interlock.fleet.envelope import EnvelopeError, new_envelope, new_order
from interlock.fleet.node import answers, carried, trust
from interlock.fleet.node.trust import BARE_WORD, Entry
from interlock.fleet.questions import carrying
from interlock.formats.note import to_base64
from interlock.gate import approvals, keys, tasks
from interlock.gate.access import hosts
from interlock.gate.approvals import review
from interlock.gate.on_node import copies
from interlock.gate.on_node.answers import NodeAnswer
from interlock.gate.reading.history import story
from interlock.gate.stages import undo
from interlock.ledger.evidence import key_id
from interlock.model.errors import UnknownActionError
from interlock.model.evidence import Evidence
from interlock.model.scope import Scope
from interlock.notify.events import event_of


def ask(id, **more):
    lines = "".join(f"{name} = {value}\n" for name, value in more.items())
    return f'[[rule]]\nid = "{id}"\nverdict = "ask"\n{lines}'


def on_path(id, **more):
    return ask(id, effect='"file.create"', path=f'"**/{id}-*"', **more)


BOTH = ask("both", command='"uname"') + ask("near", host='"127.0.0.1"')
GATEWAY = (
    BOTH + ask("theirs", command='"nproc"') + on_path("central") + on_path("guarded", approvers='["bob"]')
)
NODE = (
    BOTH
    + ask("ours", command='"nproc"')
    + ask("only", command='"tty"')
    + on_path("local")
    + on_path("guarded")
    + on_path("pair", approvers='["ann", "bob"]', quorum=2)
)


class Lab:
    def __init__(self, fleet):
        self.fleet, self.gateway = fleet, fleet.gateway
        self.gateway.project.policy(GATEWAY)
        self.node = fleet.add("web", NODE)
        self.keys = {name: KeyFile(fleet.root / name) for name in ("ann", "bob", "eve")}
        for name, key in self.keys.items():
            self.gateway.token(name, "approver")
            keys.add(self.gateway.home, self.gateway.place, name, key.blob)
        self.trust(*(Entry("approver", name, to_base64(self.keys[name].blob)) for name in ("ann", "bob")))

    def trust(self, *entries):
        trust.add(self.node.home, self.node.place, list(entries))

    def order(self, script, **what):
        body = msgspec.json.encode(Submission(order=new_order("web", "bot", script=script, **what), wait=30))
        client, start = self.gateway.client(), 0
        answer = client.post("/v1/orders", content=body, headers={"content-type": "application/json"})
        while True:
            assert answer.status_code == 200, answer.text
            if (progress := msgspec.json.decode(answer.content, type=Progress)).ending:
                return progress.ending.report
            start += len(progress.chunks)
            answer = client.get(f"/v1/orders/{progress.run}?start={start}&wait=30")

    def hold(self, rule, text="x", **what):
        """Two new files, which only a stage shows."""
        names = [f"{rule}-{os.urandom(3).hex()}" for _ in range(2)]
        script = f"echo '{text}' | tee $(echo {' '.join(names)[::-1]} | rev) >/dev/null"
        report = self.order(script, **what)
        assert report.outcome == "held", report
        return report.id, *(self.node.project / name for name in names)

    def get(self, path):
        answer = self.gateway.client("ann").get(path)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def body(self, id, name, verb="approve", excepted=(), **more):
        client, item = self.gateway.client(name), self.get(f"/v1/inbox/{id}")
        subject = item["undo_ballot" if verb == "undo" else "ballot"]["subject"]
        terms = {"shown": subject, "except": excepted, **more}
        subject = client.post(f"/v1/inbox/{id}/subject", json=terms).json()["subject"]
        intent = {"subject": subject, "kind": "signature"}
        statement = client.post(f"/v1/actions/{id}/challenge", json=intent).json()["statement"]
        signature = msgspec.to_builtins(self.keys[name].sign(statement))
        return {"subject": subject, "signature": signature, "except": excepted, **more}

    def say(self, id, name="ann", verb="approve", excepted=(), body=None, status=200):
        body = self.body(id, name, verb, excepted) if body is None else body
        answer = self.gateway.client(name).post(f"/v1/actions/{id}/{verb}", json=body)
        assert answer.status_code == status, answer.text
        return answer.json()

    def until(self, id, state):
        until(lambda: self.gateway.home.find(id).state == state, 20, self.node.log)

    def lie(self, id, verb, body, **changes):
        """What a compromised gateway could send with a signature that it has been given."""
        signed = body["signature"]
        key = key_id(self.keys["ann"].blob)
        evidence = Evidence("signature", key, signed["statement"], {"signature": signed["signature"]})
        answer = NodeAnswer(id=id, verb=verb, by="ann", subject=body["subject"], evidence=evidence)
        return answers.take(self.node.home, self.node.place, msgspec.structs.replace(answer, **changes))


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        yield (lab := Lab(fleet))
        lab.gateway.project.interlock("ledger", "verify")
        lab.node.project.interlock("ledger", "verify")


def test_a_hold_is_shown_scrubbed_then_partly_approved_and_undone(lab):
    id, one, other = lab.hold("local", "write to carol@acme-corp.io")
    assert id in [line["id"] for line in lab.get("/v1/inbox")["items"]]
    assert lab.node.home.find(id).state == "held"
    events = map(event_of, lab.gateway.home.ledger.of_action(id))
    assert [each.type for each in events if each] == ["action.pending"]
    entries = until(lambda: lab.get(f"/v1/inbox/{id}/tree")["entries"], 20)
    (line,) = lab.get(f"/v1/inbox/{id}/diff?file={entries[0]['key']}")["hunks"][0]["lines"]
    assert line["text"].startswith("write to ")
    assert "carol" not in line["text"]

    assert lab.say(id, excepted=[other.name])["state"] == "committed"
    assert (one.read_text(), other.exists()) == ("write to carol@acme-corp.io\n", False)
    assert "signed" in lab.say(id, verb="undo", body={}, status=403)["error"]
    assert lab.say(id, verb="undo")["state"] == "undone"
    assert (one.exists(), lab.gateway.home.find(id).state) == (False, "undone")


@pytest.mark.slow
def test_what_has_landed_by_itself_is_undone_in_part(lab):
    id = lab.order("echo 1 > first; echo 2 > second").id
    assert lab.say(id, verb="undo", excepted=["second"])["changes"]["deleted"] == ["first"]
    assert [(lab.node.project / name).exists() for name in ("first", "second")] == [False, True]
    assert copies.find(lab.node.home, id[:12]).state == "partly-undone"


def test_the_gateway_alone_and_a_stranger_approve_nothing(lab):
    id, file, _ = lab.hold("local")
    assert "node trust --gateway" in lab.say(id, body={}, status=403)["hint"]
    assert "node trust eve" in lab.say(id, "eve", status=403)["hint"]
    assert not file.exists()
    assert [each.kind for each in story(lab.node.home, lab.node.home.find(id)).records].count("refusal") == 2
    assert lab.say(id, verb="reject", body={"note": "not now"})["note"] == "not now"
    assert lab.node.home.find(id).state == "rejected"


def test_a_signature_serves_one_thing_once(lab):
    (id, one, other), (second, *_) = lab.hold("local"), lab.hold("local")
    body, home = lab.body(id, "ann"), lab.node.home
    theirs = approvals.subject_of(home, home.find(second), place=lab.node.place)
    less = approvals.subject_of(home, home.find(id), [str(one)], place=lab.node.place)
    forged = {
        **body["signature"],
        "signature": lab.keys["eve"].sign(body["signature"]["statement"]).signature,
    }
    assert "another action" in lab.lie(second, "approve", body, subject=theirs).problem
    assert "other paths" in lab.lie(id, "approve", body, subject=less, excepted=(str(one),)).problem
    assert "refused" in lab.lie(id, "approve", body | {"signature": forged}).problem
    assert not other.exists()

    lab.say(id, body=body)
    undoing = lab.body(id, "ann", "undo")["subject"]
    assert "other content" in lab.lie(id, "undo", body, subject=undoing).problem
    assert one.exists()


@pytest.mark.slow
def test_a_quorum_counts_each_signature_once_also_for_undo(lab):
    id, file, _ = lab.hold("pair")
    body = lab.body(id, "ann")
    assert lab.say(id, body=body)["state"] == "held"
    assert "used before" in lab.lie(id, "approve", body).problem
    assert lab.get(f"/v1/inbox/{id}")["ballot"]["waiting_for"] == ["bob"]
    assert lab.say(id, "bob")["state"] == "committed"
    assert (lab.say(id, verb="undo")["state"], file.exists()) == ("requested", True)
    assert (lab.say(id, "bob", "undo")["state"], file.exists()) == ("undone", False)


@pytest.mark.slow
def test_the_bare_word_serves_only_where_it_is_trusted_and_nothing_is_demanded(lab):
    lab.trust(BARE_WORD)
    try:
        assert lab.say(lab.hold("local")[0], body={})["state"] == "committed"
        lab.say(lab.hold("pair")[0], body={}, status=403)
    finally:
        trust.remove(lab.node.home, lab.node.place, BARE_WORD)


def test_the_gateways_own_hold_needs_no_trust_and_its_demands_bind(lab):
    before = lab.get("/v1/inbox")["total"]
    id, file, _ = lab.hold("central")
    assert lab.get("/v1/inbox")["total"] == before + 1
    assert len(review.covered(lab.gateway.home)) == 1
    assert (lab.say(id, body={})["state"], file.exists()) == ("committed", True)
    assert lab.get("/v1/inbox")["total"] == before

    id, file, _ = lab.hold("guarded")
    lab.say(id, "ann", status=403)
    assert (lab.say(id, "bob")["state"], file.exists()) == ("committed", True)


@pytest.mark.parametrize("rule", ["central", "local"])
def test_a_hold_that_lands_is_charged_to_the_task_once(lab, rule):
    home = lab.gateway.home
    lab.gateway.token("bot")
    draft = tasks.Draft(agent="bot", scope=Scope(), budgets=tasks.Budgets(bytes=1000))
    task = tasks.create(home, lab.gateway.place, draft).id
    id, *_ = lab.hold(rule, "1234", task=task)
    assert lab.say(id)["state"] == "committed"
    assert tasks.show(home, task).spent["bytes"] == 10


def test_answers_on_the_node_reach_the_gateway(lab):
    (id, *_), home, place = lab.hold("local"), lab.node.home, lab.node.place
    lab.get(f"/v1/inbox/{id}")
    review.approve(home, place, id)
    lab.until(id, "committed")
    undo.undo(home, place, undo.named(home, id))
    lab.until(id, "undone")


def test_a_question_is_approved_for_one_order(lab):
    asked = lab.order("tty")
    assert (asked.outcome, lab.order("tty").id) == ("asked", asked.id)
    assert lab.say(asked.id)["state"] == "approved"
    assert [lab.order("tty").outcome for _ in range(2)] == ["committed", "asked"]


def test_one_signature_answers_the_same_rule_on_both_sides(lab):
    lab.say(lab.order("uname").id)
    assert [lab.order("uname").outcome for _ in range(2)] == ["committed", "asked"]


@pytest.mark.slow
def test_a_carried_signature_serves_its_own_order_once(lab):
    home, place = lab.gateway.home, lab.gateway.place
    lab.say(lab.order("uname -s").id)
    approvals_ = carrying.carried(home, place, run := lab.order("uname -s").id)

    def refusal(script, approval=approvals_[0], gateway=None):
        envelope = new_envelope(new_order("web", "bot", script=script), run, approvals=(approval,))
        with pytest.raises(EnvelopeError) as caught:
            carried.check(lab.node.home, envelope, gateway or home.ledger.vkey())
        return str(caught.value)

    wider = approvals_[0] | {"opening": approvals_[0]["opening"] | {"rules": ["both", "only"]}}
    assert "used before" in refusal("uname -s")
    assert "another order" in refusal("uname -a")
    assert "another order" in refusal("uname -s", wider)
    assert "another gateway" in refusal("uname -s", gateway=lab.node.home.ledger.vkey())


@pytest.mark.slow
def test_different_rules_take_one_answer_each(lab):
    for rule in ("theirs", "ours"):
        asked = lab.order("nproc")
        assert (asked.outcome, asked.rules) == ("asked", [rule])
        lab.say(asked.id)
    assert lab.order("nproc").outcome == "committed"


@pytest.mark.slow
def test_a_question_about_a_host_is_answered_and_remembered(lab):
    def asked():
        lines = lab.get("/v1/inbox")["items"]
        return [line["id"] for line in lines if line["kind"] == "host"]

    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        (lab.node.project / "fetch").write_text(f'url = "{url}"\nnoproxy = ""\nmax-time = 2\n')
        for _ in range(2):  # The gateway's policy asks first.
            lab.order("curl -sK fetch")
            (id,) = until(asked, 20)
            lab.say(id, body=lab.body(id, "ann", remember=True))
    assert [each.host for each in hosts.remembered(lab.node.home, None)] == ["127.0.0.1"]
    assert lab.node.home.find(id).state == "used"


def test_the_nodes_own_work_is_not_the_gateways_to_touch(lab):
    id = lab.node.project.run("tty").id
    with pytest.raises(UnknownActionError):
        answers.take(lab.node.home, lab.node.place, NodeAnswer(id=id, verb="reject", by="ann"))
    assert lab.node.home.find(id).state == "asked"


@pytest.mark.slow
def test_a_passkey_from_a_list_approves(lab):
    home, origin = lab.gateway.home, lab.gateway.origin
    secret = keys.invite(home, lab.gateway.place, "pat", origin).partition("#enrol=")[2]
    device = Authenticator(origin)
    keys.enrol(home, origin, secret, device.create(keys.enrolment_options(home, origin, secret)[1]))
    lab.trust(*(trust.read_line(trust.line_of(each)) for each in trust.listed(home) if each.name == "pat"))
    id, file, _ = lab.hold("local")
    subject, session = lab.get(f"/v1/inbox/{id}")["subject"], lab.gateway.session("pat")
    statement = keys.challenge(home, origin, id, subject, "pat").statement
    body = {"subject": subject, "assertion": device.get(statement)}
    assert session.post(f"/v1/actions/{id}/approve", json=body).json()["state"] == "committed"
    assert file.exists()


@pytest.mark.slow
def test_a_second_gateway_and_the_command_line_answer_too(lab):
    (id, file, _), project, first = lab.hold("local"), lab.gateway.project, lab.gateway
    body = lab.body(id, "ann")
    with Gateway(project) as second:
        headers = {"Authorization": f"Bearer {first.token('ann')}"}
        answer = second.client(None).post(f"/v1/actions/{id}/approve", json=body, headers=headers)
    assert (answer.json()["state"], file.exists()) == ("committed", True)
    assert f"+++ b/{file.name}" in project.interlock("show", id[:12]).out
    assert "Took back" in project.interlock("undo", id[:12], "--key", lab.keys["ann"].path).out
    id, file, other = lab.hold("local")
    words = "approve", id[:12], "--key", lab.keys["ann"].path, "--except", other.name
    assert "Landed" in project.interlock(*words).out
    assert (file.exists(), other.exists()) == (True, False)


@pytest.mark.slow
def test_an_answer_waits_for_a_node_that_is_offline(lab):
    (id, file, _), (revoked, kept_back, _) = lab.hold("local"), lab.hold("local")
    bodies = lab.body(revoked, "bob"), lab.body(id, "ann")
    lab.node.stop()
    lab.say(revoked, "bob", body=bodies[0])
    assert lab.say(id, body=bodies[1])["state"] == "held"
    assert "waits for web" in lab.gateway.project.interlock("show", id).out
    keys.revoke(
        lab.gateway.home, next(each.id for each in keys.listed(lab.gateway.home) if each.owner == "bob")
    )
    lab.node.start()
    lab.until(id, "committed")
    assert (file.exists(), kept_back.exists()) == (True, False)
