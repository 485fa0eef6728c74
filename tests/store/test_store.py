import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing

import postgres_lab
import pytest

from interlock.model.errors import LedgerError, LimitError
from interlock.store import Store, bells, copying, database
from interlock.store.signals import MISSED, listen

TABLES = ["CREATE TABLE things (n BIGINT PRIMARY KEY, data BYTEA)"]


sqlite_only = pytest.mark.parametrize("store", ["sqlite"], indirect=True)


@pytest.fixture(params=["sqlite", "postgres"])
def store(tmp_path, request):
    home = tmp_path / "state/home"
    with postgres_lab.of_kind(request.param, home), closing(Store(home, timeout=0.2)) as store:
        store.ensure("things", TABLES)
        yield store


def add(number, data=None, then=None):
    def work(tx):
        count = tx.execute("INSERT INTO things VALUES (?, ?)", (number, data))
        if then:
            raise then
        return count

    return work


def numbers(store):
    return [row[0] for row in store.query("SELECT n FROM things ORDER BY n")]


def in_one_batch(store, works):
    """Queue the works behind a write that is in progress, and return their futures."""
    writing, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(works) + 1) as pool:
        pool.submit(store.write, lambda tx: (writing.set(), release.wait()))
        writing.wait()
        futures = []
        for work in works:
            futures.append(pool.submit(store.write, work))
            while len(store._writes._waiting) < len(futures):
                time.sleep(0.001)
        release.set()
    return futures


@sqlite_only
def test_a_new_home_is_private_and_durable(store):
    assert store.write(add(1)) == 1
    assert store.home.stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in store.home.iterdir()} == {0o600}
    modes = store.write(lambda tx: tx.query("PRAGMA journal_mode") + tx.query("PRAGMA synchronous"))
    assert modes == [("wal",), (2,)]


@pytest.mark.parametrize("error", [OSError("mine"), SystemExit(3)])
def test_a_failure_takes_back_only_its_own_work(store, error):
    with pytest.raises(type(error)) as alone:
        store.write(add(9, then=error))
    first, failed, duplicate, last = in_one_batch(store, [add(1), add(2, then=error), add(1), add(3)])
    assert alone.value is failed.exception() is error
    assert isinstance(duplicate.exception(), LedgerError)
    assert (first.result(), last.result(), numbers(store)) == (1, 1, [1, 3])


def test_waiting_writes_share_a_transaction(store):
    assert len({future.result() for future in in_one_batch(store, [lambda tx: tx] * 5)}) == 1


def test_an_interrupt_fails_its_batch_and_blocks_nothing(store):
    futures = in_one_batch(store, [add(1), add(2, then=KeyboardInterrupt()), add(3)])
    names = sorted(type(future.exception()).__name__ for future in futures)
    assert names == ["KeyboardInterrupt", "LedgerError", "LedgerError"]
    store.write(add(4))
    assert numbers(store) == [4]


@sqlite_only
def test_on_a_full_disk_exactly_the_acknowledged_writes_are_stored(store):
    store.write(lambda tx: tx.query("PRAGMA max_page_count = 20"))
    futures = in_one_batch(store, [add(1), add(2, bytes(2**20)), add(3)])
    assert "Free some space" in futures[1].exception().hint
    assert numbers(store) == [n for n, future in enumerate(futures, 1) if not future.exception()]
    assert store.write(add(4)) == 1


@sqlite_only
def test_work_cannot_go_on_after_its_transaction_is_lost(store):
    def stubborn(tx):
        tx.query("PRAGMA max_page_count = 20")
        with pytest.raises(LedgerError):
            add(1, bytes(2**20))(tx)
        add(2)(tx)

    with pytest.raises(LedgerError, match="full"):
        store.write(stubborn)
    assert numbers(store) == []


def test_a_write_inside_a_write_is_refused_and_a_read_is_not(store):
    with pytest.raises(LedgerError, match="inside another"):
        store.write(lambda tx: store.write(add(1)))
    assert store.write(lambda tx: (add(1)(tx), numbers(store))) == (1, [])


def test_a_snapshot_does_not_move(store):
    with store.snapshot() as snapshot:
        assert numbers(snapshot) == []
        store.write(add(1))
        assert numbers(snapshot) == []


def test_ensure_runs_only_new_statements_and_refuses_newer_tables(store):
    store.write(add(1))
    Store(store.home).ensure("things", [*TABLES, "INSERT INTO things VALUES (2, NULL)"])
    assert numbers(store) == [1, 2]
    with pytest.raises(LedgerError, match="newer"):
        Store(store.home).ensure("things", TABLES)


