"""The event stream and the proofs."""

import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from interlock.formats import merkle
from interlock.gate.calls.door import Door
from interlock.ledger.verify import open_checkpoint, open_key
from interlock.model.proposal import Proposal

SEARCH = {"tool": "search", "args": {"q": "a private question"}}


def events(response):
    event = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if line and line != ":":
            event[name] = value
        elif event:
            yield int(event["id"]), event["event"], json.loads(event["data"])
            event = {}


def test_a_stream_resumes_without_gaps_while_two_processes_write(gateway, bot, auditor):
    door = Door(gateway.place, "embedded")
    with auditor.stream("GET", "/v1/events") as response:
        first, kind, _ = next(events(response))
    assert kind == "ready"
    seen, last = [], first
    with ThreadPoolExecutor(2) as pool:
        here = pool.submit(lambda: [door.propose(Proposal(tool="search")).id for _ in range(150)])
        there = pool.submit(lambda: [bot.post("/v1/actions", json=SEARCH).json()["id"] for _ in range(150)])
        while len(seen) < 300:
            # As a browser does: the first URL again, with the header.
            with auditor.stream(
                "GET", "/v1/events?after=0", headers={"Last-Event-ID": str(last)}
            ) as response:
                seen += islice(events(response), 1, 31)
            last = seen[-1][0]
    assert [index for index, _, _ in seen] == list(range(first + 1, first + 301))
    assert {data["action"] for _, _, data in seen} == {*here.result(), *there.result()}
    assert "private question" not in str(seen)
    whole = events(auditor.get("/v1/events?after=-1&follow=false"))
    assert [index for index, _, _ in whole] == list(range(-1, last + 1))


def test_an_id_from_another_ledger_is_refused(bot):
    assert bot.get("/v1/events", headers={"Last-Event-ID": str(10**12)}).status_code == 409
    assert bot.get("/v1/events", headers={"Last-Event-ID": "soon"}).status_code == 400


def test_an_agent_hears_of_its_approval_while_its_token_holds(bot, admin):
    with bot.stream("GET", "/v1/events") as response, ThreadPoolExecutor() as pool:
        id = bot.post("/v1/actions", json={"tool": "deploy"}).json()["id"]
        admin.post("/v1/actions", json=SEARCH)
        admin.post(f"/v1/actions/{id}/approve")
        stream = events(response)
        assert [kind for _, kind, _ in islice(stream, 3)] == ["ready", "decision", "approval"]
        id = bot.post("/v1/actions", json={"tool": "destroy"}).json()["id"]
        waiting = pool.submit(bot.get, f"/v1/actions/{id}?wait=50")
        assert next(stream)[2]["action"] == id
        admin.post(f"/v1/agents/{bot.name}/rotate").raise_for_status()
        assert list(stream) == []
        assert waiting.result().status_code == 401


def test_proofs_check_against_signed_checkpoints(bot):
    verifier = open_key(bot.get("/v1/ledger/key").json()["vkey"])

    def grow():
        for _ in range(21):
            bot.post("/v1/actions", json=SEARCH)
        head = bot.get("/v1/ledger/checkpoint").json()
        signed = open_checkpoint(head["checkpoint"].encode(), verifier, "it")
        assert (head["size"], b64decode(head["root"])) == (signed.size, signed.root)
        return signed

    def proof(path, **query):
        return [b64decode(step) for step in bot.get(f"/v1/ledger/{path}", params=query).json()["proof"]]

    old, new = grow(), grow()
    merkle.check_consistency(old.size, new.size, old.root, new.root, proof("consistency", old=old.size))
    index = old.size - 5
    leaf = merkle.leaf_hash(bot.get(f"/v1/ledger/records/{index}").json()["record"].encode())
    merkle.check_inclusion(index, old.size, leaf, proof("inclusion", index=index, size=old.size), old.root)
    for query in (f"inclusion?index={new.size}", f"consistency?old=1&size={new.size + 1}"):
        assert bot.get(f"/v1/ledger/{query}").status_code == 400
