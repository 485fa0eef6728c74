"""`money verify` and `money statement` at a hundred thousand postings, and at a million.

Each run is a deposit, and an account of its own that is funded and paid out. There are no receipts, whose
signatures cost the same for each payout at any size.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

from interlock.formats.money import Amount
from interlock.gate.home import Home
from interlock.settlement import accounts, books
from interlock.settlement.books import Transfer

POSTINGS_PER_RUN = 8
BATCH = 3000


def usd(cents):
    return Amount(cents, "USD")


def entries(home, runs):
    for number in runs:
        id = hashlib.sha256(str(number).encode()).hexdigest()
        agent, escrow = accounts.agent(f"agent-{number % 50}"), accounts.account("benchmark", id)
        shares = [(accounts.vendor(f"vendor-{number % 20}"), 21), (accounts.vendor("author"), 3)]
        lines = [(name, usd(cents)) for name, cents in [(escrow, -25), (accounts.TAX, 1), *shares]]
        for transfer in (
            Transfer.between(f"in:{id}", "in", accounts.DEPOSITS, agent, usd(25)),
            Transfer.between(f"hold:{id}", "hold", agent, escrow, usd(25)),
            Transfer.of(f"out:{id}", "out", lines),
        ):
            yield books.entry(home, "benchmark", id, transfer)


def grow(folder, first, last):
    home = Home(str(folder / "home"))
    waiting = entries(home, range(first, last))
    while batch := list(islice(waiting, BATCH)):
        home.ledger.write_all(batch)
    home.store.close()


def measure(folder, *words):
    """The command's seconds of CPU and its peak memory in MiB. Its output is in the file `out`."""
    environment = os.environ | {"INTERLOCK_HOME": str(folder / "home"), "INTERLOCK_NO_DAEMON": "1"}
    with open(folder / "out", "w") as out:
        command = [Path(sys.executable).with_name("interlock"), "money", *words]
        process = subprocess.Popen(command, cwd=folder / "work", env=environment, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postings", type=int, default=1_000_000)
    most = parser.parse_args().postings // POSTINGS_PER_RUN
    with tempfile.TemporaryDirectory() as scratch:
        folder, done = Path(scratch), 0
        (folder / "work").mkdir()
        print(f"{'command':24} {'postings':>10} {'CPU s':>7} {'µs each':>8} {'peak MiB':>9}")
        for runs in most // 10, most:
            # In a process of its own, since a child's peak memory starts from its parent's.
            (builder := multiprocessing.Process(target=grow, args=(folder, done, runs))).start()
            builder.join()
            done, postings = runs, runs * POSTINGS_PER_RUN
            for words in ("statement", "agent-0", "--csv"), ("verify", "--json"):
                seconds, memory = measure(folder, *words)
                each = seconds / postings * 1e6
                print(
                    f"{' '.join(words):24} {postings:10,} {seconds:7.2f} {each:8.1f} {memory:9.1f}",
                    flush=True,
                )
            assert json.loads((folder / "out").read_text())["postings"] == postings


if __name__ == "__main__":
    main()
