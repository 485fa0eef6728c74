"""The home of each release opens whole. Never make one of them again: add the next."""

import json
import os
import re
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import postgres_lab
import pytest
from harness import make_removable, tree
from stored_lab import Opened

from interlock.store import Store

HOMES = sorted(Path(__file__).parent.glob("*.tar.xz"))
pytestmark = pytest.mark.slow


@pytest.fixture(params=HOMES, ids=lambda path: path.name)
def old(request, tmp_path):
    yield Opened(request.param, tmp_path)
    make_removable(tmp_path)


def test_it_holds_nothing_of_the_machine_that_made_it(old):
    paths = [path for path in old.folder.rglob("*") if path.is_file()]
    assert old.state / "interlock.db" in paths
    for path in paths:
        data = path.read_bytes()
        assert set(re.findall(rb"operator:(\w{1,7})", data)) <= {b"example"}, path
        assert not re.search(rb"(?<![\w~])/(home|root|Users)/\w", data), path
        for own in (sys.prefix, str(Path(__file__).parents[2]), f"@{socket.gethostname()}"):
            assert os.fsencode(own) not in data, path


def test_it_verifies_lists_and_shows(old):
    do, facts = old.interlock, old.facts
    do("ledger", "verify", "--key", facts["first_key"], "--since", "../home/checkpoint")
    do("ledger", "verify", machine="node-web")
    do("money", "verify")
    do("skill", "verify")

    def gist(log):
        return [(each["id"], each["verdict"], each["rules"]) for each in log]

    assert gist(old.json("log", "-n", "1000"))[-len(facts["log"]) :] == gist(facts["log"])
    assert {each["id"] for each in old.json("pending")} == {facts["hold"], facts["question"]}
    assert old.json("money", "balances") == facts["balances"]
    assert "+gross" in do("show", facts["run"]).out
    assert "-call the bank" in do("show", facts["hold"]).out
    assert "draft.txt" in do("show", facts["undone"]).out
    assert "Write notes" in do("task", "show", facts["task"]).out
    for noun, name in {
        "agent": "bot",
        "key": "ann",
        "skill": "lines",
        "autonomy": "deploy",
        "node": "web",
    }.items():
        assert name in do(noun, "list").out


def test_work_goes_on(old):
    do, facts = old.interlock, old.facts
    do("undo", facts["run"])
    assert (old / "price.txt").read_text() == "net\n"
    do("approve", facts["hold"], "--as", "ann", "--key", "../home/ann")
    assert (old / "reports/done.md").read_text() == "done\n" and not (old / "todo.md").exists()
    do("undo")
    assert (old / "todo.md").read_text() == "call the bank\n"
    do("approve", facts["question"])
    assert do("run", "-c", "echo ok | tee log.txt").out == "ok\n"
    under_task = ("run", "--agent", "bot", "--task", facts["task"], "-c")
    do(*under_task, "mkdir notes; echo new > notes/a.md")
    assert (old / "notes/a.md").read_text() == "new\n"
    (old / "count.txt").unlink()
    do("skill", "run", "lines/count", "--agent", "bot", "--set", "FILE=todo.md")
    assert (old / "count.txt").read_text() == "1\n"
    assert float(old.json("money", "balances")["bot"]) == 0.75
    (certificate,) = old.json("autonomy", "list")
    (old.home / "certificate").write_text(do("autonomy", "show", certificate["id"], "--json").out)
    do("autonomy", "verify", "../home/certificate", "--key", facts["first_key"])
    do("node", "revoke", "web")
    do("ledger", "rotate")
    do("ledger", "verify", "--key", facts["first_key"], "--since", "../home/checkpoint")
    do("money", "verify")


def test_ten_years_later_grants_have_ended_and_files_come_back(old):
    old.shift += 3653 * 86_400_000
    assert old.json("autonomy", "list") == old.json("task", "list") == []
    old.interlock("undo", old.facts["run"])
    assert (old / "price.txt").read_text() == "net\n"
    old.interlock("ledger", "verify", "--key", old.facts["first_key"])


