import sqlite3
from contextlib import closing

import pytest

from interlock.ledger import Ledger
from interlock.store import Store


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "home")) as store:
        yield store


@pytest.fixture
def ledger(store):
    return Ledger(store)


@pytest.fixture
def filled(ledger):
    """A ledger of 40 records, each with details."""
    for number in range(40):
        ledger.append("step", f"a{number}", {"n": number}, {"text": f"detail {number}"})
    return ledger


@pytest.fixture
def sql(store):
    """Edits the database behind the ledger's back."""

    def run(script):
        with closing(sqlite3.connect(store.home / "interlock.db")) as connection:
            connection.executescript(script)

    return run
