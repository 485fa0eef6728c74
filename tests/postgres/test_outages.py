import asyncio
import os
import selectors
import signal
import socket
import tempfile
import threading
import time
from contextlib import aclosing, closing, suppress

import postgres_lab
import pytest

from interlock.ledger import Ledger
from interlock.model.errors import LedgerError
from interlock.store import Store
from interlock.store.signals import MISSED, listen


@pytest.fixture
def url(tmp_path):
    with postgres_lab.keeping(tmp_path) as url:
        yield url


@pytest.fixture
def store(tmp_path, url):
    with closing(Store(tmp_path, timeout=1)) as store:
        store.ensure("things", ["CREATE TABLE things (n BIGINT PRIMARY KEY)"])
        yield store


def add(number):
    return lambda tx: tx.execute("INSERT INTO things VALUES (?)", (number,))


class Wire:
    """Leads to the lab's server, and breaks at the next COMMIT: `before` or `after` the server has it."""

    def __init__(self, folder):
        self.breaks, self.stays_down = None, False
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"{folder}/.s.PGSQL.5432")
        self.listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self.listener.accept()[:1], daemon=True).start()

    def _carry(self, near):
        with (
            suppress(OSError),
            near,
            socket.socket(socket.AF_UNIX) as far,
            selectors.DefaultSelector() as ends,
        ):
            far.connect(f"{postgres_lab.shared().folder}/.s.PGSQL.5432")
            ends.register(near, selectors.EVENT_READ, far)
            ends.register(far, selectors.EVENT_READ, near)
            while data := (end := ends.select()[0][0]).fileobj.recv(1 << 16):
                if self.breaks and b"COMMIT\0" in data:
                    if self.breaks == "after":
                        far.sendall(data)
                        far.recv(1 << 16)
                    if self.stays_down:
                        self.listener.shutdown(socket.SHUT_RDWR)
                    self.breaks = None
                    return
                end.data.sendall(data)


@pytest.fixture
def wire(store, url):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, closing((wire := Wire(folder)).listener):
        postgres_lab.attach(store.home, url.replace(str(postgres_lab.shared().folder), folder))
        store.close()
        yield wire


def test_a_commit_whose_answer_is_lost_is_a_success(store, wire):
    ledger = Ledger(store)
    ledger.vkey()
    wire.breaks = "after"
    assert [ledger.append("step", name, {}) for name in "ab"] == [0, 1]
    assert (wire.breaks, ledger.verify().size) == (None, 2)


def test_a_commit_that_never_arrives_is_a_failure(store, wire):
    wire.breaks = "before"
    with pytest.raises(LedgerError, match="nothing was stored"):
        store.write(add(1))
    assert store.write(add(1)) == 1


def test_a_commit_that_cannot_be_looked_up_is_unknown(store, wire):
    wire.breaks, wire.stays_down = "after", True
    with pytest.raises(LedgerError, match="may or may not"):
        store.write(add(1))


def test_work_that_hides_a_failed_statement_is_not_acknowledged(store):
    def careless(tx):
        add(1)(tx)
        with suppress(LedgerError):
            add(1)(tx)

    with pytest.raises(LedgerError, match="went on"):
        store.write(careless)
    assert store.query("SELECT * FROM things") == []


def test_a_snapshot_does_not_go_on_in_a_new_session(store, url):
    with store.snapshot() as snapshot:
        postgres_lab.shared().disconnect(url)
        with pytest.raises(LedgerError):
            for _ in range(1000):
                snapshot.query("SELECT * FROM things")


def test_sessions_that_the_server_ends_are_replaced(store, url):
    for number in range(3):
        postgres_lab.shared().disconnect(url)
        assert (store.query("SELECT COUNT(*) FROM things"), store.write(add(number))) == ([(number,)], 1)


def test_a_lock_held_too_long(store):
    with closing(Store(store.home, timeout=0.05)) as other, pytest.raises(LedgerError) as caught:
        store.write(lambda tx: other.write(add(1)))
    assert "Another process" in caught.value.hint


def test_commits_wait_for_the_disk_whatever_the_servers_default(store, url):
    postgres_lab.attach(store.home, url + "&options=-csynchronous_commit%3Doff")
    store.close()
    assert store.write(lambda tx: tx.query("SHOW synchronous_commit")) == [("on",)]


def test_a_newer_format_is_refused(store):
    store.write(lambda tx: tx.execute("UPDATE store_identity SET format = 2"))
    for use in (lambda: store.write(add(1)), lambda: Store(store.home).query("SELECT 1")):
        with pytest.raises(LedgerError, match="format 2"):
            use()


def test_a_crash_of_the_server_loses_nothing_and_everyone_returns(store):
    lab = postgres_lab.shared()

    async def outlast():
        async with aclosing(listen(store, "work")) as signals:
            await anext(signals)
            store.write(add(1))
            lab.stop()
            try:
                with pytest.raises(LedgerError) as caught:
                    store.query("SELECT 1")
                assert "PostgreSQL runs" in caught.value.hint
            finally:
                lab.start()
            assert await anext(signals) is MISSED
            store.write(lambda tx: (add(2)(tx), tx.signal("work")))
            assert await anext(signals) == ("work", "")

    asyncio.run(outlast())
    assert store.query("SELECT n FROM things ORDER BY n") == [(1,), (2,)]


@pytest.mark.slow
def test_a_server_that_does_not_flush_is_refused(tmp_path):
    with closing(postgres_lab.Server()) as careless:
        careless.stop()
        careless.start("-c", "fsync=off")
        with pytest.raises(LedgerError, match="fsync off"):
            postgres_lab.attach(tmp_path, careless.url())


@pytest.mark.slow
@pytest.mark.parametrize("behind_a_thread", [False, True])
def test_a_hung_server_stalls_an_event_loop_only_once(store, monkeypatch, behind_a_thread):
    monkeypatch.setattr("interlock.store.postgres.server._LOOP_PATIENCE", 0.2)
    pids = [store.query("SELECT pg_backend_pid()")[0][0], postgres_lab.shared().process.pid]

    def send(number):
        for pid in pids:
            os.kill(pid, number)

    async def read():
        return store.query("SELECT 1")

    def read_first():
        with suppress(LedgerError):
            store.query("SELECT 1")

    asyncio.run(read())
    send(signal.SIGSTOP)
    if behind_a_thread:
        threading.Thread(target=read_first).start()
        time.sleep(0.1)
    (rescue := threading.Timer(9, send, [signal.SIGCONT])).start()
    try:
        for _ in range(5):  # each would outlast the hang if it waited for a connection
            with pytest.raises(LedgerError, match="timeout"):
                asyncio.run(read())
    finally:
        rescue.cancel()
        send(signal.SIGCONT)
    for _ in range(100):
        with suppress(LedgerError):
            asyncio.run(read())
            break
        time.sleep(0.05)
    assert asyncio.run(read()) == [(1,)]
