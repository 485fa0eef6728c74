"""An agent's machine, for a `fleet_lab.Fleet`."""

import json
import os

import msgspec
from harness import Project

from interlock.fleet.dispatch.wire import Progress, Submission
from interlock.fleet.envelope import new_order


class Laptop(Project):
    def __init__(self, fleet, agent="bot"):
        super().__init__(fleet.root / f"laptop-{agent}")
        self.fleet, self.agent = fleet, agent
        (self.root / "token").write_text(fleet.gateway.token(agent))

    @property
    def flags(self):
        return "--url", self.fleet.gateway.url, "--token-file", self.root / "token"

    @property
    def client(self):
        return self.fleet.gateway.client(self.agent)

    def on(self, nodes, script, *flags, **options):
        return self.run(script, *self.flags, "--on", nodes, *flags, **options)

    def begin(self, nodes, script, *flags, **options):
        """Returns the process, whose `report()` is there once it has ended."""
        path = self.root / f"report-{os.urandom(4).hex()}.json"
        words = "run", *self.flags, "--report", path, "--on", nodes, *flags, "-c", script
        process = self.start(*words, **options)
        process.report = lambda: json.loads(path.read_text())
        return process

    def post(self, order):
        return self.client.post(
            "/v1/orders", content=msgspec.json.encode(Submission(order=order)), headers=JSON
        )

    def give(self, node, script, **more):
        """Over HTTP, without waiting."""
        return progress(self.post(new_order(node, self.agent, script=script, **more)))

    def finish(self, told):
        """The report and the output."""
        chunks = list(told.chunks)
        while told.ending is None:
            told = progress(self.client.get(f"/v1/orders/{told.run}?wait=5&start={len(chunks)}"))
            chunks += told.chunks
        return told.ending.report, b"".join(each.data for each in chunks).decode()


JSON = {"content-type": "application/json"}


def progress(answer):
    assert answer.status_code == 200, answer.text
    return msgspec.json.decode(answer.content, type=Progress)
