import io
import os
import shutil
import stat
import threading

import httpx2
import postgres_lab
import pytest
from gateway_lab import Gateway
from harness import tree
from keeping_lab import PASSPHRASE, back_up, holding, restore

from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.keeping import backup_archive, backup_restore
from interlock.gate.place import Place
from interlock.model.errors import VerificationError

ASK = '[[rule]]\nid = "ask-echo"\nverdict = "ask"\ncommand = "echo"\nreason = "Ask."\n'


def token_of(project, name):
    return agents.add(Home(str(project.state)), Place.of(str(project.path), project.env), name)


def is_valid(project, token):
    return agents.authenticate(Home(str(project.state)), token) is not None


def test_a_lost_home_comes_back_with_its_undo_and_its_holds(project):
    before, token = project.tree(git=False), token_of(project, "ann")
    project.lands("echo zebrafish > src/price.py")
    held = project.held("rm -r notes data")
    file = back_up(project)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert b"zebrafish" not in file.read_bytes()
    shutil.move(project.state, project.root / "lost")
    told = restore(project).out
    assert "1 held stage" in told
    assert not is_valid(project, token)
    assert project.run("true").rules == ["halted"]
    project.interlock("resume")
    project.interlock("approve", held.id)
    assert not (project / "notes").exists()
    project.interlock("undo")
    project.interlock("undo")
    assert project.tree(git=False) == before
    project.interlock("ledger", "verify")


@pytest.mark.slow
def test_nothing_used_revoked_or_erased_comes_back(folder):
    folder.policy(ASK)
    kept, revoked = token_of(folder, "ann"), token_of(folder, "bob")
    private = folder.lands("touch zebrafish")
    folder.interlock("approve", folder.run("echo once").id)
    back_up(folder)
    folder.lands("echo once")
    folder.interlock("agent", "revoke", "bob")
    folder.interlock("ledger", "erase", private.id)
    assert "--replace" in restore(folder, status=1).err
    restore(folder, "--replace")
    assert (is_valid(folder, kept), is_valid(folder, revoked)) == (True, False)
    assert holding(folder.state, "zebrafish") == []
    folder.interlock("resume")
    assert folder.run("echo once").outcome == "asked"
    (former,) = (folder.state / "replaced").iterdir()
    assert "agent revoke" in folder.interlock("log", env={"INTERLOCK_HOME": str(former)}).out


@pytest.mark.slow
def test_a_damaged_home_is_set_aside_and_the_daemon_carries_on(folder):
    folder.warm().lands("touch a")
    back_up(folder)
    restore(folder, "--replace")
    folder.interlock("resume")
    folder.lands("touch b")
    folder.interlock("daemon", "stop")
    folder.env["INTERLOCK_NO_DAEMON"] = "1"
    (folder.state / "interlock.db").write_bytes(b"rubbish" * 1000)
    assert "Nothing here says" in restore(folder, "--replace").out
    assert holding(folder.state / "replaced", "rubbish")
    folder.interlock("ledger", "verify")


@pytest.mark.slow
def test_a_restore_is_refused_while_a_command_runs(folder):
    back_up(folder)
    with folder.during("touch a") as result:
        assert "still running" in restore(folder, "--replace", status=1).err
    assert result.outcome == "committed"


@pytest.mark.slow
def test_a_backup_among_landings_and_undos_is_of_one_state(folder):
    (folder / "a").write_text("first")
    folder.lands("echo 0 >> a")
    stop = threading.Event()

    def work():
        while not stop.is_set():
            folder.lands("echo 1 >> a")
            folder.interlock("undo")

    (worker := threading.Thread(target=work)).start()
    try:
        for name in "xyz":
            back_up(folder, name)
    finally:
        stop.set()
        worker.join()
    for name in "xyz":
        restore(folder, name=name, env={"INTERLOCK_HOME": str(state := folder.root / f"home-{name}")})
        rows = Home(str(state)).store.query("SELECT id, state FROM actions WHERE kept IS NOT NULL")
        assert {id for id, _ in rows} == set(os.listdir(state / "stages"))
        for id, standing in rows:
            assert (state / "stages" / id / "tree").exists() == (standing == "committed")


@pytest.mark.slow
def test_a_ledger_that_does_not_verify_gives_no_backup(folder):
    folder.lands("true")
    Home(str(folder.state)).store.write(lambda tx: tx.execute("UPDATE ledger_records SET details = NULL"))
    (folder.root / "passphrase").write_text(PASSPHRASE)
    words = ("ledger", "backup", folder / "backup", "--passphrase-file", folder.root / "passphrase")
    assert "lost its details" in folder.interlock(*words, status=None).err
    assert os.listdir(folder.path) == []
    inside = folder.interlock("ledger", "backup", folder.state / "backup", *words[3:], status=1)
    assert "cannot lie in the home" in inside.err


