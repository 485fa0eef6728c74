"""`POST /v1/actions` from 32 connections in all: on SQLite, and on PostgreSQL with one and two gateways.

Takes the number of rounds and the seconds of each. Needs `wrk` and PostgreSQL's programs.
"""

import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from gateway import LIMIT, PROPOSAL, RULE, TOOLS, Contender
from timing import scratch

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import postgres_lab

CONNECTIONS = 32


def start(stack, folder, env, count, url=None):
    """Gateways that share a new home."""
    (state := folder / "state").mkdir(mode=0o700, parents=True)
    (work := folder / "work").mkdir()
    (state / "policy.toml").write_text("".join(RULE.format(n, LIMIT) for n in range(TOOLS)))
    env = env | {"INTERLOCK_HOME": str(state)}
    add = ["interlock", "agent", "add", "bench"]
    token = subprocess.run(add, cwd=work, env=env, text=True, capture_output=True, check=True).stdout.strip()
    argv = ["interlock", "serve", "--port", "{port}", *(["--database", url] if url else [])]
    headers = {"Authorization": f"Bearer {token}"}
    gateways = [Contender(work, str(n), argv, "/v1/actions", PROPOSAL, headers) for n in range(count)]
    for each in gateways:
        stack.enter_context(each.running(env))
    for each in gateways:
        assert [each.ask(cents)["verdict"] for cents in (1, LIMIT + 1)] == ["allow", "ask"]
    stack.callback(
        subprocess.run,
        ["interlock", "ledger", "verify"],
        cwd=work,
        env=env,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return gateways


def load(gateways, seconds):
    """Requests a second, and a second of the gateways' CPU; the worst median and 99th percentile."""
    with ThreadPoolExecutor() as pool:
        each = list(pool.map(lambda one: one.load(seconds, CONNECTIONS // len(gateways)), gateways))
    rates, per_cpu, medians, tails = zip(*each, strict=True)
    return sum(rates), statistics.mean(per_cpu), max(medians), max(tails)


def main(rounds=5, seconds=3):
    with scratch() as (folder, env), ExitStack() as stack:
        # Root's server runs as another user, who cannot enter the scratch folder.
        server = postgres_lab.Server("/var/tmp" if os.geteuid() == 0 else folder)
        stack.enter_context(closing(server))
        contenders = {
            "SQLite, one gateway": start(stack, folder / "sqlite", env, 1),
            "PostgreSQL, one gateway": start(stack, folder / "one", env, 1, server.create()),
            "PostgreSQL, two gateways": start(stack, folder / "two", env, 2, server.create()),
        }
        results = {name: [] for name in contenders}
        for number in range(rounds + 1):
            for name in list(contenders)[:: 1 if number % 2 else -1]:
                results[name].append(load(contenders[name], seconds if number else 1))
        for name, (_, *measured) in results.items():
            line = "  {:26} {:7,.0f}/s {:7,.0f}/CPU-second   median {:5.1f} ms   p99 {:5.1f} ms"
            print(line.format(name, *map(statistics.median, zip(*measured, strict=True))))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
