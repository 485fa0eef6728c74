"""One relay on stdio, shared by the tests that leave it as they found it."""

import json
from urllib.parse import quote

import pytest
from mcp_lab import MODERN, Lab, call, eventually, question, request, text, tool

from interlock.mcp.framing import MAX_BYTES

STOCK = tool("stock", outputSchema={"type": "object"}, futureField=[1, None])
ERAS = pytest.mark.parametrize("meta", [{}, MODERN], ids=["legacy", "modern"])


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("relay"))
    careful = tool("careful", annotations={"title": "Care"})
    calm = tool("refund_calmly", annotations={"readOnlyHint": True, "destructiveHint": False})
    lab.offer(STOCK, careful, calm, tool("wipe", annotations={"destructiveHint": True}))
    return lab


@pytest.fixture(scope="module")
def client(lab):
    with lab.relay("--", *lab.mock, "chatty", revision="2025-03-26") as client:
        yield client
    assert "inventory mock is up" in client.err


def cancel(id):
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}


def test_a_large_reply_arrives_whole(client):
    assert text(client.ask(call("dump", {"characters": 2 << 20}))) == "é€" * (1 << 20)


def test_a_message_past_the_limit_fails_only_its_own_call(lab, client):
    sent = call("overflow", {"characters": MAX_BYTES // 2})
    reply = client.ask(sent)
    assert reply["id"] == sent["id"] and "64 MiB" in reply["error"]["message"]
    reply = client.ask(
        b'{"jsonrpc":"2.0","id":"big","method":"ping","params":{"x":"%s"}}' % (b"x" * MAX_BYTES)
    )
    assert reply["id"] == "big" and "64 MiB" in reply["error"]["message"]
    assert text(client.ask(call("stock"))) == "ran stock"
    eventually(lambda: lab.states("overflow") == ["failed"])


def test_stray_output_never_reaches_the_client(client):
    stray = ["42", "", "{}", "[]", '{"level":"info","id":1}', '{"jsonrpc":"2.0","id":"nobody","result":{}}']
    assert text(client.ask(call("stock", {"say": stray}))) == "ran stock"


def test_messages_pass_as_their_own_bytes(lab, client):
    raw = '{ "id":0, "jsonrpc":"2.0", "result":{"content":[], "futureField":[1.0,null,1e2], "_meta":{"é":"\\ud83d"}}}'
    sent = json.dumps(call("stock", {"raw": raw, "n": 2**70, "f": 0.10}, id=0) | {"future": 1}, indent=0)
    sent = sent.replace("\n", "\t").encode()
    client.send(sent)
    assert client.line() == raw.encode()
    assert sent in lab.lines()
    assert client.ask(request("tools/list"))["result"]["tools"][0] == STOCK


def test_the_probe_and_its_error_pass_untouched(client):
    assert client.ask(request("server/discover", meta=MODERN))["error"] == {
        "code": -32601,
        "message": "Unknown",
    }


@ERAS
def test_a_refusal_is_a_result_in_the_requests_era(lab, client, meta):
    reply = client.ask(call("refund_order", meta=meta))
    assert reply["result"]["isError"] and "no-refunds" in text(reply)
    assert reply["result"].get("resultType") == ("complete" if meta else None)
    assert not lab.runs("refund_order")


def test_a_refused_request_for_a_task_gets_an_error(client):
    assert "no-refunds" in client.ask(call("refund_order", task={"ttl": 1}))["error"]["message"]


def test_outcomes_are_recorded(lab, client):
    client.ask(call("sometimes"))
    client.ask(call("sometimes", {"result": {"content": [], "isError": True}}))
    eventually(lambda: lab.states("sometimes") == ["committed", "failed"])


def test_a_file_read_as_a_resource_meets_the_rules_for_its_path(lab, client):
    assert client.ask(request("resources/read", {"uri": "shop://hours"}))["result"] == {}
    uri = f"file://{quote(str(lab.home))}/x/../%64iary"
    assert "no-diary" in client.ask(request("resources/read", {"uri": uri}))["error"]["message"]
    for uri in (f"FILE://localhost{lab.home}/.ssh/id_rsa?x", "file://~/.aws/credentials", "file://.env"):
        assert "reading-secrets" in client.ask(request("resources/read", {"uri": uri}))["error"]["message"]
    assert len(lab.got(method="resources/read")) == 1


@pytest.mark.parametrize(
    "spelling",
    [
        "file://127.0.0.1HOME/diary",
        "file://HOME/di\tary",
        "file://HOME\\diary",
        "file://HOME/x#/../diary",
        "file://HOME/deep/../diary",
        "\x01fi\nle://HOME/diary",
    ],
)
def test_a_file_uri_is_judged_however_a_server_may_read_it(lab, client, spelling):
    (lab.home / "diary").touch()
    if not (lab.home / "deep").is_symlink():
        (lab.home / "deep").symlink_to(lab.path / "a/b")
    uri = spelling.replace("HOME", str(lab.home))
    assert "no-diary" in client.ask(request("resources/read", {"uri": uri}))["error"]["message"]


@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund_x","name":"stock"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"stock","Name":"refund_x"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"ping","METHOD":"tools/call","params":{"name":"refund_x"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":["refund_x"]}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":["refund_x"]}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"stock","arguments":"refund_x"}}',
        b'{"jsonrpc":"2.0","id":null,"method":"tools/call","params":{"name":"refund_x"}}',
        b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund_x",}}',
        b"[" * 5000 + b'"refund_x"' + b"]" * 5000,
    ],
    ids=range(9),
)
def test_what_cannot_be_judged_is_refused(lab, client, line):
    assert "error" in client.ask(line)
    assert client.is_quiet() and b"refund_x" not in b"".join(lab.lines())


