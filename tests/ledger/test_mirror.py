import shutil
import subprocess

import pytest

from interlock.ledger import Ledger, mirror, verify_export
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Store


@pytest.fixture(autouse=True)
def scratch(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(mirror, "_FILE_RECORDS", 16)


def git(folder, *words):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    return subprocess.run(
        ["git", *identity, *words], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


def write(store, folder, push=False):
    with store.snapshot() as snapshot:
        return mirror.write_mirror(snapshot, folder, push=push)


def test_a_mirror_grows_by_what_is_new_and_a_clone_verifies(filled, store, tmp_path):
    key, folder = filled.vkey(), tmp_path / "mirror"
    git(tmp_path, "init", "--bare", "remote")
    git(tmp_path, "clone", "remote", "mirror")
    (folder / "README").write_text("mine")
    git(folder, "add", "README")
    git(folder, "commit", "-m", "mine")
    (folder / "README").write_text("edited")
    assert write(store, folder) == (40, 40)
    assert write(store, folder) == (40, 0)
    filled.rotate("operator:a")
    assert write(store, folder, push=True) == (41, 1)
    changed = git(folder, "show", "--name-only", "--format=").split()
    assert changed == ["checkpoint", "records/000000000032.jsonl", "vkey"]
    assert git(folder, "rev-list", "--count", "HEAD") == "3\n"
    assert git(folder, "status", "--porcelain") == " M README\n"
    git(tmp_path, "-c", "core.autocrlf=true", "clone", "remote", "clone")
    assert verify_export(tmp_path / "clone", key).size == verify_export(folder, key).size == 41
    (folder / "records/000000000016.jsonl").unlink()
    with pytest.raises(VerificationError, match="record 16 is missing"):
        verify_export(folder)


def test_an_empty_ledger_and_a_bare_repository(ledger, store, tmp_path):
    ledger.vkey()
    git(tmp_path, "init", "--bare", "bare")
    assert write(store, tmp_path / "bare") == write(store, tmp_path / "new") == (0, 0)
    assert verify_export(tmp_path / "new").size == 0


def test_a_rollback_a_fork_and_a_changed_record_are_refused(filled, store, sql, tmp_path):
    store.close()
    shutil.copytree(store.home, tmp_path / "copy")
    filled.append("step", "real", {})
    write(store, folder := tmp_path / "mirror")
    older = Store(tmp_path / "copy")
    for _ in range(3):
        with pytest.raises(VerificationError, match="does not extend"):
            write(older, folder)
        Ledger(older).append("step", "forged", {})
    filled.append("step", "a", {})
    filled.append("step", "a", {})
    sql("UPDATE ledger_records SET record = replace(record, 'step', 'stop') WHERE idx = 41")
    with pytest.raises(VerificationError, match="nothing was mirrored"):
        write(store, folder)
    assert git(folder, "rev-list", "--count", "HEAD") == "1\n"
    assert verify_export(folder).size == 41


def test_no_other_file_is_replaced_and_no_hook_runs(filled, store, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "checkpoint").write_text("mine")
    with pytest.raises(LedgerError, match="not a git repository"):
        write(store, folder)
    git(folder, "init")
    with pytest.raises(LedgerError, match="would replace"):
        write(store, folder)
    (folder / "checkpoint").unlink()
    for name in ("reference-transaction", "post-checkout"):
        (hook := folder / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        hook.chmod(0o755)
    write(store, folder)
    assert not (tmp_path / "ran").exists()


def test_a_repository_of_other_work_is_left_alone(filled, store, tmp_path):
    git(tmp_path, "init", "app")
    (tmp_path / "app/main.py").write_text("mine")
    git(tmp_path / "app", "add", ".")
    git(tmp_path / "app", "commit", "-m", "mine")
    git(tmp_path, "clone", "--bare", "app", "bare")
    for name in ("app", "bare"):
        with pytest.raises(LedgerError, match="other work"):
            write(store, tmp_path / name)
        assert git(tmp_path / name, "rev-list", "--count", "HEAD") == "1\n"


def test_an_address_is_not_taken_for_a_folder(folder):
    for address in ("git@example.invalid:ops/ledger.git", "https://example.invalid/ledger"):
        assert "git clone" in folder.interlock("ledger", "mirror", address, status=1).err
