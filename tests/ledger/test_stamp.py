import base64
import json
import shutil

import pytest
import stamp_lab

from interlock.ledger import Ledger, stamping, verify_export
from interlock.model.errors import InterlockError, VerificationError
from interlock.store import Store


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    with stamp_lab.authority(tmp_path_factory.mktemp("authority")) as authority:
        authority.roots = stamping.read_roots(authority.root.read_bytes())
        authority.others = stamping.read_roots((authority.folder / "other.pem").read_bytes())
        yield authority


def test_a_stamp_is_kept_exported_and_checked(filled, authority, tmp_path):
    with pytest.raises(VerificationError, match="no time stamp"):
        filled.verify(roots=authority.roots)
    stamped = filled.stamp(authority.url, authority.others + authority.roots)
    assert (stamped.size, stamped.authority) == (40, "CN=root")
    filled.rotate("operator:a")
    filled.export(tmp_path / "out")
    assert verify_export(tmp_path / "out", roots=authority.roots).stamps == (stamped,)
    assert [each.pinned for each in filled.verify().stamps] == [False]
    with pytest.raises(VerificationError, match="trusted root"):
        filled.verify(roots=authority.others)
    kept = json.loads((tmp_path / "out/attestations.jsonl").read_text())
    (authority.folder / "reply").write_bytes(base64.b64decode(kept["reply"]))
    (authority.folder / "data").write_text(kept["checkpoint"])
    assert b"OK" in authority.openssl("ts -verify -in reply -data data -CAfile root.pem")
    kept["checkpoint"] = filled.latest().note.decode()
    (tmp_path / "out/attestations.jsonl").write_text(json.dumps(kept))
    with pytest.raises(VerificationError, match="Mismatch"):
        verify_export(tmp_path / "out")


def test_a_stamp_shows_a_rewrite_by_the_keys_holder(filled, store, authority, tmp_path):
    store.close()
    shutil.copytree(store.home, tmp_path / "copy")
    fork = Ledger(Store(tmp_path / "copy"))
    for name, ledger in (("real", filled), ("fork", fork)):
        ledger.append("step", name, {})
        ledger.stamp(authority.url, authority.roots)
        ledger.export(tmp_path / name)
    shutil.copy(tmp_path / "real/attestations.jsonl", tmp_path / "fork")
    with pytest.raises(VerificationError, match="not those of the stamped"):
        verify_export(tmp_path / "fork")


def test_a_bad_reply_is_refused_and_not_kept(ledger, authority, monkeypatch):
    old = stamping.stamp(ledger.latest().note, authority.url, authority.roots).reply
    for canned, message in [
        ((200, old), "Nonce"),
        ((200, old[:-1]), "not a granted"),
        ((200, bytes.fromhex("30053003020102")), "granted"),
        ((200, bytes.fromhex("30053003020100")), "time stamp"),
        ((200, bytes(2**18 + 1)), "too large"),
        ((503, b""), "HTTP 503"),
    ]:
        monkeypatch.setattr(authority, "canned", canned)
        with pytest.raises(InterlockError, match=message):
            ledger.stamp(authority.url, authority.roots)
    with pytest.raises(InterlockError, match="cannot reach"):
        ledger.stamp("", authority.roots)
    assert ledger.verify().stamps == ()
