"""A node that can record nothing says so, and leaves no client waiting."""

import resource
from contextlib import contextmanager
from pathlib import Path

import pytest
from dispatch_lab import Laptop
from fleet.liar import Liar
from fleet_lab import Fleet, until

pytestmark = pytest.mark.slow


NO_CACHE = "import sys; sys.dont_write_bytecode = True"
"""Under a limit on size, Python leaves cached bytecode cut short, and then fails on it ever after."""


@contextmanager
def without_room(node):
    """For the node and its workers, no file reaches past its first page."""
    children = (
        path.read_text().split() for path in Path(f"/proc/{node.process.pid}/task").glob("*/children")
    )
    ids = [node.process.pid, *(int(id) for each in children for id in each)]
    for id in ids:
        usual = resource.prlimit(id, resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    yield
    for id in ids:
        resource.prlimit(id, resource.RLIMIT_FSIZE, usual)


def test_it_refuses_without_a_record_and_promises_nothing(tmp_path):
    gateway = Liar(tmp_path)
    gateway.node.patched(NO_CACHE)
    with gateway:
        gateway.run("true")
        with without_room(gateway.node):
            assert gateway.send(gateway.envelope("true", node="another")).state == "refused"
            fate = gateway.enquire(gateway.envelope("true"))
        assert fate.state == "unknown" and "ledger's database" in fate.reason


def test_an_order_that_it_has_taken_and_cannot_record_ends(tmp_path):
    with Fleet(tmp_path) as fleet:
        node, laptop = fleet.enrol("web").patched(NO_CACHE).start(), Laptop(fleet)
        assert laptop.on("web", "true").status == 0
        with without_room(node):
            result = laptop.on("web", "touch never")
        assert result.status in (77, 125) and "ledger's database" in result.err, result
        until(lambda: laptop.on("web", "true").status == 0)
