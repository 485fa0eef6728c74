import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, closing

import postgres_lab
import pytest

from interlock.gate.keeping.relocate import relocate
from interlock.ledger import Ledger
from interlock.model.errors import InterlockError, LedgerError, VerificationError
from interlock.store import Store, address
from interlock.store.database import SqliteTransaction
from interlock.store.postgres import moving, server
from interlock.store.signals import MISSED, listen


@pytest.fixture
def url():
    with postgres_lab.database() as url:
        yield url


@pytest.fixture
def home(tmp_path):
    with closing(Store(tmp_path / "home")) as store:
        Ledger(store).append("step", "first", {}, {"text": "kept"})
    return tmp_path / "home"


def actions(home):
    ledger = Ledger(Store(home))
    found = [record.action for record in ledger.newest()][::-1]
    assert ledger.verify().size == len(found)
    return found


def with_key_of(home, name):
    (other := home.with_name(name)).mkdir()
    shutil.copy(home / "ledger.key", other)
    return other


def test_writers_readers_and_listeners_follow_the_move(home, url):
    reader, is_done, has_begun = Store(home), threading.Event(), threading.Barrier(4)
    assert reader.query("SELECT COUNT(*) FROM ledger_records") == [(1,)]

    def write(name):
        ledger, written = Ledger(Store(home)), []
        while len(written) < 2 or not is_done.wait(0.002):
            ledger.append("step", action := f"{name}-{len(written)}", {})
            written.append(action)
            if len(written) == 1:
                has_begun.wait()
        ledger.append("step", f"{name}-last", {})
        return [*written, f"{name}-last"]

    async def move():
        async with aclosing(listen(Store(home), "work")) as signals:
            await anext(signals)
            has_begun.wait()
            assert relocate(str(home), url)[0] == "moved"
            assert await anext(signals) is MISSED
            Store(home).write(lambda tx: tx.signal("work", "after"))
            assert await anext(signals) == ("work", "after")

    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, name) for name in "abc"]
        try:
            asyncio.run(asyncio.wait_for(move(), 60))
        finally:
            is_done.set()
    acknowledged = ["first", *(action for each in writers for action in each.result())]
    assert reader.query("SELECT COUNT(*) FROM ledger_records") == [(len(acknowledged),)]
    (home / "interlock.db").unlink()
    assert sorted(actions(home)) == sorted(acknowledged)


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    ("owner", "step", "has_moved"),
    [(moving, "copy", False), (SqliteTransaction, "retire", False), (address, "finish_move", True)],
)
def test_an_interrupted_move_leaves_one_ledger_and_can_be_repeated(home, url, owner, step, has_moved):
    def die(*_):
        raise Killed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, step, die)
        relocate(str(home), url)
    with pytest.raises(InterlockError):  # nobody builds on a copy that may be out of date
        relocate(str(with_key_of(home, "other")), url)
    Ledger(Store(home)).append("step", "between", {})
    assert Store(home).is_shared == has_moved
    assert relocate(str(home), url)[0] == ("unchanged" if has_moved else "moved")
    assert actions(home) == ["first", "between"]


def test_moves_at_once_to_two_databases_have_one_winner(home, url):
    with postgres_lab.database() as second, ThreadPoolExecutor(2) as pool:
        moves = [pool.submit(relocate, str(home), each) for each in (url, second)]
        (lost,) = filter(None, [each.exception() for each in moves])
        assert "this home's ledger is in" in str(lost)
        assert actions(home) == ["first"]


def test_a_copy_that_differs_is_not_used(home, url, monkeypatch):
    monkeypatch.setattr(moving.Writes, "insert", lambda *_: None)
    with pytest.raises(LedgerError, match="differs"):
        relocate(str(home), url)
    assert not Store(home).is_shared


def test_a_database_that_holds_a_ledger_takes_no_second_one(home, url):
    shutil.copytree(home, twin := home.with_name("twin"))
    relocate(str(home), url)
    Ledger(Store(twin)).append("step", "fork", {})
    with pytest.raises(InterlockError, match="holds a ledger already"):
        relocate(str(twin), url)
    assert (actions(home), actions(twin)) == (["first"], ["first", "fork"])


def test_other_peoples_tables_stay(home, url):
    sql = postgres_lab.shared().sql
    sql("CREATE TABLE public.parts AS SELECT 7; CREATE SCHEMA interlock; CREATE TABLE interlock.mine ()", url)
    with pytest.raises(InterlockError, match="other tables"):
        relocate(str(home), url)
    sql("DROP TABLE interlock.mine", url)
    relocate(str(home), url)
    assert (actions(home), sql("SELECT * FROM public.parts", url)) == (["first"], [(7,)])
    sql("DROP TABLE public.parts", url)


