"""Gateways, nodes and an agent's laptop, each on a machine of its own."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from fleet.faults.network import Machine, Network
from fleet_lab import Node, until
from gateway_lab import Gateway
from harness import make_removable

_HERE = Path(__file__).parent
_PORT, _NODE_PORT, _COUNTER_PORT = 8642, 8643, 8700
_POLICY = f"""
[network]
host_ports = [{_COUNTER_PORT}]

[[rule]]
id = "counters"
verdict = "allow"
host = {json.dumps([f"10.77.0.{number}" for number in range(1, 9)])}
"""


def call(path, host="127.0.0.1"):
    """To the node's counter. On loopback the gateway has no say, so that counts every start."""
    return f"curl -fsS http://{host}:{_COUNTER_PORT}/{path}"


def work(tag, between=":"):
    return f"{call(tag)}; echo began {tag}; {between}; echo {tag} >> {tag}.txt; echo ended {tag}"


class CountingNode(Node):
    def __init__(self, site, name):
        super().__init__(site, name, site.machine(name))
        self.project.policy(_POLICY)
        words = sys.executable, _HERE / "counter.py", self.project.root, _COUNTER_PORT
        assert self.project.spawn(*words, stderr=subprocess.DEVNULL).stdout.readline()
        (self.project.root / "counted").touch()

    def counted(self):
        return Counter((self.project.root / "counted").read_text().split())

    def release(self, name):
        (self.project.root / name).touch()

    def landed(self, tag):
        path = self.project / f"{tag}.txt"
        return path.read_text().split().count(tag) if path.exists() else 0


class Site:
    def __init__(self, root):
        self.root, self._network = root, Network()
        self.gateways, self.nodes = [], {}
        self.laptop = self.machine("laptop")

    def machine(self, name):
        return Machine(self._network, self.root / name)

    def close(self):
        self._network.close()
        make_removable(self.root)

    @property
    def gateway(self):
        """One that is running, if any is."""
        return min(self.gateways, key=lambda each: each.process.poll() is not None)

    def add_gateway(self, *flags):
        machine = self.machine(f"gateway-{len(self.gateways)}")
        machine.policy(_POLICY)
        if self.gateways:
            shutil.copy(self.gateway.project.state / "ledger.key", machine.state)
            shutil.copytree(self.gateway.project.state / "authority", machine.state / "authority")
        machine.sh(
            "openssl req -x509 -newkey ed25519 -nodes -subj /CN=gateway -keyout ../key -out ../certificate"
            f" -addext subjectAltName=IP:{machine.address}"
        )
        tls = "--tls-cert", machine.root / "certificate", "--tls-key", machine.root / "key"
        ports = "--host", machine.address, "--port", _PORT, "--node-port", _NODE_PORT
        self.gateways.append(gateway := Gateway(machine, *ports, *tls, *flags).start())
        if len(self.gateways) == 1:
            (self.laptop.root / "token").write_text(gateway.token())
        return gateway

    def add_node(self, name):
        node = self.nodes[name] = CountingNode(self, name)
        return node.start("join", self.gateway.project.interlock("node", "invite", name).out.strip())

    def flags(self, gateway=None):
        gateway = gateway or self.gateway
        certificate = gateway.project.root / "certificate"
        return "--url", gateway.url, "--token-file", self.laptop.root / "token", "--ca-file", certificate

    def begin(self, node, tag, script, *flags):
        """`ended` waits for the process that this returns."""
        report = self.root / f"{tag}.json"
        words = "run", *self.flags(), "--on", node.name, "--report", report, *flags, "-c", script
        process = self.laptop.start(*words, stdin=subprocess.DEVNULL)
        process.report = report
        return process

    def follow(self, id, *flags):
        report = self.root / "followed.json"
        words = "run", *self.flags(), "--follow", id, "--report", report, *flags
        result = self.laptop.interlock(*words, status=None)
        result.report = json.loads(report.read_text())
        return result

    @contextmanager
    def loaded(self, *flags):
        """Two agents keep each node busy through each gateway, or four through an only one."""
        load = Load(self.root / "load")
        lanes = []
        for node in self.nodes.values():
            script = work("TAG", call("far/TAG", node.project.address))
            for gateway in self.gateways * (2 // len(self.gateways)):
                words = "run", *self.flags(gateway), "--on", node.name, *flags
                lane = _HERE / "load.py", load.folder, f"{node.name}-{len(lanes)}", script, *words
                lanes.append(self.laptop.spawn(sys.executable, "-P", *lane, stdin=subprocess.DEVNULL))
        yield load
        (load.folder / "enough").touch()
        for lane in lanes:
            assert (lane.communicate(timeout=90), lane.returncode) == (("", ""), 0)

    def outcomes(self, id):
        return [each.fields for each in self.gateway.home.ledger.of_action(id) if each.kind == "outcome"]

    def verify(self):
        for each in (*self.gateways, *self.nodes.values()):
            each.project.interlock("ledger", "verify")
        for node in self.nodes.values():
            assert "Traceback" not in node.log(), node.log()
            # Ledgers that disagreed would stop this.
            status, _, err, _ = ended(self.begin(node, "last", work("last")))
            assert (status, node.landed("last")) == (0, 1), err
        for gateway in self.gateways:
            assert "Traceback" not in gateway.log_file.read_text(), gateway.log_file.read_text()


def ended(process):
    """The exit status, the rest of both streams, and the report."""
    process.wait(100)
    return (
        process.returncode,
        process.stdout.read(),
        process.stderr.read(),
        json.loads(process.report.read_text()),
    )


class Load:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def _successes(self):
        return sum(path.read_text() == "0" for path in self.folder.glob("*.status"))

    def goes_on(self, runs=8):
        """Returns once that many more have succeeded."""
        wanted = self._successes() + runs
        until(lambda: self._successes() >= wanted, explain=lambda: str([each[3] for each in self][-8:]))

    def __iter__(self):
        """The tag of each run, and what `ended` gives."""
        for path in sorted(self.folder.glob("*.status")):
            status, out, err, report = (
                path.with_suffix(suffix).read_text() for suffix in (".status", ".out", ".err", ".json")
            )
            yield path.stem, int(status), out, err, json.loads(report)
