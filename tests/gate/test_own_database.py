import subprocess
import sys

import pytest

from interlock.gate.calls.propose import Touches, propose
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.store.database import FILE

VISIT = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('SELECT 1 FROM parts').connection.close()"


@pytest.mark.parametrize("way", ["command", "link", "write"])
def test_an_action_that_names_the_ledgers_database_costs_no_record(tmp_path, way):
    (work := tmp_path / "work").mkdir()
    place = Place.of(str(work), {"HOME": str(tmp_path), "INTERLOCK_HOME": str(tmp_path / "state")})
    if (home := Home.of(place)).store.is_shared:
        pytest.skip("about SQLite's locks")
    (work / "link").symlink_to(database := f"{home.path}/{FILE}")
    what = {
        "command": {"script": f"sqlite3 {database} .tables"},
        "link": {"script": "bash link"},
        "write": {"tool": "Write", "touches": Touches(writes={database: b""}, deletes=[database])},
    }
    propose(home, place, "agent", tool="first")
    propose(Home.of(place), place, "agent", **what[way])
    # Had this process lost its lock, the visitor would take itself for the last, and remove the log.
    subprocess.run([sys.executable, "-c", VISIT, database], check=True)
    assert (tmp_path / f"state/{FILE}-wal").exists()
