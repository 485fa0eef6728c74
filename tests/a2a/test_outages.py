"""A database that refuses writes for a while, as on a full disk, while a message is on its way."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from a2a_lab import Caller, eventually, says, state

pytestmark = pytest.mark.slow


@contextmanager
def refusing(gateway, table):
    if gateway.home.store.is_shared:
        pytest.skip("the trigger is SQLite's")
    with closing(sqlite3.connect(gateway.project.state / "interlock.db")) as database:
        database.execute(
            f"CREATE TRIGGER broken BEFORE UPDATE ON {table} BEGIN SELECT RAISE(ABORT, 'no room'); END"
        )
        try:
            yield
        finally:
            database.execute("DROP TRIGGER broken")


def test_an_answer_is_kept_although_a_lease_could_not_be_renewed(bot, agent, gateway):
    plain = Caller(gateway, bot.name, "plain")
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(plain.send, message := says("slow"))
        eventually(lambda: agent.received(message))
        with refusing(gateway, "a2a_tasks"):
            time.sleep(6)
        agent.desk.go.set()
        assert state(sending.result()) == "COMPLETED"
    assert plain.states() == ["committed"]


@pytest.mark.parametrize("table", ["a2a_tasks", "actions"])
def test_an_outcome_is_recorded_once_there_is_room(bot, agent, gateway, table):
    task = bot.send(says("slow") | {"configuration": {"returnImmediately": True}})
    bot.reaches(task, "WORKING")
    with refusing(gateway, table):
        agent.desk.go.set()
        time.sleep(3)
        assert bot.states() == ["allowed"]
    eventually(lambda: bot.states() == ["committed"])
