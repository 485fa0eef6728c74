import subprocess
import sys

import pytest
from keeping_lab import holding
from msgspec.structs import replace

from interlock import Gate
from interlock.a2a.delegations import Delegation, Delegations
from interlock.gate.activity.index import Index
from interlock.gate.home import Home
from interlock.store import close_all

ASK = '[[rule]]\nid = "ask-echo"\nverdict = "ask"\ncommand = "echo"\nreason = "Ask."\n'
READER = """
import sqlite3, sys
kept = [sqlite3.connect(f"{home}/interlock.db") for home in sys.argv[1:]]
print([each.execute("SELECT 1 FROM parts").fetchall() for each in kept], flush=True)
sys.stdin.read()
"""


def test_no_byte_of_the_home_holds_what_was_erased(folder):
    folder.lands("echo stays > other.txt")
    (index := Index(Home(str(folder.state)))).catch_up()
    # Open connections, as a gateway has, keep the write-ahead logs in being. They need a process of their
    # own, since reading the files here drops this one's locks.
    argv = [sys.executable, "-S", "-c", READER, folder.state, folder.state / "activity"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        reader.stdout.readline()
        done = folder.lands(f"echo zebrafish > zebrafish.txt # {'zebrafish ' * 2000}")
        index.catch_up()
        close_all()
        places = " ".join(holding(folder.state, "zebrafish"))
        assert all(name in places for name in ("state/interlock.db-wal", "activity/", "excerpts", "landed"))
        folder.interlock("ledger", "erase", done.id[:8])
        assert holding(folder.state, "zebrafish") == []
    assert (folder / "zebrafish.txt").exists()
    assert "erased: 2" in folder.interlock("ledger", "verify").out
    assert "(details erased)" in folder.interlock("show", done.id).out
    assert "other.txt" in folder.interlock("log").out
    assert "no longer in the undo store" in folder.interlock("undo", status=1).err
    assert (folder / "other.txt").exists()


def test_the_only_copy_of_a_file_is_never_lost_unasked(folder):
    (folder / "draft.txt").write_text("my thesis")
    done = folder.lands("echo new > draft.txt")
    assert "only copy of" in folder.interlock("ledger", "erase", done.id, status=1).err
    assert holding(folder.state / "stages", "my thesis")
    folder.interlock("ledger", "erase", done.id, "--save-copies", saved := folder.root / "saved")
    assert [path.read_text() for path in saved.rglob("draft.txt")] == ["my thesis"]
    assert holding(folder.state, "my thesis") == []


def test_an_open_question_is_not_erased_and_its_tries_go_together(folder):
    folder.policy(ASK)
    asked = folder.run("echo zebrafish")
    assert "can still go ahead" in folder.interlock("ledger", "erase", asked.id, status=1).err
    folder.interlock("approve", asked.id)
    assert "can still go ahead" in folder.interlock("ledger", "erase", asked.id, status=1).err
    ran = folder.lands("echo zebrafish")
    assert "2 actions" in folder.interlock("ledger", "erase", ran.id).out
    assert holding(folder.state, "zebrafish") == []
    assert folder.run("echo zebrafish").outcome == "asked"


@pytest.mark.slow
def test_an_undo_goes_with_its_action_and_erasing_twice_is_harmless(folder):
    done = folder.lands("echo zebrafish > zebrafish.txt")
    folder.interlock("undo")
    for _ in range(2):
        folder.interlock("ledger", "erase", done.id, "--discard-copies")
    assert holding(folder.state, "zebrafish") == []
    assert [record.kind for record in Home(str(folder.state)).ledger.of_action(done.id)].count("erase") == 1


@pytest.mark.slow
def test_a_rejection_outlasts_its_note(folder):
    folder.policy(ASK)
    asked = folder.run("echo zebrafish")
    folder.interlock("reject", asked.id, "--note", "no zebrafish")
    folder.interlock("ledger", "erase", asked.id)
    assert holding(folder.state, "zebrafish") == []
    assert folder.run("echo zebrafish").outcome == "denied"


@pytest.mark.slow
def test_a_running_command_is_not_erased(folder):
    with folder.during("true"):
        id = folder.json("log")[0]["id"]
        assert "still running" in folder.interlock("ledger", "erase", id, status=1).err


def test_a_compensations_arguments_go_too(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    for name in ("HOME", "INTERLOCK_HOME"):
        monkeypatch.setenv(name, folder.env[name])
    folder.policy('[[rule]]\nid = "books"\nverdict = "allow"\ntool = "book"\n')
    gate = Gate(agent="clerk")

    @gate.tool(undo=lambda guest: None)
    def book(guest: str) -> None: ...

    book("zebrafish")
    (kept,) = (folder.state / "compensations").iterdir()
    folder.interlock("ledger", "erase", kept.name, status=1)
    folder.interlock("ledger", "erase", kept.name, "--discard-copies")
    assert holding(folder.state, "zebrafish") == []


def test_an_a2a_task_forgets_its_message(folder):
    done, home = folder.lands("true"), Home(str(folder.state))
    tasks, new = Delegations(home.store, "shop", "bot"), Delegation("task", "context")
    asking = replace(new, phase="asking", action=done.id, said=b'"zebrafish"', held=b"zebrafish")
    home.store.write(lambda tx: tasks.swap(tx, new, asking))
    folder.interlock("ledger", "erase", done.id)
    assert holding(folder.state, "zebrafish") == []
    assert tasks.get("task").as_task()["status"]["state"] == "TASK_STATE_FAILED"


@pytest.mark.parametrize(
    "words",
    [
        "ledger erase 9f2c",
        "ledger backup a",
        "ledger restore a",
        "ledger accept a",
        "database use postgresql:///a",
    ],
)
def test_an_agent_may_not(folder, words):
    assert "guard-tampering" in folder.interlock("check", "-c", f"interlock {words}", status=77).out