@sqlite_only
def test_a_newer_format_is_refused(store):
    store.write(lambda tx: tx.execute("PRAGMA user_version = 2"))
    for use in (lambda: store.write(add(1)), lambda: numbers(Store(store.home))):
        with pytest.raises(LedgerError, match="format 2"):
            use()


@sqlite_only
def test_a_lock_held_too_long(store):
    with closing(sqlite3.connect(store.home / "interlock.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(LedgerError, match="locked") as caught:
            store.write(add(1))
    assert "Another process" in caught.value.hint
    assert store.write(add(1)) == 1


@sqlite_only
def test_a_removed_database_takes_no_writes(store):
    (store.home / "interlock.db").unlink()
    with pytest.raises(LedgerError, match="removed"):
        store.write(add(1))


@sqlite_only
def test_a_process_that_has_lost_its_locks_acknowledges_no_write_to_a_removed_log(store):
    store.write(add(1))
    (path := store.home / "interlock.db").read_bytes()
    visit = (
        "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT 1 FROM parts').connection.close()"
    )
    subprocess.run([sys.executable, "-c", visit, path], check=True)
    with pytest.raises(LedgerError, match="removed"):
        store.write(add(2))
    store.close()
    assert numbers(store) == [1]


@sqlite_only
def test_the_log_is_folded_only_under_the_write_lock_and_shrinks_after_a_long_read(store, monkeypatch):
    log, query, refusals = store.home / "interlock.db-wal", database.SqliteConnection.query, []

    def watched(connection, sql, params=()):
        if "wal_checkpoint" in sql:
            other = sqlite3.connect(store.home / "interlock.db", 0)
            with closing(other), pytest.raises(sqlite3.OperationalError, match="locked") as refusal:
                other.execute("BEGIN IMMEDIATE")
            refusals.append(refusal)
        return query(connection, sql, params)

    monkeypatch.setattr(database.SqliteConnection, "query", watched)
    assert store.write(lambda tx: tx.query("PRAGMA wal_autocheckpoint")) == [(0,)]
    with store.snapshot():
        for number in range(6):
            store.write(add(number, bytes(1 << 20)))
        assert log.stat().st_size > 6 << 20
    store.write(add(6))
    assert refusals
    assert log.stat().st_size == database.LOG_BYTES
    assert numbers(store) == list(range(7))


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_no_reload_of_the_servers_settings_can_make_commits_asynchronous(store):
    query = "SELECT setting, source FROM pg_settings WHERE name = 'synchronous_commit'"
    assert store.write(lambda tx: tx.query(query)) == [("on", "session")]


def test_a_damaged_database_is_reported_and_kept(tmp_path):
    (tmp_path / "interlock.db").write_bytes(b"no database " * 500)
    with pytest.raises(LedgerError) as caught:
        Store(tmp_path).ensure("things", TABLES)
    assert "damaged" in caught.value.hint
    assert (tmp_path / "interlock.db").read_bytes() == b"no database " * 500


@pytest.mark.skipif(os.geteuid() == 0, reason="root can write anywhere")
@pytest.mark.parametrize(("locked", "home"), [(".", "."), (".", "new"), ("interlock.db", ".")])
@sqlite_only
def test_an_unwritable_home(store, locked, home):
    store.close()
    (store.home / locked).chmod(0o500)
    with pytest.raises(LedgerError) as caught:
        Store(store.home / home).write(add(1))
    (store.home / locked).chmod(0o700)
    assert "writable" in caught.value.hint


def test_forked_children_start_a_home_at_once_and_outlive_their_parents_connection(tmp_path):
    script = f"""
import os, sys, pathlib
from interlock.store import Store

def run_children(store, first, before_start):
    gate, opener = os.pipe()
    for number in range(first, first + 8):
        if os.fork() == 0:
            os.close(opener)
            store.query("SELECT 1") if first else None
            os.read(gate, 1)
            store.ensure("things", {TABLES!r})
            store.write(lambda tx: tx.execute("INSERT INTO things VALUES (?, NULL)", (number,)))
            os._exit(0)
    before_start()
    os.close(opener)
    assert [os.wait()[1] for _ in range(8)] == [0] * 8

for home in range(4):
    store = Store(pathlib.Path(sys.argv[1], str(home)))
    run_children(store, 0, lambda: None)
    store.write(lambda tx: tx.execute("INSERT INTO things VALUES (16, NULL)"))
    run_children(store, 8, store.close)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    for home in tmp_path.iterdir():
        assert numbers(Store(home)) == list(range(17))


def test_a_forked_child_and_its_parent_both_go_on_writing(store):
    script = """
import os, pathlib, sys
from interlock.store import Store
store = Store(pathlib.Path(sys.argv[1]))
add = lambda n: store.write(lambda tx: tx.execute("INSERT INTO things VALUES (?, NULL)", (n,)))
add(0)
child = os.fork()
for n in range(1 if child else 2, 41, 2):
    add(n)
    assert store.query("SELECT n FROM things WHERE n = ?", (n,)) == [(n,)]
sys.exit(child and os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", script, store.home], check=True)
    assert numbers(store) == list(range(41))


def test_writers_with_their_own_connections_take_turns(store):
    def count(_):
        with closing(Store(store.home)) as own:
            for _ in range(15):
                own.write(lambda tx: add(tx.query("SELECT COUNT(*) FROM things")[0][0])(tx))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count, range(3)))
    assert numbers(store) == list(range(45))


def test_values_keep_their_form_and_order(store):
    store.ensure("words", ["CREATE TABLE words (word TEXT PRIMARY KEY, n INTEGER, flag BIGINT)"])
    words = ["", "\0", "\0a", "\1", "\1\0", "\1\1", "\1\2", "\2", "%s", "'?", "B", "a", "é", "😀"]
    store.write(lambda tx: tx.insert("words", [(word, 1 << 40, True) for word in reversed(words)]))
    assert [word for (word,) in store.query("SELECT word FROM words ORDER BY word")] == words
    query = "SELECT SUM(n), SUM(flag), ? * ? FROM words WHERE word != '?' AND word < ?"
    assert repr(store.query(query, (30_000, 30_000, "\1"))) == repr([(3 << 40, 3, 900_000_000)])


def test_a_reader_sees_a_column_that_another_process_adds(store):
    store.write(add(1))
    for _ in range(8):  # often enough to be prepared
        assert store.query("SELECT * FROM things") == [(1, None)]
    with closing(Store(store.home)) as newer:
        newer.ensure("things", [*TABLES, "ALTER TABLE things ADD COLUMN more TEXT"])
    assert store.query("SELECT * FROM things") == [(1, None, None)]


def test_a_copy_has_the_rows_the_keys_and_the_parts(store, tmp_path):
    store.write(lambda tx: tx.insert("things", [(n, b"%d" % n) for n in range(700)]))
    with store.snapshot() as snapshot:
        copying.to_sqlite(snapshot, tmp_path / "copy/interlock.db")
    with closing(Store(tmp_path / "copy")) as copy:
        copy.ensure("things", TABLES)
        assert copy.query("SELECT * FROM things") == [(n, b"%d" % n) for n in range(700)]
        with pytest.raises(LedgerError, match="UNIQUE"):
            copy.write(add(1))


def test_only_committed_signals_of_the_topic_arrive_in_order(store, monkeypatch):
    monkeypatch.setattr("interlock.store.signals._LOOK_SECONDS", 600)

    def regret(tx):
        tx.signal("work", "taken back")
        raise KeyError

    def send(tx):
        tx.signal("other")
        tx.signal("work", "é\n1")
        tx.attempt(regret)
        tx.signal("work")

    async def hear():
        async with aclosing(listen(store, "work")) as signals:
            assert await anext(signals) is MISSED
            with closing(Store(store.home)) as other:
                with pytest.raises(KeyError):
                    other.write(regret)
                other.write(send)
            return [await anext(signals), await anext(signals)]

    assert asyncio.run(asyncio.wait_for(hear(), 20)) == [("work", "é\n1"), ("work", "")]
    with pytest.raises(LimitError):
        store.write(lambda tx: tx.signal("work", "é" * 4000))


@sqlite_only
def test_a_listener_that_falls_behind_is_told(store, monkeypatch):
    monkeypatch.setattr(bells, "KEPT", 2)

    async def hear():
        async with aclosing(listen(store, "work")) as signals:
            await anext(signals)
            os.mkfifo(store.home / "listeners/dead")
            store.write(lambda tx: [tx.signal("work", str(n)) for n in range(5)])
            return [await anext(signals) for _ in range(3)]

    assert asyncio.run(hear()) == [MISSED, ("work", "3"), ("work", "4")]
    assert not list((store.home / "listeners").iterdir())
