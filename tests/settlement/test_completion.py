"""Receipts of real runs. The conformance vectors have what only a dishonest ledger could sign."""

import json
import shutil

import pytest
from harness import Project
from money_lab import fund, opened, pin_priced
from stamp_lab import authority

from interlock.ledger.stamping import read_roots
from interlock.model.errors import VerificationError
from interlock.settlement.runs.completion import MAX_BYTES, sealed_text, verify
from interlock.settlement.runs.completion_issue import issue

needs_openssl = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


def run(project, status=0):
    report = project.root / "report.json"
    words = "skill run counter/count --agent bot --set FILE=lines.txt --report".split()
    project.interlock(*words, report, status=status)
    return json.loads(report.read_text())["id"]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shop"))
    pin_priced(project)
    project.opened = home = opened(project)[0]
    fund(home, "bot", "0.50")
    project.runs, project.denied = [run(project), run(project)], run(project, 77)
    project.key, project.receipts = home.ledger.vkey(), [issue(home, id) for id in project.runs]
    return project


@pytest.fixture(scope="module")
def stamper(tmp_path_factory):
    with authority(tmp_path_factory.mktemp("authority")) as server:
        server.roots = read_roots(server.root.read_bytes())
        yield server


def test_it_verifies_on_a_machine_with_no_home(shop, folder):
    folder.env["INTERLOCK_HOME"] = str(absent := folder.root / "no-home")
    file = folder / "receipt.json"
    assert "the ledger's own clock" in shop.interlock("money", "receipt", shop.runs[0][:12], "-o", file).err
    said = folder.interlock("money", "verify-receipt", file, "--key", shop.key).out
    assert "bot paid 0.25 USD for counter/count of acme" in said
    assert "No authority vouches" in said
    assert not absent.exists()
    assert b"lines.txt" not in file.read_bytes()


def test_no_file_is_replaced_and_an_unpaid_run_has_none(shop):
    assert "exists" in shop.interlock("money", "receipt", shop.runs[0], "-o", "lines.txt", status=1).err
    assert (shop / "lines.txt").read_text() == "one\ntwo\n"
    assert "no completion receipt" in shop.interlock("money", "receipt", shop.denied, status=1).err


def test_a_change_anywhere_fails(shop):
    saved = json.dumps(json.loads(shop.receipts[0]), separators=(",", ":"), ensure_ascii=False).encode()
    assert verify(saved, shop.key).charged.decimal == "0.25"
    for at in range(0, len(saved), 23):
        with pytest.raises(VerificationError):
            verify(saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :], shop.key)


def resealed(shop, document):
    return json.dumps(document | {"seal": shop.opened.ledger.sign(sealed_text(document)).decode()}).encode()


@pytest.mark.parametrize("part", ["escrow", "outcome", "payout"])
def test_a_part_of_another_run_fails_even_under_a_new_seal(shop, part):
    first, second = map(json.loads, shop.receipts)
    with pytest.raises(VerificationError, match="seal is over other content"):
        verify(json.dumps(first | {part: second[part]}).encode(), shop.key)
    with pytest.raises(VerificationError, match="different runs"):
        verify(resealed(shop, first | {part: second[part]}), shop.key)


def test_as_people_save_it(shop):
    saved = shop.receipts[0]
    assert verify(b"\xef\xbb\xbf" + saved.replace(b"\n", b"\r\n"), shop.key) == verify(saved, shop.key)
    for bad, cause in [
        (saved.decode().encode("utf-16"), "not UTF-8"),
        (b"", "not well formed"),
        (b"[]", "not well formed"),
        (saved.replace(b"{", b'{"stamp": null,', 1), "duplicate key"),
        (b" " * (MAX_BYTES + 1), "larger than"),
    ]:
        with pytest.raises(VerificationError, match=cause):
            verify(bad, shop.key)


@needs_openssl
def test_a_stamp_cannot_be_dropped_moved_or_self_made(shop, stamper):
    home, asked = shop.opened, (stamper.url, stamper.roots)
    saved = issue(home, shop.runs[0], asked)
    assert verify(saved, shop.key, stamper.roots).time[1:] == ("CN=root", True)
    assert verify(saved, shop.key).time[1:] == ("CN=root", False)
    fund(home, "other", "1")
    first, later = json.loads(saved), json.loads(issue(home, shop.runs[0], asked))
    for bad, roots, cause in [
        (json.dumps(first | {"stamp": None}).encode(), None, "seal is over other content"),
        (resealed(shop, later | {"stamp": first["stamp"]}), None, "time stamp is refused"),
        (saved, read_roots((stamper.folder / "other.pem").read_bytes()), "trusted root"),
        (shop.receipts[0], stamper.roots, "no authority's time stamp"),
    ]:
        with pytest.raises(VerificationError, match=cause):
            verify(bad, shop.key, roots)


@pytest.mark.slow
def test_a_held_run_has_one_once_approved_and_it_outlives_erasing_and_rotation(folder):
    pin_priced(folder, files={"count.sh": "#!/bin/sh\necho 2 > count.txt; echo > extra.txt\n"})
    home = opened(folder)[0]
    fund(home, "bot", "1")
    old, id = home.ledger.vkey(), run(folder, 75)
    assert "not been paid yet" in folder.interlock("money", "receipt", id, status=1).err
    folder.interlock("approve", id)
    folder.interlock("ledger", "erase", id)
    folder.interlock("ledger", "rotate")
    saved = folder.interlock("money", "receipt", id).out.encode()
    assert verify(saved, old) == verify(saved, home.ledger.vkey())
    assert verify(saved, old).quote.action == id
