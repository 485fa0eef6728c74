"""`interlock conformance`, with implementations that are right, wrong and broken."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from interlock.cli.app import app
from interlock.conformance.suites import SUITES, load

HERE = Path(__file__).parent
REFUSAL = """echo '{"id": 0, "output": {"valid": false}}'"""


def conformance(*words, stdin=None):
    return CliRunner().invoke(app, ["conformance", *map(str, words)], input=stdin, catch_exceptions=False)


def failures(*words):
    done = conformance("--json", *words)
    report = json.loads(done.stdout)
    failed = {each["name"]: each for each in report["results"] if not each["passed"]}
    assert (done.exit_code, report["failed"]) == (1 if failed else 0, len(failed))
    return failed


def test_interlock_passes_every_suite():
    done = conformance()
    assert done.exit_code == 0, done.output
    assert [line.split()[0] for line in done.stdout.splitlines()] == list(SUITES)


def test_a_careless_implementation_fails_where_it_is_careless():
    command = sys.executable, HERE / "careless.py"
    failed = failures("--suite", "canonical", "--suite", "Receipts", "--", *command)
    assert {"keys sort by UTF-16 code unit", "a key twice", "NaN", "another key signed"} <= set(failed)
    assert not {"white space goes", "a trailing comma", "record 3 of seven", "no proof"} & set(failed)
    shown = conformance("--suite", "receipts", *command).stdout
    assert (
        'FAIL receipts: another key signed\n  expected {"valid": false}\n  found    {"valid": true' in shown
    )


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_the_example_verifier_passes():
    assert not failures(
        "--suite", "receipts", "--", "node", HERE.parents[1] / "examples/conformance/receipts.mjs"
    )


@pytest.mark.slow
def test_interlock_passes_through_the_protocol():
    assert not failures("--", sys.executable, "-m", "interlock", "conformance", "--answer")


def test_it_answers_requests_as_people_save_them():
    request = json.dumps({"id": 7, "suite": "canonical", "input": {"json": "[1.0]"}})
    reply = json.loads(conformance("--answer", stdin=f"\ufeff{request}\r\n\r\n".encode()).stdout)
    assert (reply["id"], reply["output"]["canonical"]) == (7, "[1]")
    assert "line 1 is not a request" in conformance("--answer", stdin="{}").stderr


def test_a_request_does_not_give_the_answer_away(tmp_path):
    conformance("--suite", "receipts", "sh", "-c", 'cat > "$0"', tmp_path / "seen")
    requests = map(json.loads, (tmp_path / "seen").read_text().splitlines())
    assert {tuple(each) for each in requests} == {("id", "suite", "input")}


def test_zero_is_not_false():
    last = len(load(["canonical"])) - 1
    for valid, passes in ("false", True), ("0", False):
        reply = f'{{"id": {last}, "output": {{"valid": {valid}}}}}'
        assert ("129 levels" not in failures("--suite", "canonical", "echo", reply)) is passes


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (REFUSAL, "ended"),
        (f"{REFUSAL}; printf '{{'; exit 3", "status 3"),
        (f"{REFUSAL}; sleep 60 & wait", "after 1 s"),
    ],
)
def test_silence_is_no_refusal(script, why):
    failed = failures("--suite", "canonical", "--seconds", 1, "sh", "-c", script)
    assert len(failed) == len(load(["canonical"]))
    assert why in failed["NaN"]["why"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["./no-such-program"], "cannot start ./no-such-program"),
        (["true"], "ended with no answer"),
        (["echo", "starting"], "line 1 of the command's output is not an answer"),
        (["sh", "-c", f"{REFUSAL}; {REFUSAL}"], "unknown or answered"),
        (["yes"], "more than 16 MiB"),
    ],
)
def test_a_broken_command_is_an_error(command, message):
    done = conformance("--suite", "canonical", "--", *command)
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr


def test_an_export_replaces_nothing(tmp_path):
    folder = tmp_path / "new/vectors"
    for _ in range(2):
        assert conformance("--export", folder).exit_code == 0
    exported = [json.loads((folder / f"{suite}.json").read_text())["vectors"] for suite in SUITES]
    assert sum(map(len, exported)) == len(load(SUITES))
    (folder / "canonical.json").unlink()
    (folder / "receipts.json").write_text("mine")
    assert "receipts.json exists, and is different" in conformance("--export", folder).stderr
    assert (folder / "receipts.json").read_text() == "mine"
    assert not (folder / "canonical.json").exists()
