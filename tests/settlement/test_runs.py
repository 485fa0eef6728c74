"""Priced pathways, through the real command and sandbox."""

import json
import os
import signal
import socket
import sys
import time
from pathlib import Path

import pytest
from money_lab import fund, held, opened, pin_priced
from skill_lab import COUNT, COUNT_SH, write_skill

from interlock.gate import actions
from interlock.gate.approvals import review
from interlock.model.errors import InterlockError
from interlock.settlement import audit
from interlock.settlement.runs import escrow
from interlock.settlement.sweep import sweep
from interlock.skills import library
from interlock.skills.running import run as skills

RUN = ("skill", "run", "counter/count", "--agent", "bot", "--set", "FILE=lines.txt")
TALKS = COUNT_SH + "echo the answer\necho a remark >&2\n"
STRAYS = TALKS + "echo more > stray.txt\n"
DAY_MS = 86_400_000


def priced(folder, script=COUNT_SH, money="1.00", **how):
    pin_priced(folder, files={"count.sh": script}, **how)
    home, place = opened(folder)
    fund(home, "bot", money)
    return home, place


def run(home, place, **how):
    return skills.run(
        home, place, "bot", library.find(home, "counter"), "count", {"FILE": "lines.txt"}, **how
    )


def settled(home):
    """The agent's balance, in books that verify and have nothing in escrow."""
    audit.verify(home)
    assert not escrow.opened(home.store)
    return held(home)["agent:bot"]


def kinds(home, id):
    return [record.kind for record in home.ledger.of_action(id)]


@pytest.fixture
def later(monkeypatch):
    real = time.time_ns
    return lambda ms: monkeypatch.setattr(time, "time_ns", lambda: real() + ms * 10**6)


