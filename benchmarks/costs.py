"""What one step costs in wall time and in CPU, for benchmarks that have no peer."""

import os
import resource
import statistics
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2

from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place


def _lasting_ticks(home):
    """By process, the CPU of the daemon, the gateway and the deliverer, with that of their children."""
    ticks = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if home.encode() in (process / "cmdline").read_bytes() + (process / "environ").read_bytes():
                ticks[process] = sum(
                    map(int, (process / "stat").read_text().rpartition(")")[2].split()[11:15])
                )
    return ticks


def _own_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure(title, env, step, rounds=3, before=lambda number: None):
    """Prints the median wall time and the mean CPU of `step(number)`. `before` is not counted."""
    walls, cpu = [], 0
    for number in range(rounds):
        before(number)
        ticks, own, started = _lasting_ticks(env["HOME"]), _own_seconds(), time.perf_counter()
        step(number)
        walls.append(time.perf_counter() - started)
        cpu += _own_seconds() - own
        more = sum(now - ticks.get(process, 0) for process, now in _lasting_ticks(env["HOME"]).items())
        cpu += more / os.sysconf("SC_CLK_TCK")
    wall = statistics.median(walls)
    print(f"  {title:52} wall {wall * 1000:8,.0f} ms   CPU {cpu / rounds * 1000:8,.0f} ms", flush=True)


@contextmanager
def serving(place, env):
    argv = ["interlock", "serve", "--port", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(argv, cwd=place.workspace, env=env, **pipes) as server:
        try:
            yield server.stdout.readline().split()[1].replace("127.0.0.1", "localhost")
        finally:
            server.terminate()


@contextmanager
def gateway(project, env):
    """Yields the clients of an admin and of an agent."""
    place = Place.of(str(project), env)
    tokens = [agents.add(Home.of(place), place, *who) for who in (("ann", "admin"), ("bot", "agent"))]
    with serving(place, env) as origin:
        yield [
            httpx2.Client(
                base_url=origin,
                headers={"Authorization": f"Bearer {token}"},
                event_hooks={"response": [httpx2.Response.raise_for_status]},
                trust_env=False,
                timeout=120,
            )
            for token in tokens
        ]
