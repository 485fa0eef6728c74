import os

import pytest
from a2a_lab import POLICY, SECRET, Agent, Caller
from gateway_lab import Gateway
from harness import Project

from interlock.gate.access import secrets


@pytest.fixture(scope="session")
def served(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("a2a"))
    project.policy(POLICY)
    with Agent() as agent:
        upstreams = (f"--a2a={name}={agent.url}/{name}" for name in ("desk", "plain"))
        gateway = Gateway(project, *upstreams, "--a2a-secret=desk=DESK_TOKEN")
        secrets.set_secret(gateway.home, gateway.place, "DESK_TOKEN", SECRET.encode())
        with gateway:
            yield gateway, agent


@pytest.fixture
def gateway(served):
    return served[0]


@pytest.fixture
def agent(served):
    served[1].desk.go.clear()
    yield served[1]
    served[1].instead = None
    served[1].desk.go.set()


@pytest.fixture
def bot(gateway):
    return Caller(gateway, f"bot-{os.urandom(6).hex()}")
