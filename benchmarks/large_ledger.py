"""Each command that touches the ledger, on one of ten million records, with its time and peak memory.

Give another number of records as the argument. Ten million take about 35 GB of disk, with the backup.
Needs GNU `time` on the PATH.
Each command is a cold process with no daemon. It also runs on a ledger of 2,000 records, to show what grows.
"""

import json
import os
import subprocess
import sys
import time
from itertools import islice

from msgspec.structs import replace
from timing import make_repository, scratch, verdict

from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import decision_entry, new_action, outcome_entry
from interlock.model.decision import Decision, Match
from interlock.model.effect import Effect
from interlock.model.proposal import Proposal
from interlock.model.report import Report

POLICY = '[[rule]]\nid = "search"\nverdict = "allow"\ntool = "search"\n'
SMALL, AGENTS, BATCH = 2000, 7, 8192
FLAT = "ledger verify", "ledger export", "ledger verify DIR", "log", "log --json -n 10000"
API = "import sys, interlock; gate = interlock.Gate(agent='first'); gate."


def made_up(place):
    """Tool calls and their outcomes, in the gate's form. They differ only in id and agent, to save time."""
    effects = [Effect("tool.call", tool="search", reversible=False)]
    allowed = Decision("allow", (Match("search", "allow", "", tuple(effects)),), "0" * 64)
    calls = [new_action(place, f"agent-{n}", tool="search", args={"q": f"order {n}"}) for n in range(AGENTS)]
    decisions = [decision_entry("", call, effects, allowed, "committed") for call in calls]
    outcome = outcome_entry("", Report(id="", outcome="committed"), also=None)
    while True:
        for decision in decisions:
            id = os.urandom(32).hex()
            yield replace(decision, action=id, item=(id, *decision.item[1:]))
            yield replace(outcome, action=id)


def grow(place, size):
    ledger, entries = Home.of(place).ledger, made_up(place)
    while (missing := size - ledger.latest().signed.size) > 1:
        ledger.write_all(list(islice(entries, min(BATCH, missing - missing % 2))))
    Home.of(place).store.close()


def measure(argv, cwd, env, feed=b""):
    """Seconds on the clock and of CPU, and peak megabytes. A child of ours would start at our size."""
    timed = ["time", "--format", "%e %U %S %M", *map(str, argv)]
    done = subprocess.run(
        timed, cwd=cwd, env=env, input=feed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=False
    )
    if done.returncode:
        raise SystemExit(f"{argv} exited with {done.returncode}: {done.stderr.decode()}")
    wall, user, system, kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return wall, user + system, kilobytes / 1024


def commands(folder, work, first):
    """`first` is the oldest action, which takes the longest to find."""
    call = {"hook_event_name": "PreToolUse", "session_id": "bench", "cwd": str(work), "tool_use_id": "call"}
    call |= {"tool_name": "Bash", "tool_input": {"command": "git status --short"}}
    (folder / "passphrase").write_text("a passphrase for the benchmark\n")
    (elsewhere := folder / "elsewhere").mkdir()
    for words in "log", "log --json -n 10000", "pending", "doctor", "run -- true", "gc":
        yield words, ["interlock", *words.split()], work
    yield "log --here, in an unused folder", ["interlock", "log", "--here"], elsewhere
    yield "show ID", ["interlock", "show", first[:12]], work
    yield "show ID --json, with its receipt", ["interlock", "show", first[:12], "--json"], work
    yield "hook", ["interlock", "hook", "claude-code"], work, json.dumps(call).encode()
    yield "Gate.propose", [sys.executable, "-c", f"{API}propose('search', {{}})"], work
    for method in "status", "receipt":
        yield f"Gate.{method}", [sys.executable, "-c", f"{API}{method}('{first}')"], work
    yield "ledger verify", ["interlock", "ledger", "verify"], work
    yield "ledger export", ["interlock", "ledger", "export", folder / "export"], work
    yield "ledger verify DIR", ["interlock", "ledger", "verify", folder / "export"], work
    backup = ["ledger", "backup", folder / "backup", "--passphrase-file", folder / "passphrase"]
    yield "ledger backup", ["interlock", *backup], work


def figures(size):
    with scratch() as (folder, env):
        env |= {"INTERLOCK_HOME": str(state := folder / "state"), "INTERLOCK_NO_DAEMON": "1"}
        state.mkdir(mode=0o700)
        (state / "policy.toml").write_text(POLICY)
        make_repository(work := folder / "work", env, 10)
        place = Place.of(str(work), env)
        first = Door(place, "first").propose(Proposal(tool="search", args={})).id
        Door(place, "first").propose(Proposal(tool="refund", args={}))
        started = time.process_time()
        grow(place, size)
        print(f"{size:,} records, made in {time.process_time() - started:.0f} s of CPU", flush=True)
        found = {}
        for name, argv, cwd, *feed in commands(folder, work, first):
            found[name] = measure(argv, cwd, env, *feed)
            print("  {:34} {:8.2f} s {:8.2f} s of CPU {:6.0f} MB".format(name, *found[name]), flush=True)
        return found


def main(size=10_000_000):
    small, large = figures(SMALL), figures(size)
    for name in FLAT:
        ratio = large[name][2] / small[name][2]
        verdict(f"peak memory of {name}, to that with {SMALL:,} records", ratio, "1.25x", ratio <= 1.25)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