@pytest.mark.parametrize("warm", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_run_is_denied_without_funds_and_costs_its_price_with_them(folder, warm):
    pin_priced(folder, files={"count.sh": TALKS})
    if warm:
        folder.warm()
    assert "interlock money deposit bot 0.25" in folder.interlock(*RUN, status=77).err
    assert not (folder / "count.txt").exists()
    folder.interlock("money", "deposit", "bot", "0.25")

    done = folder.interlock(*RUN, "--report", folder.root / "report")

    report = json.loads((folder.root / "report").read_text())
    assert (done.out, (folder / "count.txt").read_text()) == ("the answer\n", "2\n")
    assert "a remark" in done.err
    assert "Cost: 0.25 USD" in done.err
    assert (report["passed"], report["cost"]["state"], report["cost"]["charged"]) == (True, "paid", "0.25")
    assert "Cost:    0.25 USD" in folder.interlock("show", report["id"]).out
    assert json.loads(folder.json("show", report["id"])["receipt"]["record"])["fields"]["passed"]
    balances = folder.json("money", "balances")
    assert (balances["bot"], balances["acme"]) == ("0.00", "0.22")
    folder.interlock(*RUN, status=77)
    folder.interlock("undo")
    assert settled(opened(folder)[0]) == "0.00"


@pytest.mark.parametrize(
    ("script", "check"),
    [
        (TALKS + "exit 3\n", ""),
        (TALKS + "rm count.txt\n", ""),
        (TALKS, 'check = [{ path = "count.txt", contains = "7" }]\n'),
    ],
)
def test_a_failed_run_costs_nothing_and_gives_nothing(folder, capfd, script, check):
    home, place = priced(folder, script, toml=COUNT + check)
    report = run(home, place)
    assert (report.outcome, report.cost.state, settled(home)) == ("failed", "refunded", "1.00")
    assert tuple(capfd.readouterr()) == ("", "a remark\n" * ("exit 3" in script))
    assert not os.path.exists(home.stage(report.id).folder)


@pytest.mark.slow
def test_a_denied_stage_is_refunded_and_cannot_be_read(folder):
    home, place = priced(folder, COUNT_SH + "echo the-work > stray.txt\n")
    folder.policy('[[rule]]\nid = "no"\nverdict = "deny"\neffect = "file.create"\npath = "stray.txt"\n')
    report = run(home, place)
    assert (report.outcome, report.exit_code, settled(home)) == ("denied", 0, "1.00")
    assert "the-work" not in folder.interlock("show", report.id).out


@pytest.mark.slow
def test_a_link_cannot_lead_a_product_to_the_caller(folder, capfd):
    home, place = priced(folder)
    (folder / "count.txt").symlink_to("/dev/stderr")
    report = run(home, place)
    assert (report.skill.failed, tuple(capfd.readouterr()), settled(home)) == ("product", ("", ""), "1.00")


def test_a_dry_run_is_refused(folder, capfd):
    home, place = priced(folder, TALKS)
    assert run(home, place, dry_run=True).rules == ["priced-dry-run"]
    assert (capfd.readouterr().out, settled(home)) == ("", "1.00")


@pytest.mark.slow
def test_a_question_shows_the_cost_and_ties_up_nothing(folder):
    home, place = priced(folder, toml=COUNT + "destructive = true\n", money="0.25")
    asked = run(home, place)
    assert (asked.outcome, asked.cost.state, settled(home)) == ("asked", "quoted", "0.25")
    assert "0.25 USD for acme, if it passes" in folder.interlock("show", asked.id).out
    review.approve(home, place, asked.id)
    folder.interlock("money", "withdraw", "bot", "0.25")
    assert run(home, place).rules == ["insufficient-funds"]
    fund(home, "bot", "0.25")
    assert run(home, place).passed, "the approval has outlasted the lack of funds"
    assert settled(home) == "0.00"


@pytest.mark.slow
def test_a_held_run_is_paid_for_once_when_it_lands(folder, capfd):
    home, place = priced(folder, STRAYS)
    first, again = run(home, place), run(home, place)
    assert (first.outcome, again.id, again.cost.state) == ("held", first.id, "escrowed")
    assert (capfd.readouterr().out, first.skill.products, held(home)["agent:bot"]) == ("", (), "0.75")
    with pytest.raises(InterlockError, match="no part of a product"):
        review.approve(home, place, first.id, ["count.txt"])

    review.approve(home, place, first.id, ["stray.txt"])

    assert (settled(home), kinds(home, first.id)[-2:]) == ("0.75", ["outcome", "payout"])
    kept = folder.interlock("show", first.id).out.partition("What it printed is in ")[2]
    assert Path(kept.strip()).read_text() == "the answer\n"


@pytest.mark.slow
def test_a_rejected_run_is_refunded_and_leaves_nothing_to_read(folder):
    home, place = priced(folder, STRAYS)
    id = run(home, place).id
    review.reject(home, id)
    assert (settled(home), os.listdir(home.stage(id).folder)) == ("1.00", ["manifest"])


def test_a_hold_that_has_lapsed_cannot_land(folder, later):
    home, place = priced(folder, STRAYS)
    id = run(home, place).id
    later(DAY_MS)
    with pytest.raises(InterlockError, match="has expired"):
        review.approve(home, place, id)
    sweep(home)
    assert (home.find(id).state, settled(home)) == ("expired", "1.00")
    assert os.listdir(home.stage(id).folder) == ["manifest"]
    assert not (folder / "count.txt").exists()


@pytest.mark.slow
def test_a_run_that_outlasts_its_quote_does_not_land(folder, monkeypatch, later, capfd):
    home, place = priced(folder, TALKS)
    real = skills.Execution.carry_out
    monkeypatch.setattr(skills.Execution, "carry_out", lambda *given: (real(*given), later(DAY_MS))[0])
    with pytest.raises(InterlockError, match="has expired"):
        run(home, place)
    assert (settled(home), capfd.readouterr().out, (folder / "count.txt").exists()) == ("1.00", "", False)


def test_the_validator_reads_the_products_itself(folder, monkeypatch):
    home, place = priced(folder)
    real = skills.Execution.carry_out

    def spoil(self, result, tree):
        ended = real(self, result, tree)
        Path(f"{tree}{place.workspace}/count.txt").write_text("other\n")
        return ended

    monkeypatch.setattr(skills.Execution, "carry_out", spoil)
    with pytest.raises(InterlockError, match="not the ones that the executor signed for"):
        run(home, place)
    assert (settled(home), (folder / "count.txt").exists()) == ("1.00", False)


@pytest.mark.slow
def test_folders_and_links_are_products_too(folder):
    script = "#!/bin/sh\nmkdir -p out/a; echo 1 > out/a/b; ln -s out/a/b count.txt; echo 1 > stray.txt\n"
    home, place = priced(folder, script, toml=COUNT.replace('["count.txt"]', '["count.txt", "out"]'))
    assert review.approve(home, place, run(home, place).id).report.passed
    assert settled(home) == "0.75"


def test_use_is_measured_and_capped(folder):
    price = (
        '{ amount = "0.10", vendor = "acme", metered = { cap = "0.50", megabyte = "0.10" }, '
        'tokens = { cap = "0.20", output = "1" } }'
    )
    script = '#!/bin/sh\nhead -c "$(cat "$FILE")" /dev/zero > count.txt\n'
    home, place = priced(folder, script, "2.00", price=price)
    costs = []
    for size in (200_000, 6_000_000):
        (folder / "lines.txt").write_text(str(size))
        costs.append([item.amount for item in run(home, place).cost.items])
    assert costs == [["0.10", "0.02", "0.05"], ["0.10", "0.50", "0.20"]]
    assert settled(home) == "1.03"


@pytest.mark.slow
def test_a_price_below_a_cent_is_paid_from_credit(folder):
    home, place = priced(folder, money="0.01", price='{ amount = "0.004", vendor = "acme" }')
    assert [run(home, place).outcome for _ in range(3)] == ["committed", "committed", "denied"]
    assert (settled(home), held(home, "USD-fine")["agent:bot"]) == ("0.00", "0.002000")


def test_an_unpriced_run_loads_nothing_of_settlement(folder):
    home, place = priced(folder)
    assert run(home, place).passed
    folder.interlock("skill", "add", write_skill(folder.root / "free"))
    words = ("skill", "run", "free/count", "--set", "FILE=lines.txt")
    loaded = folder.call(sys.executable, "-X", "importtime", "-m", "interlock", *words)
    assert (loaded.returncode, "interlock.skills.running.steps" in loaded.stderr) == (0, True)
    assert [word for word in ("settlement", "money", "run_priced") if word in loaded.stderr] == []


@pytest.mark.slow
@pytest.mark.parametrize("warm", [False, True])
def test_twenty_runs_at_once_against_funds_for_five(folder, warm):
    toml = COUNT.replace('{ FILE = "path" }', '{ FILE = "path", OUT = "path" }').replace(
        "count.txt", "${OUT}"
    )
    home, _ = priced(folder, '#!/bin/sh\nsleep 0.5; wc -l < "$FILE" > "$OUT"\n', "1.25", toml=toml)
    if warm:
        folder.warm()
    started = [folder.start(*RUN, "--set", f"OUT=out-{number}") for number in range(20)]
    said = [each.communicate()[1] for each in started]
    assert sorted(each.returncode for each in started) == [0] * 5 + [77] * 15, said
    assert sum("has not run" in text and "insufficient-funds" in text for text in said) == 15
    assert (len(list(folder.path.glob("out-*"))), settled(home)) == (5, "0.00")


@pytest.mark.slow
@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_killing_the_client_gets_neither_the_work_nor_a_bill(folder, warm, number):
    home, _ = priced(folder, TALKS + "touch done; sleep 20\n")
    if warm:
        folder.warm()
    client, deadline = folder.start(*RUN), time.monotonic() + 60
    while not list(folder.state.glob(f"stages/*/tree{folder.path}/done")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    client.send_signal(number)
    assert client.communicate()[0] == ""
    while folder.json("money", "balances")["bot"] != "1.00":
        assert time.monotonic() < deadline
    assert (settled(home), (folder / "count.txt").exists()) == ("1.00", False)


CRASH = """
import os, sys
from interlock.ledger.writer import Writer
from interlock.client import main
kind, when = sys.argv.pop(1), sys.argv.pop(1)
real = Writer.write
def write(self, entries):
    is_it = any(each and each.kind == kind for entry in entries for each in (entry, entry.beside))
    outcomes = None if is_it and when == "before" else real(self, entries)
    return os._exit(9) if is_it else outcomes
Writer.write = write
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("kind", ["escrow", "payout", "refund"])
def test_after_a_crash_the_work_has_landed_only_if_it_is_paid_for(folder, kind, when):
    home, _ = priced(folder, COUNT_SH + "exit 1\n" * (kind == "refund"))
    assert folder.call(sys.executable, "-c", CRASH, kind, when, *RUN).returncode == 9
    sweep(home)
    is_paid = (kind, when) == ("payout", "after")
    assert (settled(home), (folder / "count.txt").exists()) == ("0.75" if is_paid else "1.00", is_paid)
    assert not actions.select(home.store, "state = 'running'")


@pytest.mark.slow
def test_a_caller_that_waits_gets_the_output_once_it_is_approved(folder):
    home, place = priced(folder, STRAYS)
    client = folder.start(*RUN, "--wait", "60")
    review.approve(home, place, folder.wait_for_pending())
    out, err = client.communicate()
    assert (client.returncode, out, "Cost: 0.25 USD, paid" in err) == (0, "the answer\n", True), err


@pytest.mark.slow
def test_each_connection_is_metered(folder):
    with socket.create_server(("127.0.0.1", 0)) as server:
        get = f"curl -s -m 0.5 --noproxy '' http://127.0.0.1:{server.getsockname()[1]}/\n"
        price = '{ amount = "0.10", vendor = "acme", metered = { cap = "0.50", request = "0.01" } }'
        toml = COUNT + 'hosts = ["127.0.0.1"]\n'
        home, _ = priced(folder, COUNT_SH + get * 3 + "true\n", price=price, toml=toml)
        folder.policy('[[rule]]\nid = "own"\nverdict = "allow"\neffect = "net.connect"\nhost = "127.0.0.1"\n')
        folder.interlock(*RUN)
    assert settled(home) == "0.87"


@pytest.mark.slow
def test_a_gateway_refunds_what_has_lapsed_by_itself(folder):
    home, place = priced(folder, STRAYS)
    folder.policy("[money]\nquote_seconds = 2\n")
    assert run(home, place).outcome == "held"
    time.sleep(2)
    gateway, deadline = folder.start("serve", "--port", "0"), time.monotonic() + 30
    try:
        while escrow.opened(home.store):
            assert gateway.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
    finally:
        gateway.terminate()
        gateway.communicate()
    assert settled(home) == "1.00"
