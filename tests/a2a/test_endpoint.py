import json

import pytest
from a2a_lab import SECRET, Caller, eventually, says, state

from interlock import a2a
from interlock.gate import actions
from interlock.gate.reading.history import story
from interlock.model.errors import InterlockError

CARD = "/a2a/desk/.well-known/agent-card.json"


def test_every_route_needs_a_token(gateway):
    for route in a2a.routes({"desk": gateway.url}, lambda request: None):
        path = route.path_format.format(id="x", rest="")
        for method in route.methods:
            assert gateway.client(None).request(method, path).status_code == 401, path


def test_an_auditor_cannot_send(gateway, agent):
    gateway.token("auditor", "auditor")
    call = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": (message := says("hello"))}
    assert Caller(gateway, "auditor").post(json=call).status_code in (401, 403)
    assert agent.received(message) == []


def test_the_card_offers_only_the_governed_way(bot, gateway, agent):
    card = gateway.client(bot.name).get(CARD).json()
    assert (card["name"], card["skills"][0]["id"]) == ("Help desk", "orders")
    assert {each["url"] for each in card["supportedInterfaces"]} == {f"{gateway.url}/a2a/desk"}
    assert card["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": False}
    assert card["securitySchemes"]["interlock"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"


def test_the_message_passes_whole_and_the_callers_headers_do_not(bot, gateway, agent):
    message = says("héllo\u2028", novel={"big": 2**70, "half": 0.5, "none": None}) | {"future": [1]}
    message["message"]["parts"].append({"data": {"task_id": 1}, "unknown": True})
    headers = {"A2A-Extensions": "urn:x", "Interlock-User": "carol", "Cookie": "a=b"}
    assert state(bot.call("SendMessage", message, headers)["result"]["task"]) == "COMPLETED"
    [call] = agent.received(message)
    assert call["params"] == message
    assert call["headers"]["authorization"] == f"Bearer {SECRET}"
    assert call["headers"]["a2a-extensions"] == "urn:x"
    assert call["headers"]["host"] == agent.url.removeprefix("http://")
    assert not {"cookie", "interlock-user"} & call["headers"].keys()
    [row] = actions.select(gateway.home.store, "agent = ?", bot.name)
    judged = story(gateway.home, row).action
    assert (judged.tool, judged.user, judged.args["request"]["future"]) == ("desk", "carol", [1])
    Caller(gateway, bot.name, "plain").send(message)
    assert "authorization" not in agent.calls[-1]["headers"]


def test_a_caller_reaches_only_its_own_tasks_and_contexts(bot, gateway, agent):
    other = Caller(gateway, f"{bot.name}-other")
    task, asked = bot.send(says("unclear")), bot.send(says("refund 7"))
    bot.send(again := says("unclear", taskId=task["id"]))
    theirs = agent.received(again)[0]["params"]["message"]
    for stranger in (other, Caller(gateway, bot.name, "plain")):
        for id in (task["id"], asked["id"], theirs["taskId"]):
            for method in ("GetTask", "CancelTask", "SubscribeToTask"):
                assert stranger.error(method, {"id": id}) == -32001
            assert stranger.error("SendMessage", says("hello", taskId=id)) == -32001
            assert stranger.error("SendMessage", says("hello", referenceTaskIds=[id])) == -32001
        assert stranger.result("ListTasks", {"contextId": task["contextId"]})["tasks"] == []
    for context in (task["contextId"], theirs["contextId"]):
        assert other.send(message := says("hello", contextId=context))["contextId"] == context
        assert "contextId" not in agent.received(message)[0]["params"]["message"]
    later = bot.send(message := says("hello", contextId=task["contextId"], referenceTaskIds=[task["id"]]))
    sent = agent.received(message)[0]["params"]["message"]
    assert (sent["contextId"], sent["referenceTaskIds"]) == (theirs["contextId"], [theirs["taskId"]])
    assert later["history"][0]["referenceTaskIds"] == [task["id"]]


def test_tasks_are_listed_in_pages(bot, agent):
    ids = [bot.send(says(text))["id"] for text in ("hello", "refund 7", "wipe it")]
    first = bot.result("ListTasks", {"pageSize": 2})
    second = bot.result("ListTasks", {"pageSize": 2, "pageToken": first["nextPageToken"]})
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == ids[::-1]
    assert (second["nextPageToken"], second["totalSize"]) == ("", 3)
    assert "artifacts" not in second["tasks"][0]
    assert [
        task["id"] for task in bot.result("ListTasks", {"status": "TASK_STATE_REJECTED"})["tasks"]
    ] == ids[2:]


def test_outcomes_reach_the_gate_unasked(bot, agent):
    assert state(bot.send(says("impossible"))) == "FAILED"
    assert bot.result("SendMessage", says("chat"))["message"]["parts"] == [{"text": "re: chat"}]
    slow = bot.send(says("slow") | {"configuration": {"returnImmediately": True}})
    assert state(bot.result("CancelTask", {"id": slow["id"]})) == "CANCELED"
    bot.send(says("slow") | {"configuration": {"returnImmediately": True}})
    assert bot.states() == ["failed", "committed", "failed", "allowed"]
    agent.desk.go.set()
    eventually(lambda: bot.states()[-1] == "committed")


def test_a_caller_that_hangs_up_leaves_the_outcome_on_record(bot, gateway, agent):
    url = f"{bot.path}/message:stream?A2A-Version=1.0"
    with gateway.client(bot.name).stream("POST", url, json=says("slow")) as response:
        assert ":" in response.iter_lines()  # what keeps a quiet stream alive
    agent.desk.go.set()
    eventually(lambda: bot.states() == ["committed"])


@pytest.mark.parametrize(
    ("answer", "code", "sent_again"),
    [
        (("<html>", 502), -32006, False),
        (('{"result": {"task": {"id": 7}}}',), -32006, False),
        (('{"result": {}}',), -32006, False),
        (("", 200, None, "text/event-stream"), -32006, False),
        (('{"error": {"code": -32005, "message": "No."}}',), -32005, True),
        (("", 401), -32603, True),
        (("", 307, {"Location": "/plain/rpc"}), -32603, True),
    ],
)
def test_a_failure_upstream_is_an_error_and_an_outcome(bot, agent, answer, code, sent_again):
    agent.instead = lambda method: method == "POST" and answer
    assert bot.error("SendMessage", message := says("hello")) == code
    assert bot.states() == ["failed"]
    agent.instead = None
    assert state(bot.send(message)) == ("COMPLETED" if sent_again else "FAILED")
    assert len(agent.received(message)) == 1 + sent_again


def call(params, method="SendMessage"):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


BAD_CALLS = {
    "duplicate key": (call(says("wipe")).replace('"wipe"', '"hello", "text": "wipe"'), -32700),
    "not JSON": ("{", -32700),
    "half a character": (call(says("\ud800")), -32700),
    "too deep": ("[" * 5000 + "]" * 5000, -32700),
    "batch": (f"[{call(says('hello'))}]", -32600),
    "no id": (call(says("hello")).replace('"id": 1,', ""), -32600),
    "unknown method": (call(says("hello"), "message/send"), -32601),
    "no message": (call({}), -32602),
    "no parts": (call(says("", parts=[])), -32602),
    "snake case": (call(says("hello", task_id="x")), -32602),
    "other case": (call(says("", parts=[{"Text": "wipe"}])), -32602),
    "tenant": (call(says("hello") | {"tenant": "other"}), -32602),
    "push": (call(says("hello") | {"configuration": {"taskPushNotificationConfig": {}}}), -32003),
    "old push": (call(says("hello") | {"configuration": {"pushNotificationConfig": {}}}), -32003),
    "snake push": (call(says("hello") | {"configuration": {"task_push_notification_config": {}}}), -32602),
    "page token": (call({"pageToken": "x"}, "ListTasks"), -32602),
    "extended card": (call({}, "GetExtendedAgentCard"), -32004),
}


@pytest.mark.parametrize("case", BAD_CALLS)
def test_a_bad_call_goes_no_further(gateway, agent, case):
    body, code = BAD_CALLS[case]
    bot, before = Caller(gateway, "clumsy"), len(agent.calls)
    assert bot.post(content=body).json()["error"]["code"] == code
    assert bot.states() == []
    assert all(each["method"] == "GetTask" for each in agent.calls[before:])


@pytest.mark.parametrize("version", ["", "0.3", "2.0"])
def test_another_version_is_refused(bot, version):
    assert bot.call("SendMessage", says("hello"), {"A2A-Version": version})["error"]["code"] == -32009


@pytest.mark.parametrize(
    ("name", "url", "secrets", "problem"),
    [
        ("a/b", "https://agent.example", {}, "cannot name"),
        ("desk", "agent.example", {}, "http or https"),
        ("desk", "https://me:word@agent.example", {}, "without a password"),
        ("desk", "http://agent.example", {"desk": "TOKEN"}, "unencrypted"),
        ("desk", "https://agent.example", {"other": "TOKEN"}, "no A2A agent"),
    ],
)
def test_a_bad_upstream_is_refused_before_anything_is_served(name, url, secrets, problem):
    with pytest.raises(InterlockError, match=problem):
        a2a.routes({name: url}, lambda request: None, secrets)


def test_the_stream_of_a_repeated_message_ends_where_the_first_did(bot, gateway, agent):
    message = says("unclear")
    for _ in range(2):
        stream = gateway.client(bot.name).post(f"{bot.path}/message:stream?A2A-Version=1.0", json=message)
        assert "TASK_STATE_INPUT_REQUIRED" in stream.text
    assert len(agent.received(message)) == 1


def test_a_rule_sees_the_text_of_every_part(bot, agent):
    assert state(bot.send(says("", parts=[{"text": "hello"}, {"text": "then\nwipe it"}]))) == "REJECTED"


def test_a_null_member_is_one_that_is_left_out(bot, agent):
    said = {
        "messageId": "m",
        "role": "ROLE_AGENT",
        "parts": [{"text": "Hi."}],
        "taskId": None,
        "contextId": None,
    }
    task = {"id": "t", "contextId": None, "status": {"state": "TASK_STATE_COMPLETED", "message": said}}
    answer = json.dumps({"result": {"task": task, "message": None}, "error": None})
    agent.instead = lambda method: method == "POST" and (answer,)
    assert state(bot.send(says("hello", taskId=None))) == "COMPLETED"
    agent.instead = None
    for params in (None, {"contextId": None, "pageSize": None, "status": None}):
        assert bot.result("ListTasks", params)["totalSize"] == 1


def test_each_binding_answers_in_its_own_media_type(bot, gateway):
    listed = gateway.client(bot.name).get(f"{bot.path}/tasks", headers={"A2A-Version": "1.0"})
    assert listed.headers["content-type"] == "application/a2a+json"
    assert bot.post(content=call({}, "ListTasks")).headers["content-type"] == "application/json"