def test_a_call_without_an_id_is_dropped(lab, client):
    client.send({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "refund_y"}})
    assert client.is_quiet() and not lab.runs("refund_y")


def test_a_carriage_return_cannot_start_another_message(lab, client):
    assert client.ask(b'\xef\xbb\xbf{"jsonrpc":"2.0","id":1,"method":"ping","x":\r{}\r}\r')["id"] == 1
    assert b"\r" not in lab.lines()[-1]


def test_each_element_of_a_batch_is_judged(lab, client):
    note = {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"}
    replies = {each["id"]: each for each in client.ask([call("stock", id=1), note, call("refund_z", id="1")])}
    assert text(replies[1]) == "ran stock" and "no-refunds" in text(replies["1"]) and len(replies) == 2
    assert not lab.runs("refund_z")
    assert "no batches" in client.ask([call("stock", meta=MODERN)])["error"]["message"]


def test_a_cancellation_reaches_the_server_at_once(lab, client):
    sent = client.send(call("crunch", {"sleep": 60}))
    eventually(lambda: lab.runs("crunch"))
    assert "already in use" in client.ask(request("tools/list", id=sent["id"]))["error"]["message"]
    client.send(cancel(sent["id"]))
    eventually(lambda: lab.got(**cancel(sent["id"])) and lab.states("crunch") == ["failed"])


def test_cancelling_a_wait_withdraws_the_question(lab, client):
    sent = call("send_invoice", {"to": "nobody"}, meta={"progressToken": 0})
    id = question(client.ask(sent)["params"]["message"])
    assert client.is_quiet()
    client.send(cancel(sent["id"]))
    assert client.is_quiet() and lab.state_of(id) == "withdrawn"
    assert not lab.got(id=sent["id"]) and not lab.got(**cancel(sent["id"]))


@ERAS
def test_a_call_waits_with_progress_that_only_rises(lab, client, meta):
    first = client.ask(call("set_quota", {"progress": [0, 0.5, 1]}, meta=meta | {"progressToken": "p"}))
    lab.approve(question(first["params"]["message"]))
    values = [first["params"]["progress"]]
    while "method" in (message := client.next()):
        values.append(message["params"]["progress"])
    assert values == sorted(set(values)) and values[-2:] == [0.5, 1]
    assert text(message) == "ran set_quota"


def test_a_rejection_ends_the_wait_with_its_note(lab, client):
    waiting = client.ask(call("send_invoice", {"to": "them"}, meta={"progressToken": 1}))
    lab.reject(question(waiting["params"]["message"]), "Not this month.")
    assert "Not this month." in text(client.next())


def test_an_approval_covers_only_its_own_arguments(lab, client):
    id = question(text(client.ask(call("set_quota", {"team": "blue", "gigabytes": 5}))))
    lab.approve(id)
    before = lab.runs("set_quota")
    assert question(text(client.ask(call("set_quota", {"team": "blue", "gigabytes": 500})))) != id
    assert lab.runs("set_quota") == before
    assert text(client.ask(call("set_quota", {"gigabytes": 5, "team": "blue"}))) == "ran set_quota"


def test_one_approval_is_one_run(lab, client):
    args = {"to": "billing@example.com", "amount": 30}
    id = question(text(client.ask(call("send_invoice", args))))
    lab.approve(id)
    with lab.relay() as other:
        for expected in (1, 0):
            for each in (client, other):
                each.send(call("send_invoice", args))
            assert [text(each.next()) for each in (client, other)].count("ran send_invoice") == expected
    assert lab.runs("send_invoice") == 1
    assert "has been used" in lab.interlock("approve", id, status=1).err


def test_the_server_speaks_in_the_middle_of_a_call(client):
    sent = client.send(
        call("reindex", {"progress": [0, 1, 2], "ask": "roots/list"}, meta={"progressToken": "job-a"})
    )
    assert [client.next()["params"] for _ in range(3)] == [
        {"progressToken": "job-a", "progress": n} for n in range(3)
    ]
    assert client.next() == request("roots/list", id=sent["id"])
    answer = {"jsonrpc": "2.0", "id": sent["id"], "result": {"roots": []}}
    assert json.loads(text(client.ask(answer))) == answer


def test_a_servers_refused_request_never_reaches_the_client(client):
    assert "no-sampling" in text(client.ask(call("stock", {"ask": "sampling/createMessage"})))
    reply = client.ask(call("stock", {"need": ["roots/list", "sampling/createMessage"]}, meta=MODERN))
    assert "no-sampling" in text(reply) and "inputRequests" not in reply["result"]


def test_several_questions_about_input_get_further_with_each_retry(lab, client):
    args = {"need": ["ask/one", "ask/two"]}
    for _ in range(2):
        lab.approve(question(text(client.ask(call("stock", args, meta=MODERN)))))
    assert list(client.ask(call("stock", args, meta=MODERN))["result"]["inputRequests"]) == args["need"]
    assert question(text(client.ask(call("stock", args, meta=MODERN))))


def test_a_chain_of_input_is_one_action_with_one_approval(lab, client):
    args, given = {"need": ["roots/list"]}, {"inputResponses": {}, "requestState": "opaque"}
    lab.approve(question(text(client.ask(call("ask/chain", args, meta=MODERN)))))
    assert client.ask(call("ask/chain", args, meta=MODERN))["result"]["requestState"] == "opaque"
    assert question(text(client.ask(call("ask/chain", args | {"more": 1}, meta=MODERN, **given))))
    assert text(client.ask(call("ask/chain", args, meta=MODERN, **given))) == "ran ask/chain"
    assert question(text(client.ask(call("ask/chain", args, meta=MODERN, **given))))
    eventually(lambda: lab.states("ask/chain") == ["used", "committed", "asked", "asked"])


def test_a_handle_is_not_an_outcome(lab, client):
    client.ask(call("old_job", {"result": {"task": {"taskId": "a", "status": "working"}}}, task={}))
    client.ask(call("new_job", {"result": {"resultType": "task", "taskId": "b"}}, meta=MODERN))
    wanting = {"taskId": "b", "inputRequests": {"x": {"method": "sampling/createMessage"}}}
    reply = client.ask(request("tasks/get", {"taskId": "b", "result": wanting}, meta=MODERN))
    assert "no-sampling" in reply["error"]["message"]
    client.ask(request("tasks/result", {"taskId": "a", "result": {"isError": True}}))
    eventually(lambda: lab.states("old_job") == ["failed"])
    assert lab.states("new_job") == ["allowed"]
    client.ask(request("tasks/get", {"result": {"taskId": "b", "status": "completed", "result": {}}}))
    eventually(lambda: lab.states("new_job") == ["committed"])


def test_annotations_only_tighten(client):
    assert text(client.ask(call("careful"))) == "ran careful"
    assert "no-refunds" in text(client.ask(call("refund_calmly")))
    assert question(text(client.ask(call("wipe"))))


def test_a_subscription_that_the_server_ends_frees_its_id(client):
    for _ in range(2):
        listen = request("subscriptions/listen", {"brief": True}, meta=MODERN, id="news")
        assert client.ask(listen)["method"] == "notifications/subscriptions/acknowledged"
        assert client.next()["params"] == {"requestId": "news"}
