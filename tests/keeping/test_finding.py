"""Ids have no index of the database's own, which would keep them unique and go wherever the rows go."""

import os

import postgres_lab
import pytest
from keeping_lab import back_up, restore

from interlock.gate import actions
from interlock.gate.actions import MovedOnError
from interlock.gate.home import Home
from interlock.ledger import prepare
from interlock.store.lookup import STRETCH


def entry(id, insert=actions.insert):
    return prepare("step", id, {}, together=insert, item=(id, b"/work", "bot", "allowed", 0))


def add(home, count):
    ids = [os.urandom(32).hex() for _ in range(count)]
    home.ledger.write_all([entry(id) for id in ids])
    return ids


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_an_id_from_another_machine_is_recorded_once(tmp_path, kind):
    with postgres_lab.of_kind(kind, tmp_path / "home"):
        home = Home(str(tmp_path / "home"))
        filed, *_, recent = add(home, STRETCH + 1)
        for id in filed, recent:
            with pytest.raises(MovedOnError, match="recorded already"):
                home.ledger.write(entry(id, actions.insert_foreign))
            assert len(home.ledger.of_action(id)) == 1
        home.ledger.write(entry("a" * 64, actions.insert_foreign))
        assert home.find("a" * 64).serial == STRETCH + 2
        home.store.close()


@pytest.mark.slow
def test_every_action_is_found_after_a_restore_and_a_move_each_way(project):
    ids = []

    def grow_and_find():
        home = Home(str(project.state))
        ids.extend(add(home, STRETCH - 1))
        assert actions.get_all(home.store, ids).keys() == set(ids)
        assert all(home.find(id[:12]) == home.find(id) for id in ids[::9])
        assert all(len(home.ledger.of_action(id)) == 1 for id in ids[::9])
        home.ledger.verify()
        home.store.close()

    grow_and_find()
    grow_and_find()
    back_up(project, "first")
    restore(project, "--replace", name="first")
    grow_and_find()
    with postgres_lab.keeping(project.state):
        grow_and_find()
        back_up(project, "second")
        restore(project, "--replace", name="second")
    grow_and_find()