RESTORE = ("ledger", "restore", "../home/backup", "--passphrase-file", "../home/passphrase", "--replace")


def test_its_backup_restores(old):
    old.interlock(*RESTORE)
    old.interlock("ledger", "verify", "--key", old.facts["first_key"])
    old.interlock("undo", old.facts["run"])
    assert (old / "price.txt").read_text() == "net\n"


def contents(old):
    """The files and rows, without what only locks and signals, or tables that were made on first use."""
    with closing(sqlite3.connect(old.state / "interlock.db")) as database:
        rows = [line for line in database.iterdump() if re.match('INSERT INTO "(?!parts")', line)]
    return rows, {
        path: data
        for path, (_, data, _) in tree(old.root).items()
        if data and data[0] and not path.startswith(("state/interlock.db", "state/switches"))
    }


def refuses(old, commands, *said):
    before = contents(old)
    for words in commands:
        told = old.interlock(*words, status=125 if words[0] == "run" else 1).err
        assert all(each in told for each in ("newer", *said)), told
    assert contents(old) == before


def everyday(old):
    return [
        ("run", "-c", "rm todo.md"),
        ("approve", old.facts["hold"]),
        ("undo",),
        ("log",),
        ("ledger", "verify"),
    ]


def change_database(old, statement):
    with closing(sqlite3.connect(old.state / "interlock.db", isolation_level=None)) as database:
        database.execute(statement)


def test_a_newer_database_is_refused(old):
    change_database(old, "PRAGMA user_version = 2")
    before = (old.state / "interlock.db").read_bytes()
    refuses(old, [*everyday(old), ("gc",), ("recover",), ("halt",)], "format 2", "upgrade")
    assert (old.state / "interlock.db").read_bytes() == before


def test_a_newer_database_on_postgresql_is_refused(old):
    with postgres_lab.database() as url, closing(Store(old.state)) as store:
        old.interlock("database", "move", url)
        store.write(lambda tx: tx.execute("UPDATE store_identity SET format = 2"))
        refuses(old, everyday(old), "format 2", "upgrade")


@pytest.mark.parametrize("part", ["gate", "ledger", "books", "skills", "tasks"])
def test_newer_tables_are_refused(old, part):
    change_database(old, f"UPDATE parts SET statements = statements + 1 WHERE name = '{part}'")
    commands = {
        "books": [("money", "deposit", "bot", "1")],
        "skills": [("skill", "remove", "lines")],
        "tasks": [("task", "close", old.facts["task"])],
    }
    refuses(old, commands.get(part, everyday(old)), f"the {part} tables", "Upgrade")


def test_a_newer_backup_is_refused(old):
    backup = old.home / "backup"
    backup.write_bytes(backup.read_bytes().replace(b"backup 1\n", b"backup 2\n", 1))
    refuses(old, [RESTORE], "Upgrade")


NEWER = {
    "member": lambda manifest: manifest.update(owners=[]),
    "change": lambda manifest: manifest["changes"][-1].append("more"),
    "entry": lambda manifest: next(filter(None, manifest["changes"][-1][1:3])).append("more"),
}


@pytest.mark.parametrize("where", NEWER)
def test_a_newer_manifest_or_journal_is_refused(old, where):
    hold, run = old.facts["hold"], old.facts["run"]
    held, landed = old.state / f"stages/{hold}/manifest", old.state / f"stages/{run}/landed"
    for path in (held, landed):
        saved = json.loads(path.read_text())
        NEWER[where](saved.get("manifest", saved))
        path.write_text(json.dumps(saved))
    refuses(old, [("approve", hold), ("undo", run)], "Upgrade")
    landed.rename(old.state / f"journals/{run}")
    refuses(old, [("recover",)])
