from contextlib import closing
from hashlib import sha256

import postgres_lab
import pytest

from interlock.store import Store, lookup

SIZE = 45


def key(serial):
    """Every seventh repeats one key, and every fifth shares a long prefix with the others of its kind."""
    digest = sha256(b"%d" % serial).hexdigest()
    return "c" * 64 if serial % 7 == 0 else "d" * 60 + digest[:4] if serial % 5 == 0 else digest


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_every_row_is_found_once_wherever_it_is_filed(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(lookup, "STRETCH", 4)
    monkeypatch.setattr(lookup, "_SEGMENT", 16)
    by_name = lookup.Lookup("things", "serial", "name")
    table = "CREATE TABLE things (serial BIGINT PRIMARY KEY, name TEXT NOT NULL, odd BIGINT NOT NULL)"
    with postgres_lab.of_kind(kind, tmp_path / "home"), closing(Store(tmp_path / "home")) as store:
        store.ensure("things", (table, *by_name.statements))
        assert by_name.among(store, "serial", ["c" * 64]) == []
        for start, end in (0, 3), (3, 4), (4, 16), (16, 38), (38, SIZE):

            def add(tx, start=start, end=end):
                tx.insert("things", [(n, key(n), n % 2) for n in range(start, end)])
                by_name.file(tx, start, end)

            store.write(add)
            names = [key(n) for n in range(end)]
            assert sorted(by_name.among(store, "serial", {*names, "absent"})) == [(n,) for n in range(end)]
            newest = {name: n for n, name in enumerate(names)}
            assert dict(store.query(f"SELECT t.name, {by_name.newest('t.name')} FROM things AS t")) == newest
        assert store.query(f"SELECT {by_name.newest('?')}", ["d" * 64] * 3) == [(None,)]
        odd = sorted(by_name.between(store, "serial", "d" * 9, "d" * 9 + "g", 9, odd=1))
        assert odd == [(5,), (15,), (25,)]
        assert len(by_name.between(store, "serial", "c", "cg", 2)) == 2
