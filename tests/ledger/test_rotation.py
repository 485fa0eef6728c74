import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from interlock.formats import checkpoint, merkle
from interlock.formats.note import Signer
from interlock.formats.succession import Succession
from interlock.ledger import Ledger, open_signed, verify_export, verify_receipt
from interlock.ledger.key import KeyFile
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Store


def test_all_that_was_kept_still_verifies(filled, store, tmp_path):
    kept = []
    for turn in range(3):
        filled.export(tmp_path / str(turn))
        filled.export(tmp_path / "again")
        kept.append((filled.vkey(), filled.latest().note, filled.receipt(3)))
        filled.rotate("operator:a")
        filled.append("step", "a", {})
    filled.export(tmp_path / "again")
    keys = (*(key for key, _, _ in kept), filled.vkey())
    assert len(set(keys)) == 4
    for turn, (key, note, receipt) in enumerate(kept):
        assert verify_export(tmp_path / str(turn), keys[0]).size == 40 + 2 * turn
        assert verify_receipt(receipt, key) == verify_receipt(filled.receipt(3), key)
        for pin in keys:
            assert filled.verify(pin, note).keys == verify_export(tmp_path / "again", pin, note).keys == keys
        assert "is retired" in filled.verify(key, note).notes[0]
    assert [path.name for path in store.home.glob("ledger.key*")] == ["ledger.key"]
    assert (store.home / "ledger.key").stat().st_mode & 0o777 == 0o600


def test_a_retired_key_is_not_believed(filled, store, tmp_path):
    store.close()
    shutil.copytree(store.home, tmp_path / "copy")
    thief, old = Ledger(Store(tmp_path / "copy")), filled.latest().signer
    filled.rotate("operator:a")
    index, key = thief.append("step", "forged", {}), filled.vkey()
    assert open_signed(filled.sign("order\n"), old.verifier.vkey) == ("order\n", key)
    for _ in range(2):
        thief.export(tmp_path / "forged")
        for use in (
            lambda: verify_receipt(thief.receipt(index), key),
            lambda: verify_export(tmp_path / "forged", key),
            lambda: open_signed(thief.sign("order\n"), key),
            lambda: open_signed(old.sign(f"order\n{filled.latest().succession.lines}"), old.verifier.vkey),
            lambda: filled.verify(since=thief.latest().note),
            lambda: filled.verify(since=checkpoint.sign(41, filled.latest().signed.root, old)),
        ):
            with pytest.raises(VerificationError, match="not signed by"):
                use()
        thief.rotate("thief")


def test_only_the_pinned_key_can_name_its_successor(filled):
    pinned = filled.latest().signer.verifier
    stranger = Signer.generate(pinned.name)
    made_up = Succession(pinned).then(
        1, merkle.EMPTY_ROOT, other := Signer.generate(pinned.name), stranger.verifier
    )
    for lines in (made_up.lines, made_up.lines.replace(other.verifier.vkey, pinned.vkey)):
        with pytest.raises(VerificationError):
            open_signed(stranger.sign(f"order\n{lines}"), pinned.vkey)


def test_a_new_key_cannot_rewrite_what_came_before_it(filled, store, tmp_path):
    old = filled.latest().signer
    new = Signer.generate(old.verifier.name)
    filled.export(tmp_path / "out")
    handed = Succession(old.verifier).then(30, bytes(32), old, new.verifier)
    (tmp_path / "out/checkpoint").write_bytes(
        checkpoint.sign(40, filled.latest().signed.root, new, handed.lines)
    )
    with pytest.raises(VerificationError, match="not those of the key's rotation"):
        verify_export(tmp_path / "out")


def test_signed_text_cannot_pass_for_the_ledgers_own(ledger):
    origin = ledger.latest().signed.origin
    for text in (
        f"{origin}\n1\nAA==\n",
        "cosignature/v1\ntime 1\n",
        "interlock-rotation/v1\n",
        "a\nrotation 1\n",
    ):
        with pytest.raises(LedgerError):
            ledger.sign(text)


def test_running_writers_follow_rotations_at_once(ledger, store):
    first = ledger.vkey()

    def work(own):
        for number in range(12):
            verify_receipt(own.receipt(own.append("step", "a", {})), first)
            if number % 4 == 0:
                own.rotate("operator:a")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [Ledger(Store(store.home)) for _ in range(3)]))
    verified = ledger.verify()
    assert (verified.size, len(verified.keys)) == (45, 10)


@pytest.mark.parametrize(("part", "name", "keys"), [(Store, "write", 1), (KeyFile, "adopt", 2)])
def test_a_crash_before_or_after_the_commit_loses_no_key(filled, store, monkeypatch, part, name, keys):
    first = filled.vkey()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(part, name, lambda *_: 1 / 0)
        filled.rotate("operator:a")
    for ledger in (Ledger(store), filled):
        ledger.append("step", "a", {})
        assert len(ledger.verify(first).keys) == keys
    assert KeyFile(store.home).load().verifier.vkey == filled.vkey()


def test_a_home_with_a_copy_of_the_key_follows_a_prepared_one_or_says_what_to_copy(filled, store, tmp_path):
    other = Store(store.home)
    other.home = tmp_path / "other"
    other.home.mkdir()
    shutil.copy(store.home / "ledger.key", other.home)
    (second := Ledger(other)).append("step", "a", {})
    prepared = filled.prepare_key()
    shutil.copy(prepared, other.home)
    filled.rotate("operator:a", prepared.suffix[1:])
    assert second.append("step", "a", {}) == 42
    for wrong in (prepared.suffix[1:], "../x", ""):
        with pytest.raises(LedgerError, match="is prepared"):
            filled.rotate("operator:a", wrong)
    filled.rotate("operator:a")
    with pytest.raises(VerificationError, match="is retired"):
        second.append("step", "a", {})
    shutil.copy(store.home / "ledger.key", other.home)
    assert second.append("step", "a", {}) == 44
