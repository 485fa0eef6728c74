"""The vectors themselves: where they come from, and that each refusal has the cause in its name."""

import base64
import json
import shutil
import subprocess
import time

import pytest
from conformance.authoring import write

from interlock.conformance import own
from interlock.conformance.suites import SUITES, load, mark


@pytest.mark.parametrize("suite", SUITES)
def test_the_shipped_file_is_what_was_worked_out_by_hand(suite):
    assert (write.FOLDER / f"{suite}.json").read_text() == write.text_of(suite)
    vectors = load([suite])
    assert (
        len({each.name for each in vectors})
        == len({json.dumps(each.input) for each in vectors})
        == len(vectors)
    )
    assert {each.output["valid"] for each in vectors} == {True, False}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("seconds", [0, 5 * 10**9])
def test_interlock_passes_for_the_stated_reason_at_any_time(suite, seconds, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: seconds)
    monkeypatch.setattr(time, "time_ns", lambda: seconds * 10**9)
    causes = {each["name"]: each.get("because", "") for each in write.authored(suite)}
    results = [mark(each, own.answer(suite, each.input)) for each in load([suite])]
    assert [each for each in results if not each.passed or causes[each.name] not in each.why] == []


def test_a_crash_is_no_refusal():
    assert own.answer("receipts", {}).output is None


def given(suite, name):
    return next(each.input for each in load([suite]) if each.name == name)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs ssh-keygen")
@pytest.mark.parametrize(
    ("name", "holds"),
    [("a signing key", True), ("a signature over SHA-256", True), ("signature: another namespace", False)],
)
def test_openssh_agrees(name, holds, tmp_path):
    key, approval = (json.loads(line)["fields"] for line in given("approvals", name)["records"].splitlines())
    (tmp_path / "signers").write_text(f"ann ssh-ed25519 {key['public_key']}\n")
    (tmp_path / "signature").write_text(approval["evidence"]["signed"]["signature"])
    command = "ssh-keygen -Y verify -f signers -I ann -n interlock-approval -s signature".split()
    done = subprocess.run(
        command, input=approval["evidence"]["statement"].encode(), cwd=tmp_path, capture_output=True
    )
    assert (done.returncode == 0) is holds


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize(
    ("name", "holds"), [("an uneven tree", True), ("the signature is of another text", False)]
)
def test_openssl_agrees(name, holds, tmp_path):
    ledger = given("ledgers", name)
    text, _, line = ledger["checkpoint"].partition("\n\n")
    public = base64.b64decode(ledger["key"].split("+", 2)[2])[1:]
    (tmp_path / "key").write_bytes(bytes.fromhex("302a300506032b6570032100") + public)
    (tmp_path / "text").write_text(text + "\n")
    (tmp_path / "signature").write_bytes(base64.b64decode(line.split()[2])[4:])
    command = (
        "openssl pkeyutl -verify -pubin -keyform DER -inkey key -rawin -in text -sigfile signature".split()
    )
    assert (subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0) is holds
