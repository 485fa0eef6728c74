"""A database that refuses writes for a while, as on a full disk, while a message is on its way."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from a2a_lab import Caller, eventually, says, state

pytestmark = pytest.mark.slow


def test_an_answer_is_kept_although_a_lease_could_not_be_renewed(bot, agent, gateway):
    plain = Caller(gateway, bot.name, "plain")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(plain.send, message := says("slow"))
        eventually(lambda: agent.received(message))
        with gateway.project.refusing("UPDATE ON a2a_tasks"):
            time.sleep(6)
        agent.desk.go.set()
        assert state(sending.result()) == "COMPLETED"
    assert plain.states() == ["committed"]


@pytest.mark.parametrize("table", ["a2a_tasks", "actions"])
def test_an_outcome_is_recorded_once_there_is_room(bot, agent, gateway, table):
    task = bot.send(says("slow") | {"configuration": {"returnImmediately": True}})
    bot.reaches(task, "WORKING")
    with gateway.project.refusing(f"UPDATE ON {table}"):
        agent.desk.go.set()
        time.sleep(3)
        assert bot.states() == ["allowed"]
    eventually(lambda: bot.states() == ["committed"])