def test_joining_takes_the_key_the_policy_and_the_secrets(home, url):
    other = with_key_of(home, "other")
    with pytest.raises(InterlockError, match="neither"):
        relocate(str(other), url)
    (home / "policy.toml").touch()
    relocate(str(home), url)
    with pytest.raises(InterlockError, match="key this home does not have"):
        relocate(str(home.with_name("keyless")), url)
    with pytest.raises(InterlockError, match=r"lacks .*policy\.toml"):
        relocate(str(other), url)
    (other / "policy.toml").touch()
    assert relocate(str(other), url)[0] == "joined"
    Ledger(Store(other)).append("step", "second", {})
    assert actions(home) == ["first", "second"]


def test_a_home_that_loses_its_address_does_not_fall_back(home, url):
    relocate(str(home), url)
    (home / "database").unlink()
    with pytest.raises(LedgerError, match="moved to PostgreSQL"):
        actions(home)
    relocate(str(home), url)
    assert actions(home) == ["first"]


def test_a_home_goes_to_a_copy_only_once_the_original_is_shut(home):
    lab = postgres_lab.shared()
    lab.sql("CREATE DATABASE original")
    relocate(str(home), lab.url("original"))
    lab.disconnect(lab.url("original"))
    lab.sql("CREATE DATABASE clone TEMPLATE original")
    assert relocate(str(home), lab.url("original") + "&connect_timeout=9")[0] == "unchanged"
    with pytest.raises(InterlockError, match="still takes writes"):
        relocate(str(home), lab.url("clone"))
    lab.sql("ALTER DATABASE original ALLOW_CONNECTIONS false")
    relocate(str(home), lab.url("clone"))
    assert actions(home) == ["first"]


def test_an_emptied_database_is_not_started_anew(home, url):
    relocate(str(home), url)
    postgres_lab.shared().sql("DROP SCHEMA interlock CASCADE", url)
    with pytest.raises(LedgerError, match="no longer holds"):
        actions(home)
    with pytest.raises(InterlockError, match="this home's ledger is in"):
        relocate(str(home), url)


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE ledger_records SET record = record || ' '",
        "UPDATE ledger_records SET details = NULL",
        "DELETE FROM ledger_records",
        "DELETE FROM ledger_head",
    ],
)
def test_tampering_shows(home, url, edit):
    relocate(str(home), url)
    postgres_lab.shared().sql(f"SET search_path = interlock; {edit}", url)
    with pytest.raises(VerificationError):
        Ledger(Store(home)).verify()


@pytest.mark.parametrize(
    "url",
    [
        "mysql://me:hunter2@localhost/db",
        "host=localhost password=hunter2",
        "postgresql://me:x@hunter2@localhost/db",
        "postgresql://me:hunter2/x@localhost/db",
        "postgresql://me:hunter2%zz@localhost/db",
        "postgresql://me:hunter2@localhost/db?nonsense=1",
    ],
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(InterlockError, match="not a PostgreSQL URL") as caught:
        server.parse(url)
    assert "hunter2" not in f"{caught.value} {caught.value.hint}"


def test_another_machine_must_prove_its_name_unless_the_url_says_otherwise():
    assert server.parse(" POSTGRES://db.example/a\r\n")["sslmode"] == "verify-full"
    assert server.parse("postgresql://db.example/a?sslmode=disable")["sslmode"] == "disable"
    assert "sslmode" not in server.parse("postgresql://localhost/a")


def test_the_command_keeps_the_password_to_itself(folder):
    lab = postgres_lab.shared()
    lab.sql("CREATE ROLE team LOGIN PASSWORD 'hunter2'")
    lab.sql("CREATE DATABASE teams OWNER team")
    folder.lands("echo 1 > a")
    wrong = folder.interlock("database", "move", lab.url("teams", "team:hunter22"), status=1)
    moved = folder.interlock("database", "move", lab.url("teams", "team"), env={"PGPASSWORD": "hunter2"})
    status = folder.interlock("database", "status")
    assert "authentication failed" in wrong.err
    assert status.out == f"PostgreSQL: {lab.url('teams', 'team')}\nRecords: 2\n"
    assert "hunter2" not in wrong.err + moved.err
    assert (folder.state / "database").stat().st_mode & 0o777 == 0o600
    folder.interlock("undo")
    assert not (folder / "a").exists()
