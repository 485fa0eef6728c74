import shutil

import pytest
import stamp_lab
from fleet_lab import Fleet, until

from interlock.fleet import watch

pytestmark = pytest.mark.slow


def test_a_fleet_follows_rotations_and_stops_at_a_restored_gateway(tmp_path):
    with Fleet(tmp_path / "fleet") as fleet:
        node, gateway = fleet.add("web"), fleet.gateway.project
        state, first = fleet.gateway.home.path, fleet.gateway.home.ledger.vkey()

        def run(status):
            words = "run", "--url", fleet.gateway.url, "--token-file", token, "--on", "web", "--", "true"
            return gateway.interlock(*words, status=status)

        (token := tmp_path / "token").write_text(gateway.interlock("agent", "add", "bot").out)
        for side in (gateway, node.project):
            side.interlock("ledger", "rotate")
        run(0)
        until(lambda: watch.pinned(node.home, "gateway", first) == fleet.gateway.home.ledger.vkey())
        until(
            lambda: watch.pinned(fleet.gateway.home, "web", node.listed.ledger_key) == node.home.ledger.vkey()
        )
        assert "web  agrees" in gateway.interlock("ledger", "witnesses").out
        fleet.stop_gateway()
        fleet.gateway.home.store.close()
        shutil.copy(f"{state}/interlock.db", tmp_path / "saved")
        fleet.start_gateway()
        node.until("online")
        run(0)
        size = fleet.gateway.home.ledger.latest().signed.size
        until(lambda: watch.known(node.home, "gateway", first).seen.size >= size)
        fleet.stop_gateway()
        fleet.gateway.home.store.close()
        shutil.copy(tmp_path / "saved", f"{state}/interlock.db")
        fleet.start_gateway()
        until(lambda: "ledger accept gateway" in node.log(), explain=node.log)
        assert "rolled back" in gateway.interlock("ledger", "verify", status=1).err
        assert "rolled back" in gateway.interlock("node", "list").err
        assert "STOPPED" in node.project.interlock("ledger", "witnesses", status=1).out
        gateway.interlock("resume")
        assert "rolled back" in run(None).err
        assert "on the node web" in gateway.interlock("ledger", "accept", status=1).err
        node.project.interlock("ledger", "accept")
        until(lambda: "agree again" in node.log(), explain=node.log)
        run(0)
        with stamp_lab.authority(tmp_path) as authority:
            gateway.interlock("ledger", "stamp", authority.url, "--ca", authority.root)
        gateway.interlock("ledger", "mirror", tmp_path / "mirror")
        pins = "--key", first, "--ca", authority.root, "--witness", node.home.ledger.vkey()
        said = gateway.interlock("ledger", "verify", tmp_path / "mirror", *pins).out
        assert all(part in said for part in ("1 rotation", "1 cosignature", "1 time stamp"))
        print(said, node.log())
