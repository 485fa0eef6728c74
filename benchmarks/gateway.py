"""`POST /v1/actions` from 32 connections, beside OPA with decision logs on. Both have the same 100 rules.

Takes the number of rounds and the seconds of each. Needs `opa` and `wrk` on the PATH.
"""

import json
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

from timing import cpu_seconds, scratch, verdict

TOOLS = 100
LIMIT = 5000
RULE = """
[[rule]]
id = "tool-{0}"
verdict = "allow"
tool = "tool_{0}"
args = {{ cents = {{ max = {1} }} }}
"""
REGO_RULE = 'allow if {{\n\tinput.tool == "tool_{0}"\n\tinput.args.cents <= {1}\n}}\n'
PROPOSAL = '{"tool": "tool_%d", "args": {"order": "A-%d", "cents": %d, "note": "customer asked by mail"}}'
LOAD = """
local number = 0
request = function()
    number = number + 1
    local body = string.format([[{body}]], number % {tools}, number, number % {limit})
    return wrk.format("POST", nil, {{["Content-Type"] = "application/json", {headers}}}, body)
end
done = function(summary, latency)
    local e = summary.errors
    print(summary.requests, summary.duration, e.connect + e.read + e.write + e.status,
        latency:percentile(50), latency:percentile(99))
end
"""


class Contender:
    def __init__(self, folder, name, argv, path, body, headers):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.argv = [word.format(port=port) for word in argv]
        self.url, self.body, self.headers = f"http://127.0.0.1:{port}{path}", body, headers
        self.folder, self.script, self.log = folder, folder / f"{name}.lua", folder / f"{name}.log"
        lines = "".join(f'["{key}"] = "{value}", ' for key, value in headers.items())
        self.script.write_text(LOAD.format(body=body, tools=TOOLS, limit=LIMIT, headers=lines))
        self.rounds = []

    @contextmanager
    def running(self, env):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.argv, cwd=self.folder, env=env, stdout=log, stderr=log)
        try:
            yield
        finally:
            self.process.terminate()
            self.process.wait()

    def ask(self, cents):
        request = urllib.request.Request(self.url, (self.body % (7, 1, cents)).encode(), self.headers)
        while self.process.poll() is None:
            with (
                suppress(OSError),
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer,
            ):
                return json.load(answer)
            time.sleep(0.1)
        raise SystemExit(f"{self.argv} has ended: {self.log.read_text()}")

    def load(self, seconds, connections=32):
        """Requests a second and a CPU-second, and the median and 99th percentile in milliseconds."""
        before = cpu_seconds(self.process)
        argv = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", self.script, self.url]
        last = subprocess.run(argv, check=True, capture_output=True, text=True).stdout.splitlines()[-1]
        requests, microseconds, errors, median, p99 = map(float, last.split())
        if errors:
            raise SystemExit(f"{errors:.0f} requests to {self.url} failed")
        return (
            requests / microseconds * 1e6,
            requests / (cpu_seconds(self.process) - before),
            median / 1e3,
            p99 / 1e3,
        )


def main(rounds=7, seconds=4):
    with scratch() as (folder, env):
        (work := folder / "work").mkdir()
        (state := folder / "state").mkdir(mode=0o700)
        env["INTERLOCK_HOME"] = str(state)
        (state / "policy.toml").write_text("".join(RULE.format(n, LIMIT) for n in range(TOOLS)))
        rego = "".join(REGO_RULE.format(n, LIMIT) for n in range(TOOLS))
        (work / "tools.rego").write_text(f"package tools\ndefault allow := false\n{rego}")
        token = subprocess.run(
            ["interlock", "agent", "add", "bench"],
            cwd=work,
            env=env,
            text=True,
            capture_output=True,
            check=True,
        ).stdout
        serve = ["interlock", "serve", "--port", "{port}"]
        ours = Contender(
            work, "ours", serve, "/v1/actions", PROPOSAL, {"Authorization": f"Bearer {token.strip()}"}
        )
        # At this level OPA writes its decision log, and no line for each request besides.
        opa = "opa run --server --skip-version-check --addr 127.0.0.1:{port} --log-level error".split()
        opa += ["--set", "decision_logs.console=true", "tools.rego"]
        peer = Contender(work, "opa", opa, "/v1/data/tools/allow", f'{{"input": {PROPOSAL}}}', {})
        with ours.running(env), peer.running(env):
            assert [ours.ask(cents)["verdict"] for cents in (1, LIMIT + 1)] == ["allow", "ask"]
            assert [peer.ask(cents)["result"] for cents in (1, LIMIT + 1)] == [True, False]
            for contender in (ours, peer):
                contender.load(1)
            assert "decision_id" in peer.log.open().read(10_000)
            for number in range(rounds):
                for contender in (ours, peer)[:: 1 if number % 2 else -1]:
                    contender.rounds.append(contender.load(seconds))
        medians = []
        for name, contender in (("interlock serve", ours), ("OPA with decision logs", peer)):
            medians.append([statistics.median(column) for column in zip(*contender.rounds, strict=True)])
            line = "  {:24} {:7,.0f}/s {:7,.0f}/CPU-second   median {:5.1f} ms   p99 {:5.1f} ms"
            print(line.format(name, *medians[-1]))
        per_second, per_cpu = (medians[0][column] / medians[1][column] for column in (0, 1))
        verdict("per second", per_second, "1x", per_second >= 1)
        verdict("per CPU-second", per_cpu, "1.5x", per_cpu >= 1.5)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