@pytest.mark.slow
def test_the_archive_keeps_files_exactly_and_refuses_any_change(folder):
    folder.sh(
        r"""mkdir -p top/shut; cd top; printf x > $'odd\xe9\nname'; echo y > shut/a; ln shut/a b; ln -s /none link
        mkfifo pipe; head -c 1500000 /dev/urandom > large; chmod 400 b; chmod 500 shut"""
    )
    packer = backup_archive.Packer(file := io.BytesIO(), PASSPHRASE)
    packer.add(str(folder.path), "top")
    packer.finish()
    data = file.getvalue()
    (out := folder.root / "out").mkdir()
    backup_archive.unpack(io.BytesIO(data), PASSPHRASE, str(out))
    assert tree(out) == folder.tree()
    assert (out / "top/b").samefile(out / "top/shut/a")
    flipped = data[:-900] + bytes([data[-900] ^ 1]) + data[-899:]
    for bad, passphrase in ((data[:-22], PASSPHRASE), (flipped, PASSPHRASE), (data, "another")):
        with pytest.raises(VerificationError):
            backup_archive.check(io.BytesIO(bad), passphrase)


@pytest.mark.slow
def test_a_running_gateway_follows_the_restored_home(folder):
    folder.policy('[[rule]]\nid = "reads"\nverdict = "allow"\ntool = "read"\n')
    with Gateway(folder) as gateway:
        token = token_of(folder, "ann")
        back_up(folder)
        later = token_of(folder, "bob")

        def propose(token):
            return httpx2.post(
                f"{gateway.url}/v1/actions",
                json={"tool": "read"},
                headers={"Authorization": f"Bearer {token}"},
            )

        assert [propose(each).json()["verdict"] for each in (token, later, later, later)] == ["allow"] * 4
        restore(folder, "--replace")
        assert propose(later).status_code == 401
        assert propose(token).json()["verdict"] == "deny"
        folder.interlock("resume")
        assert propose(token).json()["verdict"] == "allow"
    folder.interlock("ledger", "verify")


@pytest.mark.slow
def test_on_postgresql(folder):
    server = postgres_lab.shared()
    with postgres_lab.keeping(folder.state) as url, postgres_lab.database() as empty:
        (folder / "a").write_text("first")
        folder.lands("echo second > a")
        private = folder.lands("touch zebrafish")
        ((number,),) = server.sql("SELECT oid FROM pg_database WHERE datname = current_database()", url)
        tables = server.folder / f"data/base/{number}"
        server.sql("CHECKPOINT")
        assert holding(tables, "zebrafish")
        folder.interlock("ledger", "erase", private.id)
        server.sql("CHECKPOINT")
        assert holding(tables, "zebrafish") == holding(folder.state, "zebrafish") == []
        back_up(folder)
        assert "now uses SQLite" in restore(folder, "--replace").out
        assert server.sql("SELECT COUNT(*) FROM interlock.halts", url) == [(1,)]
        folder.interlock("database", "move", empty)
        folder.interlock("resume")
        folder.interlock("undo", folder.json("log")[-1]["id"])
        assert (folder / "a").read_text() == "first"
        folder.interlock("ledger", "verify")


def test_a_backup_goes_into_a_folder_and_a_missing_one_is_named(folder):
    (secret := folder.root / "passphrase").write_text(PASSPHRASE)
    words = "ledger", "backup", f"{folder.root}/safe/", "--passphrase-file", secret
    assert "safe is missing" in folder.interlock(*words, status=1).err
    (folder.root / "safe").mkdir()
    assert "INTERLOCK_HOME" in folder.interlock(*words, status=1).err
    folder.interlock("resume")
    folder.interlock(*words)
    assert [each.suffix for each in (folder.root / "safe").iterdir()] == [".backup"]


def test_a_home_that_is_begun_during_a_restore_is_not_deleted(folder):
    file = back_up(folder)
    shutil.move(folder.state, folder.root / "lost")

    def meanwhile(restoring):
        (folder.state / "keeping-mine").write_text("zebrafish")
        return ()

    place = Place.of(str(folder.path), folder.env)
    done = backup_restore.restore(place, str(file), PASSPHRASE, [meanwhile])
    assert holding(folder.state, "zebrafish") == [f"{done.set_aside}/keeping-mine"]


@pytest.mark.slow
def test_a_restore_says_that_a_retired_key_is_back(folder):
    back_up(folder)
    folder.interlock("ledger", "rotate")
    assert "the retired one is back" in restore(folder, "--replace").out
