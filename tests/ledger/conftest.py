import sqlite3
from contextlib import closing

import postgres_lab
import pytest

from interlock.ledger import Ledger
from interlock.store import Store

SQLITE_ONLY = {
    "test_a_retired_key_is_not_believed",
    "test_a_stamp_shows_a_rewrite_by_the_keys_holder",
    "test_a_look_up_does_not_read_through_the_records",
    "test_a_removed_database_is_not_started_anew",
    "test_an_older_copy_or_a_fork_shows_against_a_kept_checkpoint",
}
SLOW_ON_POSTGRES = {"test_memory_does_not_grow_with_the_ledger", "test_details_of_a_large_stage"}


def pytest_generate_tests(metafunc):
    """A test runs on both databases, unless it reaches into SQLite's file."""
    if "store" in metafunc.fixturenames:
        name = metafunc.function.__name__
        is_sqlites = "sql" in metafunc.fixturenames or name in SQLITE_ONLY
        postgres = pytest.param("postgres", marks=[pytest.mark.slow] * (name in SLOW_ON_POSTGRES))
        metafunc.parametrize("store", ["sqlite"] if is_sqlites else ["sqlite", postgres], indirect=True)


@pytest.fixture
def store(tmp_path, request):
    with postgres_lab.of_kind(request.param, tmp_path / "home"), closing(Store(tmp_path / "home")) as store:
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
