"""One home and one gateway serve all of these tests. Each test is another agent."""

import asyncio
import inspect
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from gateway_lab import Gateway
from harness import Project, make_removable

from interlock import AsyncGate, Gate
from interlock.gate import admit
from interlock.gate.approvals import review
from interlock.gate.reading import history

POLICY = """
[agents]
quarantine_after = 1000

[[rule]]
id = "open"
verdict = "allow"
tool = ["search", "open_*"]

[[rule]]
id = "no-refunds"
verdict = "deny"
tool = "refund_*"

[[rule]]
id = "small-payments"
verdict = "allow"
tool = "pay"
args = { amount = { min = 0, max = 100 } }

[[rule]]
id = "not-for-mallory"
verdict = "deny"
user = "mallory"

[[rule]]
id = "keep-the-archive"
verdict = "deny"
effect = "file.delete"
path = "archive/**"
"""
_numbers = itertools.count()


class Awaited:
    """An AsyncGate that is called like a Gate, each time in a new event loop."""

    def __init__(self, gate):
        self.gate = gate

    def __getattr__(self, name):
        member = getattr(self.gate, name)
        if inspect.iscoroutinefunction(member):
            return lambda *args, **kwargs: asyncio.run(member(*args, **kwargs))
        return member


class Lab:
    def __init__(self, gateway, where):
        self.gateway, self.project, self.place = gateway, gateway.project, gateway.place
        self.agent = f"bot-{next(_numbers)}"
        self.options = {"home": str(self.project.state), "workspace": str(self.project.path)}
        if where == "gateway":
            self.options |= {"url": gateway.url, "token": gateway.token(self.agent)}
        else:
            self.options["agent"] = self.agent

    def gate(self, kind=Gate, **options):
        return kind(**self.options | options)

    def approve(self, id):
        review.approve(self.gateway.home, self.place, id)

    def reject(self, id, note=""):
        review.reject(self.gateway.home, id, note)

    def story(self, id):
        return history.story(self.gateway.home, self.gateway.home.find(id))

    def stories(self):
        return [each for each in history.stories(self.gateway.home) if each.row.agent == self.agent][::-1]

    def question(self):
        deadline = time.monotonic() + 60
        while not (rows := [row for row in review.pending(self.gateway.home) if row.agent == self.agent]):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return rows[0].id

    @contextmanager
    def person(self, answer):
        """Calls `answer` with this agent's next question."""
        with ThreadPoolExecutor(1) as pool:
            answered = pool.submit(lambda: answer(self.question()))
            yield
            answered.result()

    @contextmanager
    def halted(self):
        admit.set_halted(self.gateway.home, self.place, halted=True)
        try:
            yield
        finally:
            admit.set_halted(self.gateway.home, self.place, halted=False)


@pytest.fixture(scope="session")
def shared_gateway(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("sdk"))
    project.policy(POLICY)
    with Gateway(project) as gateway:
        yield gateway
    make_removable(project.root)


@pytest.fixture(params=["embedded", "gateway"])
def lab(request, shared_gateway, monkeypatch):
    monkeypatch.setenv("HOME", str(shared_gateway.project.home))
    monkeypatch.setenv("INTERLOCK_NO_DAEMON", "1")
    return Lab(shared_gateway, request.param)


@pytest.fixture(params=["sync", "async"])
def gate(request, lab):
    gate = lab.gate() if request.param == "sync" else Awaited(lab.gate(AsyncGate))
    yield gate
    gate.close()
