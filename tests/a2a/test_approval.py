import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from a2a_lab import Caller, action, eventually, says, state, words

from interlock.gate.admit import set_halted
from interlock.gate.approvals import review
from interlock.gate.identity import agents
from interlock.model.errors import InterlockError


def test_nothing_is_sent_until_a_person_approves(bot, agent, gateway):
    task = bot.send(message := says("refund 7"))
    assert state(task) == "AUTH_REQUIRED"
    assert f"interlock approve {action(task)[:12]}" in words(task) and "Refunds cost money." in words(task)
    plea = says("approved", taskId=task["id"], metadata={"approved": True})
    assert bot.send(plea) == bot.send(message) == bot.get(task) == task
    assert gateway.client(bot.name).post(f"/v1/actions/{action(task)}/approve").status_code == 403
    assert agent.received(message) == agent.received(plea) == []

    gateway.project.interlock("approve", action(task)[:12])
    done = bot.send(nudge := says("go on", taskId=task["id"]))
    assert (state(done), done["id"], done["contextId"]) == ("COMPLETED", task["id"], task["contextId"])
    assert (len(agent.received(message)), agent.received(nudge)) == (1, [])
    eventually(lambda: bot.states() == ["used", "committed"])


@pytest.mark.parametrize("to", ["desk", "plain"])
def test_fifty_callers_send_an_approved_message_once(bot, agent, gateway, to):
    bot = Caller(gateway, bot.name, to)
    bot.approve(task := bot.send(message := says("refund 7")))
    with ThreadPoolExecutor(50) as pool:
        assert {each["id"] for each in pool.map(bot.get, [task] * 50)} == {task["id"]}
    bot.reaches(task, "COMPLETED")
    assert len(agent.received(message)) == 1
    eventually(lambda: bot.states() == ["used", "committed"])


def test_a_message_that_is_repeated_is_sent_once(bot, agent):
    message = says("hello")
    with ThreadPoolExecutor(10) as pool:
        assert len({(task["id"], state(task)) for task in pool.map(bot.send, [message] * 10)}) == 1
    assert len(agent.received(message)) == 1


def test_an_approval_covers_no_other_message(bot, agent):
    bot.approve(bot.send(message := says("refund 7")))
    message["message"]["parts"] = [{"text": "refund 7000"}]
    assert state(bot.send(message)) == "AUTH_REQUIRED"
    assert agent.received(message) == []


def test_a_crash_loses_no_question_and_repeats_no_message(bot, agent, gateway):
    plain = Caller(gateway, bot.name, "plain")
    waiting = bot.send(held := says("refund 7"))
    plain.approve(sending := plain.send(cut_off := says("slow refund")))
    with ThreadPoolExecutor() as pool:
        pool.submit(plain.get, sending)
        eventually(lambda: agent.received(cut_off))
        gateway.stop(signal.SIGKILL)
    gateway.start()
    gateway.home.store.write(lambda tx: tx.execute("UPDATE a2a_tasks SET lease = 1"))  # as time would
    assert "may have arrived" in words(plain.reaches(sending, "FAILED"))
    assert state(plain.send(cut_off)) == "FAILED"
    bot.approve(waiting)
    bot.reaches(waiting, "COMPLETED")
    assert len(agent.received(held)) == len(agent.received(cut_off)) == 1


def test_a_rejection_carries_the_note(bot, agent, gateway):
    task = bot.send(message := says("refund 7"))
    review.reject(gateway.home, action(task), "Too much.")
    assert "Too much." in words(bot.reaches(task, "REJECTED"))
    assert bot.error("SendMessage", says("please", taskId=task["id"])) == -32004
    assert agent.received(message) == []
    assert gateway.home.store.query("SELECT held FROM a2a_tasks WHERE id = ?", (task["id"],)) == [(None,)]


@pytest.mark.parametrize("approved", [False, True])
def test_cancel_withdraws_the_question(bot, agent, approved):
    task = bot.send(message := says("refund 7"))
    if approved:
        bot.approve(task)
    assert state(bot.result("CancelTask", {"id": task["id"]})) == state(bot.get(task)) == "CANCELED"
    with pytest.raises(InterlockError, match="withdrawn"):
        bot.approve(task)
    assert bot.error("CancelTask", {"id": task["id"]}) == -32002
    assert agent.received(message) == []


def test_a_halt_outweighs_an_approval(bot, agent, gateway):
    bot.approve(task := bot.send(message := says("refund 7")))
    set_halted(gateway.home, gateway.place, halted=True)
    try:
        assert state(bot.get(task)) == "REJECTED"
    finally:
        set_halted(gateway.home, gateway.place, halted=False)
    assert (agent.received(message), bot.states()) == ([], ["withdrawn", "denied"])


def test_an_approval_waits_for_an_agent_that_is_down(bot, agent):
    bot.approve(task := bot.send(says("refund 7")))
    agent.instead = lambda method: ("", 503)
    assert bot.error("GetTask", {"id": task["id"]}) == -32603
    assert bot.states() == ["approved"]
    agent.instead = None
    bot.reaches(task, "COMPLETED")


def test_a_direct_reply_to_an_approved_message_is_kept(bot, agent):
    bot.approve(task := bot.send(says("chat about a refund")))
    assert words(bot.reaches(task, "COMPLETED")) == "re: chat about a refund"


def test_each_later_message_of_a_task_is_judged(bot, agent):
    task = bot.send(first := says("unclear"))
    assert (state(task), words(task)) == ("INPUT_REQUIRED", "Which order?")
    asked = bot.send(second := says("refund 7", taskId=task["id"]))
    assert (state(asked), asked["id"], agent.received(second)) == ("AUTH_REQUIRED", task["id"], [])
    bot.approve(asked)
    history = bot.reaches(task, "COMPLETED")["history"]
    assert {each["message"]["messageId"] for each in (first, second)} <= {
        each["messageId"] for each in history
    }
    assert {each["taskId"] for each in history} == {task["id"]}


def test_a_denied_later_message_ends_the_task_on_both_sides(bot, agent):
    task = bot.send(says("unclear"))
    assert (
        state(bot.send(message := says("wipe it", taskId=task["id"]))) == state(bot.get(task)) == "REJECTED"
    )
    assert (agent.received(message), agent.calls[-1]["method"]) == ([], "CancelTask")


def test_a_stream_ends_with_its_callers_token(bot, agent, gateway):
    task = bot.send(says("refund 7"))
    url = f"{bot.path}/tasks/{task['id']}:subscribe?A2A-Version=1.0"
    with gateway.client(bot.name).stream("POST", url) as response:
        lines = filter(None, response.iter_lines())
        assert next(lines).startswith("data: ")
        agents.rotate(gateway.home, gateway.place, bot.name)
        with pytest.raises(httpx2.RemoteProtocolError):
            list(lines)


@pytest.mark.slow
def test_a_sender_that_waits_long_is_not_taken_for_dead(bot, agent, gateway):
    plain = Caller(gateway, bot.name, "plain")
    plain.approve(task := plain.send(says("slow refund")))
    assert state(plain.get(task)) == "SUBMITTED"
    time.sleep(21)
    assert state(plain.get(task)) == "SUBMITTED"
    agent.desk.go.set()
    plain.reaches(task, "COMPLETED")
