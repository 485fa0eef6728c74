"""A real gateway and real nodes on loopback, each with a scratch home and workspace.

@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.add("web-1", role="web")
        yield fleet

fleet.gateway                 a `gateway_lab.Gateway`, whose `project` is the operator's
fleet["web-1"].project        a `harness.Project`; also .home, .place, .stop(), .start(), .log()
fleet.enrol("db")             a node that has joined but has no process, for a `Dialler` of the test's own
fleet.stop_gateway(signal.SIGKILL), fleet.start_gateway()       with the same port for nodes
"""

import asyncio
import os
import signal
import time

from gateway_lab import Gateway
from harness import Project, make_removable

from interlock.fleet import roster
from interlock.fleet.link import dialling
from interlock.fleet.roster import enrolment
from interlock.gate.home import Home
from interlock.gate.place import Place


def until(condition, seconds=60, explain=lambda: "it never happened"):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return value


class Node:
    def __init__(self, fleet, name, project=None):
        self.fleet, self.name, self.process = fleet, name, None
        self.project = project or Project(fleet.root / f"node-{name}")
        self.place = Place.of(str(self.project.path), self.project.env)
        self.log_file = self.project.root / "node.log"

    @property
    def home(self):
        return Home.of(self.place)

    @property
    def listed(self):
        """As the gateway's roster has it."""
        return roster.find(self.fleet.gateway.home, self.name)

    def patched(self, code):
        """Each of its processes runs `code` first."""
        (self.project.root / "sitecustomize.py").write_text(code)
        env = self.project.env
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(self.project.root), env.get("PYTHONPATH"))))
        return self

    def start(self, *words, wait=True):
        """Runs `interlock node WORDS`, or else `node start`."""
        before = self.log().count("connected to")
        with self.log_file.open("a") as log:
            self.process = self.project.start("node", *words or ["start"], stdin=None, stdout=log, stderr=log)
        if wait:
            until(
                lambda: self.log().count("connected to") > before or self.process.poll() is not None,
                explain=self.log,
            )
            assert self.process.poll() is None, self.log()
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()

    def until(self, state):
        until(lambda: self.listed.state == state, explain=self.log)

    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""


class Fleet(dict):
    def __init__(self, root, *flags, project=None):
        """`flags` are for `serve`."""
        self.root, self.flags, self.port = root, flags, 0
        self.gateway = Gateway(project or Project(root / "gateway"))

    def __enter__(self):
        return self.start_gateway()

    def __exit__(self, *_):
        for node in self.values():
            if node.process:
                node.stop()
        if self.gateway.process.poll() is None:
            self.gateway.stop()
        make_removable(self.root)

    def start_gateway(self):
        self.gateway.flags = ("--node-port", self.port, *self.flags)
        self.gateway.start()
        self.address = self.gateway.process.stdout.readline().split()[-1]
        self.port = int(self.address.rpartition(":")[2])
        return self

    def stop_gateway(self, how=signal.SIGTERM):
        return self.gateway.stop(how)

    def invite(self, name, **labels):
        return enrolment.invite(self.gateway.home, self.gateway.place, name, labels, addresses=[self.address])

    def enrol(self, name, policy=None, **labels):
        node = self[name] = Node(self, name)
        if policy is not None:
            node.project.policy(policy)
        asyncio.run(dialling.join(node.home, self.invite(name, **labels)))
        return node

    def add(self, name, policy=None, **labels):
        """A node that is online. `policy` is the text of its own policy.toml."""
        return self.enrol(name, policy, **labels).start()
