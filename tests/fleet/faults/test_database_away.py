"""A gateway that cannot use its database has not said no, whichever message meets the outage."""

from contextlib import contextmanager

import pytest
from fleet.liar import Liar

from interlock.fleet.link.link import RefusedError
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.remote.umpire import Umpire, connections, intents
from interlock.gate.remote.wire import Dial, Intent
from interlock.model.errors import LedgerError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    with Liar(tmp_path_factory.mktemp("away")) as gateway:
        yield gateway


@contextmanager
def failing(gateway, name, times):
    usual = decoder, handler = gateway.hub.handlers[name]
    failed = []

    def fail(link, message):
        if len(failed) < times:
            failed.append(message)
            raise LedgerError("the database is away")
        return handler(link, message)

    gateway.hub.handlers[name] = decoder, fail
    try:
        yield
    finally:
        gateway.hub.handlers[name] = usual
    assert failed


@pytest.mark.parametrize("name", ["Output", "ReferChanges", "Outcome"])
def test_the_node_asks_again(gateway, name):
    with failing(gateway, name.encode(), 2):
        outcome = gateway.run(f"echo once | tee -a {name}")
    assert (outcome.result.outcome, gateway.output(outcome.run)) == ("committed", b"once\n")
    assert (gateway.node.project / name).read_text() == "once\n"


def test_ledgers_that_cannot_be_compared_deny_no_order(gateway):
    letter = gateway.envelope("echo once >> compared")
    with failing(gateway, b"Compare", 1000):
        gateway.cut_link()
        with pytest.raises(RefusedError, match="database is away"):
            gateway.send(letter)
    assert gateway.enquire(letter).state == "never"
    assert gateway.carry_out(gateway.anew(letter)).result.outcome == "committed"
    assert (gateway.node.project / "compared").read_text() == "once\n"


def test_a_connection_that_cannot_be_recorded_is_not_refused(folder, monkeypatch):
    place = Place(str(folder.path), str(folder.path), str(folder.home), str(folder.state), folder.env)
    umpire = Umpire(home := Home.of(place), place, "bot")
    paths = dict.fromkeys(("workspace", "cwd"), "/w")
    run = intents.admit(
        umpire, Intent(argv=("true",), home="/h", isolation="staged", seal="0" * 64, **paths)
    ).id
    assert "interlock approve" in connections.permit(umpire, run, Dial(host="first.test", port=443)).refusal

    def fail(*_):
        raise LedgerError("the database is away")

    monkeypatch.setattr(home.store, "write", fail)
    with pytest.raises(LedgerError, match="database is away"):
        connections.permit(umpire, run, Dial(host="a.test", port=443))
