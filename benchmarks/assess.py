"""`interlock autonomy assess` over a million records. The target is a second, once they are verified.

Give another number of records as the argument. Each fifth action is asked about and approved, and each
hundredth question is rejected.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import new_action, pack_effects
from interlock.gate.rules.policies import policy_for
from interlock.ledger import prepare
from interlock.model.effect import Effect

POLICY = '[[rule]]\nid = "deploy"\nverdict = "ask"\ntool = "deploy"\npromotable = true\n'
AGENTS = 7
RUNS = 7
ASSESS = "autonomy", "assess", "--agent", "agent-0", "--rule", "deploy", "--json"


def entries(place, policy, number):
    """One action's records, in the gate's form. Through the gate itself, a million would take much longer."""
    agent, id, question = f"agent-{number % AGENTS}", os.urandom(32).hex(), os.urandom(32).hex()
    is_asked, is_rejected = number % 5 == 0, number % 500 == 0
    tool, to = "deploy" if is_asked else "search", "production" if is_rejected else "staging"
    fields = {"agent": agent, "policy": policy.hash, "rules": [tool], "verdict": "allow"}
    details = {
        "action": new_action(place, agent, tool=tool, args={"to": to}),
        "effects": pack_effects([Effect("tool.call", tool=tool, reversible=False)]),
        "matches": [],
    }
    if is_asked:
        asks = {"verdict": "ask", "hashes": {"deploy": policy.rule("deploy").hash}}
        yield prepare("decision", question, fields | asks, details)
        yield prepare("rejection" if is_rejected else "approval", question, {"by": "alice"}, {})
        fields["approval"] = question
    if not is_rejected:
        yield prepare("decision", id, fields, details)
        ended = {"outcome": "committed", "isolation": "none", "exit_code": None, "rules": []}
        yield prepare("outcome", id, ended, {"effects": []})


def grow(home, place, size):
    policy = policy_for(home, place)
    while (first := home.ledger.latest().signed.size) < size:
        numbers = range(first, first + min(2000, (size - first + 1) // 2))
        home.ledger.write_all([entry for number in numbers for entry in entries(place, policy, number)])


def command(place, *words):
    """Its output, then the seconds on the clock and of CPU."""
    before = os.times()
    started = time.perf_counter()
    program = Path(sys.executable).with_name("interlock")
    done = subprocess.run(
        [program, *words], cwd=place.cwd, env=place.environment, capture_output=True, check=True
    )
    seconds, after = time.perf_counter() - started, os.times()
    return done.stdout, seconds, sum(after[2:4]) - sum(before[2:4])


def report(label, results):
    wall, cpu = (statistics.median(each[column] for each in results) for column in (1, 2))
    print(f"{label:<42}{wall:7.2f} s {cpu:7.2f} s of CPU", flush=True)


def main():
    size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    with tempfile.TemporaryDirectory(dir=os.environ.get("BENCH_FOLDER")) as folder:
        (work := Path(folder, "work")).mkdir()
        (state := Path(folder, "state")).mkdir(mode=0o700)
        (state / "policy.toml").write_text(POLICY)
        own = {"HOME": folder, "INTERLOCK_HOME": str(state), "INTERLOCK_NO_DAEMON": "1"}
        place = Place.of(str(work), {"PATH": os.environ["PATH"], **own})
        grow(home := Home.of(place), place, size)
        report(f"the first assess, {size:,} records", [command(place, *ASSESS)])
        for label, more in (("assess", 0), ("assess, after 1,000 more records", 1000)):
            grow(home, place, home.ledger.latest().signed.size + more)
            report(label, results := [command(place, *ASSESS) for _ in range(RUNS)])
            assessment = json.loads(results[-1][0])
            assert assessment["authorizing"], assessment["missing"]
        print(f"It is {assessment['level']}, on {assessment['approvals']} actions with their proofs.")


if __name__ == "__main__":
    main()
