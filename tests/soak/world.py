"""Three machines in one namespace: a developer's desk, a gateway and a node. Each has its own disk and clock."""

import fcntl
import mmap
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import a2a_lab
import httpx2
import mcp_lab
from fleet_lab import Fleet, Node
from harness import Project
from skill_lab import write_skill
from soak import processes, witness

from interlock.store import close_all

HERE = Path(__file__).parent
PORT = 8642
URL = f"http://127.0.0.1:{PORT}"
FUNDS, PRICE = 100_000, 0.25
FOLDERS = ("new", "guarded", "edited", "gone")
POLICY = """
rule = [
  { id = "witness", verdict = "allow", host = "127.0.0.1" },
  { id = "tools", verdict = "allow", tool = ["ship", "desk"] },
  { id = "guarded", verdict = "ask", effect = "file.create", path = "guarded/**" },
]

[agents]
quarantine_after = 0
"""
PATHWAY = """
[pathway.NAMED]
summary = "Do the soak's work."
inputs = { JOB = "string" }
steps = ["work.sh"]
produces = ["new/${JOB}"]
writes = ["edited/${JOB}", "gone/${JOB}"]
hosts = ["127.0.0.1"]
"""


def calling(tag):
    return f"curl -sf --noproxy '' {witness.URL}/{tag} || :"


def script(tag, folder="new"):
    """Calls the witness, then creates one file, adds to another and deletes a third."""
    return f"set -e; {calling(tag)}; echo {tag} >> {folder}/{tag}; echo {tag} >> edited/{tag}; rm gone/{tag}"


class Machine(Project):
    def __init__(self, root, name, home_disk, work_disk):
        super().__init__(root / name, root / "disks" / home_disk / "state")
        self.name, self.path = name, root / "disks" / work_disk / "app"
        for folder in FOLDERS:
            (self.path / folder).mkdir(parents=True)
        self.policy(POLICY)
        with open(self.root / "clock", "w+b") as file:
            file.truncate(8)
            self.clock = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        self.env |= {"LD_PRELOAD": str(root / "clock.so"), "SOAK_CLOCK": file.name}


class World:
    def __init__(self, root):
        self.root, self.deeds, self.is_calm = root, [], True
        subprocess.run(["cc", "-shared", "-fPIC", "-o", root / "clock.so", HERE / "clock.c"], check=True)
        self.desk = Machine(root, "desk", "home", "workspace")
        self.gateway = Machine(root, "gateway", "gateway", "gateway")
        self.node = Machine(root, "node", "node", "node")
        self.machines = self.desk, self.gateway, self.node
        self.witness = witness.Witness()

    def start(self):
        self._start_fleet()
        self._start_desk()

    def _start_fleet(self):
        self.agent = a2a_lab.Agent().__enter__()
        execute = self.agent.desk.execute

        async def witnessed(context, queue):
            self.witness.see(context.get_user_input())
            await execute(context, queue)

        self.agent.desk.execute = witnessed
        flags = "--port", PORT, f"--a2a=desk={self.agent.url}/desk"
        self.fleet = Fleet(self.root, *flags, project=self.gateway).start_gateway()
        invitation = self.gateway.interlock("node", "invite", "web").out.strip()
        self.member = Node(self.fleet, "web", self.node).start("join", invitation)
        self.token_file = self.root / "token"
        self.token_file.write_text(token := self.fleet.gateway.token())
        headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
        self.http = httpx2.Client(base_url=URL, headers=headers, timeout=120, trust_env=False)
        close_all()  # or this process would spare a killed gateway its database's recovery

    def _start_desk(self):
        desk = self.desk
        toml = PATHWAY.replace("NAMED", "free") + PATHWAY.replace("NAMED", "priced")
        toml += f'price = {{ amount = "{PRICE}", vendor = "acme" }}\n'
        files = {"work.sh": f"#!/bin/sh\n{script('$JOB')}\n", "count.sh": None}
        desk.interlock("skill", "add", write_skill(desk.root / "job", toml, files))
        desk.interlock("money", "deposit", "local", FUNDS)
        desk.warm()
        (desk.root / "tools.json").write_text("[]")
        server = sys.executable, "-S", mcp_lab.HERE / "mock_server.py", desk.root
        with open(desk.root / "programs.log", "a") as log:
            relay = desk.start("mcp", "--name", "shop", "--", *server, text=False, stderr=log)
            self.program = subprocess.Popen(
                [sys.executable, "-P", HERE / "program.py", witness.URL, URL, self.token_file],
                cwd=desk.path,
                env=desk.env,
                text=True,
                stderr=log,
                **dict.fromkeys(("stdin", "stdout"), subprocess.PIPE),
            )
        self.relay = mcp_lab.Client(relay)
        assert "result" in self.relay.ask(mcp_lab.hello())
        self.relay.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
        self.relay_turn, self.program_turn = threading.Lock(), threading.Lock()

    def put_daemon_on_the_clock(self):
        """A daemon that a command has started has none of that command's variables."""
        desk = self.desk
        with open(desk.state / "daemon.starting", "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (desk.state / "daemon.sock").unlink(missing_ok=True)
            program = f"from {processes.DAEMON} import serve; serve({str(desk.state)!r})"
            argv = ["setsid", "--fork", sys.executable, "-I", "-X", "utf8", "-c", program]
            subprocess.run(argv, env=desk.env, stdin=lock, stdout=subprocess.DEVNULL, check=True)
        desk.sh("flock $INTERLOCK_HOME/daemon.starting true")

    def gateway_answers(self):
        with suppress(httpx2.TransportError):
            return self.http.get("/health")

    def long_lived(self):
        """The ids of the processes in each role."""
        return {
            "daemon": processes.outside_sandboxes(processes.DAEMON),
            "gateway": [self.fleet.gateway.process.pid],
            "node": [self.member.process.pid],
            "node's worker": processes.outside_sandboxes("interlock.fleet.node"),
            "relay": [self.relay.process.pid],
            "program": [self.program.pid],
        }

    def stop(self):
        """As users would. Returns the exit statuses."""
        self.desk.interlock("daemon", "stop")
        for process in (self.relay.process, self.program):
            process.stdin.close()
        return [
            self.relay.process.wait(60),
            self.program.wait(60),
            self.member.stop(),
            self.fleet.stop_gateway(),
        ]
