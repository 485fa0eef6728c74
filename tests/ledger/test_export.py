import base64
import hashlib
import threading

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from interlock.ledger import Ledger, verify_export
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Store


@pytest.fixture
def out(filled, tmp_path):
    filled.export(tmp_path / "new/out")
    return tmp_path / "new/out"


def test_a_missing_export_is_named_in_plain_words(tmp_path):
    with pytest.raises(VerificationError, match=f"export: {tmp_path}/typo/vkey: No such file"):
        verify_export(tmp_path / "typo")


def test_the_documented_steps_verify_an_export_without_our_code(out):
    name, key_id, key = (out / "vkey").read_text().strip().split("+", 2)
    key = base64.b64decode(key)
    text, signature = (out / "checkpoint").read_bytes().split(b"\n\n")
    signature = base64.b64decode(signature.split()[2])
    assert signature[:4].hex() == key_id == hashlib.sha256(name.encode() + b"\n" + key).hexdigest()[:8]
    Ed25519PublicKey.from_public_bytes(key[1:]).verify(signature[4:], text + b"\n")
    row = [
        hashlib.sha256(b"\0" + leaf).digest() for leaf in (out / "records.jsonl").read_bytes().splitlines()
    ]
    while len(row) > 1:
        pairs = [row[start : start + 2] for start in range(0, len(row), 2)]
        row = [hashlib.sha256(b"\1" + b"".join(pair)).digest() if pair[1:] else pair[0] for pair in pairs]
    root = base64.b64encode(row[0]).decode()
    assert text.decode().split("\n") == [name, "40", root]
    assert verify_export(out).root == root
    assert b"detail 1" not in (out / "records.jsonl").read_bytes()


def test_any_change_to_any_record_fails_and_is_named(out):
    path = out / "records.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    changes = [(40, [*lines, lines[-1]]), (40, [*lines, b"\n"]), (39, [*lines[:39], lines[39][:-1]])]
    for n, line in enumerate(lines):
        before, after = lines[:n], lines[n + 1 :]
        changes += [
            (n, [*before, line.replace(b"step", b"stop"), *after]),
            (n, [*before, b" " + line, *after]),
            (n, [*before, line[:60] + b"\n", *after]),
            (n, [*before, line[:60]]),
            (n, before + after),
            (n, before),
        ]
        if after:
            changes.append((n, [*before, after[0], line, *after[1:]]))
    for index, changed in changes:
        path.write_bytes(b"".join(changed))
        with pytest.raises(VerificationError, match=f"^record {index} "):
            verify_export(out)


def test_a_ledger_signed_anew_fails_against_the_pinned_key(filled, tmp_path):
    Ledger(Store(tmp_path / "other")).export(tmp_path / "forged")
    assert not verify_export(tmp_path / "forged").pinned_key
    with pytest.raises(VerificationError, match="not signed by"):
        verify_export(tmp_path / "forged", filled.vkey())


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda data: b"\xef\xbb\xbf" + data, "byte order mark"),
        (lambda data: data.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda data: data[:-1], "newline"),
        (lambda data: data.replace(b"\n", b"  \n"), "record 0 was changed"),
    ],
)
def test_files_as_editors_save_them(out, convert, cause):
    clean = verify_export(out)
    for name in ("vkey", "checkpoint"):
        (out / name).write_bytes(convert((out / name).read_bytes()))
    assert verify_export(out) == clean
    assert verify_export(
        out, (out / "vkey").read_bytes().decode(), (out / "checkpoint").read_bytes()
    ).extended
    (out / "records.jsonl").write_bytes(convert((out / "records.jsonl").read_bytes()))
    with pytest.raises(VerificationError, match=cause):
        verify_export(out)


def test_an_empty_key_or_checkpoint_is_not_taken_for_none(out, filled):
    for verify in (filled.verify, lambda **given: verify_export(out, **given)):
        for given in ({"key": ""}, {"since": b""}):
            with pytest.raises(VerificationError):
                verify(**given)


@pytest.mark.parametrize("name", ["records.jsonl", "checkpoint", "vkey"])
def test_a_missing_file_is_named(out, name):
    (out / name).unlink()
    with pytest.raises(VerificationError, match=name):
        verify_export(out)


@pytest.mark.parametrize("name", ["records.jsonl", "checkpoint", "vkey"])
def test_other_files_are_never_replaced(ledger, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(LedgerError, match="not part of an export"):
        ledger.export(tmp_path)
    with pytest.raises(LedgerError, match="cannot export"):
        ledger.export(tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"


def test_another_ledgers_export_is_never_replaced(out, tmp_path):
    with pytest.raises(LedgerError, match="not part of an export"):
        Ledger(Store(tmp_path / "other")).export(out)
    assert verify_export(out).size == 40


def test_exports_made_during_appends_extend_each_other(filled, out):
    (out / "notes.txt").write_text("mine")
    writer = threading.Thread(target=lambda: [filled.append("step", "a", {}) for _ in range(300)])
    writer.start()
    running = True
    while running:
        running, earlier = writer.is_alive(), (out / "checkpoint").read_bytes()
        assert filled.export(out) == verify_export(out, since=earlier).size <= filled.verify().size
    assert verify_export(out).size == 340
    assert {path.name for path in out.iterdir()} == {"records.jsonl", "checkpoint", "vkey", "notes.txt"}
