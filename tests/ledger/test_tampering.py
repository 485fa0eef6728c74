import shutil
from contextlib import suppress

import pytest

from interlock.formats.note import Signer
from interlock.ledger import Ledger, prepare
from interlock.model.errors import VerificationError
from interlock.store import Store


def change(index, assignment):
    return f"UPDATE ledger_records SET {assignment} WHERE idx = {index};"


def edit(index, column, old, new):
    return change(index, f"{column} = CAST(replace({column}, '{old}', '{new}') AS BLOB)")


TAMPERINGS = {
    **{f"edit {n}": (edit(n, "record", '"n":', '"m":'), f"record {n} ") for n in (0, 17, 38, 39)},
    **{f"cut {n}": (change(n, "record = substr(record, 1, 50)"), f"record {n} ") for n in (0, 39)},
    **{f"drop {n}": (f"DELETE FROM ledger_records WHERE idx = {n}", f"record {n} ") for n in (0, 17, 39)},
    "edit as text": (change(5, "record = replace(record, 'step', 'stop')"), "record 5 "),
    "number for a record": (change(5, "record = 7"), "record 5 "),
    "swap": (change(3, "idx = -1") + change(4, "idx = 3") + change(-1, "idx = 4"), "record 3 "),
    "renumber": (change(39, "idx = 45"), "record 39 "),
    "append": (
        "INSERT INTO ledger_records SELECT 40, kind, action, record, details FROM ledger_records LIMIT 1",
        "record 40 ",
    ),
    "drop the tail with its hashes": (
        "DELETE FROM ledger_records WHERE idx >= 16; DELETE FROM ledger_nodes WHERE id >= 17 * 64;"
        "UPDATE ledger_head SET peaks = (SELECT hash FROM ledger_nodes)",
        "record 16 ",
    ),
    "hide from show": (change(7, "action = 'other'"), "record 7 "),
    "hide from log": (change(7, "kind = 'other'"), "record 7 "),
    "edit details": (change(39, "details = CAST(details || ' ' AS BLOB)"), "record 39 has details"),
    "drop details": (change(9, "details = NULL"), "record 9 has lost"),
    "stored hash": ("UPDATE ledger_nodes SET hash = zeroblob(32)", "stored hashes"),
    "frontier": ("UPDATE ledger_head SET peaks = zeroblob(64)", "stored hashes"),
    "stored key": ("UPDATE ledger_head SET vkey = 'x'", "key"),
    "checkpoint": (
        "UPDATE ledger_head SET checkpoint = replace(checkpoint, char(10) || '40', char(10) || '39');"
        "DELETE FROM ledger_records WHERE idx = 39",
        "signature",
    ),
    "no checkpoint": ("DELETE FROM ledger_head", "checkpoint is missing"),
    "emptied": (
        "DELETE FROM ledger_head; DELETE FROM ledger_records; DELETE FROM ledger_nodes",
        "checkpoint is missing",
    ),
}


@pytest.mark.parametrize(
    "edit", ["UPDATE ledger_records_keys SET prefix = 'x'", "DELETE FROM ledger_records_keys"]
)
def test_hiding_a_record_from_look_ups_shows(ledger, sql, edit):
    ledger.write_all([prepare("step", f"a{number}", {}) for number in range(1030)])
    assert ledger.verify().size == 1030
    sql(f"{edit} WHERE filed = 700")
    assert ledger.of_action("a700") == []
    with pytest.raises(VerificationError, match="index of actions"):
        ledger.verify()


@pytest.mark.parametrize(("script", "message"), TAMPERINGS.values(), ids=TAMPERINGS)
def test_tampering_shows_and_no_append_launders_it(filled, store, sql, script, message):
    assert filled.verify().size == 40
    sql(script)
    with pytest.raises(VerificationError, match=message):
        Ledger(store).verify()
    for ledger in (filled, Ledger(store)):
        with suppress(VerificationError):
            ledger.append("step", "after", {})
        with pytest.raises(VerificationError):
            ledger.verify()


@pytest.mark.parametrize("name", ["drop 39", "append", "frontier", "checkpoint", "emptied"])
def test_nothing_is_signed_on_top_of_a_changed_end(filled, store, sql, name):
    sql(TAMPERINGS[name][0])
    for ledger in (filled, Ledger(store)):
        with pytest.raises(VerificationError):
            ledger.append("step", "after", {})


def test_reading_refuses_changed_details_and_a_changed_record_gets_no_receipt(filled, sql):
    sql(TAMPERINGS["edit details"][0] + TAMPERINGS["edit 17"][0])
    for read in (lambda: filled.of_action("a39"), lambda: next(filled.newest()), lambda: filled.receipt(17)):
        with pytest.raises(VerificationError):
            read()


def test_details_erased_on_the_record_still_verify(filled):
    filled.append("erase", "a9", {}, also=lambda tx: tx.execute(change(9, "details = NULL")))
    assert "Records whose details were erased: 1." in filled.verify().notes
    assert filled.of_action("a9")[0].details is None


def test_a_removed_database_is_not_started_anew(filled, store):
    store.close()
    (store.home / "interlock.db").unlink()
    ledger = Ledger(Store(store.home))
    for use in (ledger.verify, lambda: ledger.append("step", "a", {})):
        with pytest.raises(VerificationError, match="removed"):
            use()


@pytest.mark.parametrize("content", [None, "", Signer("other", bytes(32)).private_text()])
def test_a_lost_key_is_never_replaced(filled, store, tmp_path, content):
    key, path = filled.vkey(), store.home / "ledger.key"
    path.unlink() if content is None else path.write_text(content)
    ledger = Ledger(store)
    for use in (ledger.verify, lambda: ledger.append("step", "a", {})):
        with pytest.raises(VerificationError, match="key"):
            use()
    assert (path.read_text() if path.exists() else None) == content
    assert ledger.verify(key).size == ledger.export(tmp_path / "out") == 40


def test_an_older_copy_or_a_fork_shows_against_a_kept_checkpoint(filled, store, tmp_path):
    store.close()
    shutil.copytree(store.home, tmp_path / "copy")
    older = Ledger(Store(tmp_path / "copy"))
    shared = filled.receipt(0).checkpoint.encode()
    kept = filled.receipt(filled.append("step", "real", {})).checkpoint.encode()
    filled.export(tmp_path / "out")
    assert len(older.verify().notes) == 2
    for message in ("record 40 is missing", "not those of the earlier", "not those of the earlier"):
        with pytest.raises(VerificationError, match=message):
            older.verify(since=kept)
        with pytest.raises(VerificationError, match="does not extend"):
            older.export(tmp_path / "out")
        older.append("step", "forged", {})
    verified = filled.verify(filled.vkey(), shared)
    assert (verified.size, verified.pinned_key, verified.extended, verified.notes) == (41, True, True, ())


def test_a_running_process_does_not_sign_on_a_rollback(filled, sql):
    sql("CREATE TABLE saved AS SELECT * FROM ledger_head")
    filled.append("step", "a", {})
    sql("REPLACE INTO ledger_head SELECT * FROM saved; DELETE FROM ledger_records WHERE idx = 40")
    with pytest.raises(VerificationError, match="went back"):
        filled.append("step", "b", {})
