"""A throw-away PostgreSQL server on a Unix socket, started once for each test process.

with postgres_lab.database() as url: ...      an empty database
with postgres_lab.keeping(home): ...          the home's tables are in one
pytest -p postgres_lab --postgres TESTS       every `harness.Project` keeps its tables in one
"""

import atexit
import functools
import glob
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psycopg

from interlock.store.postgres import moving, server


def _programs():
    found = [os.environ.get("POSTGRES_BIN"), *sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    found.append(os.path.dirname(shutil.which("initdb") or ""))
    for folder in filter(None, found):
        if os.path.exists(f"{folder}/initdb"):
            return Path(folder)
    raise RuntimeError(
        "PostgreSQL's initdb is missing: install PostgreSQL, or set POSTGRES_BIN to its folder"
    )


class Server:
    def __init__(self, within="/tmp"):
        """The folder's path must be short enough for a socket."""
        self.folder = Path(tempfile.mkdtemp(prefix="interlock-pg-", dir=within))
        self._as = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # which PostgreSQL refuses
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        initdb = [
            _programs() / "initdb",
            *"-D data -U postgres -A trust -E UTF8 --no-locale --no-sync".split(),
        ]
        subprocess.run(initdb, check=True, **self._as)
        (self.folder / "data/pg_hba.conf").write_text(
            "local all postgres trust\nlocal all all scram-sha-256\n"
        )
        self._numbers, self._free = itertools.count(), []
        self.start()

    def start(self, *options):
        argv = [_programs() / "postgres", "-D", "data", "-k", self.folder, "-h", "", "-N", "200", *options]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(argv, stderr=log, **self._as)
        while self.process.poll() is None:
            with suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")
            time.sleep(0.02)
        raise RuntimeError((self.folder / "log").read_text())

    def stop(self):
        """As a crash would: nothing is flushed, and the next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self, name="postgres", user="postgres"):
        return f"postgresql://{user}@/{name}?host={self.folder}&port=5432"

    def sql(self, statement, url=None):
        with psycopg.connect(url or self.url(), autocommit=True) as session:
            cursor = session.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def create(self):
        self.sql(f"CREATE DATABASE {(name := f'test_{next(self._numbers)}')}")
        return self.url(name)

    def disconnect(self, url):
        others = "datname = current_database() AND pid != pg_backend_pid()"
        self.sql(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}", url)

    @contextmanager
    def database(self):
        """Emptying one is much cheaper than making one."""
        yield (url := self._free.pop() if self._free else self.create())
        self.disconnect(url)
        self.sql("DROP SCHEMA IF EXISTS interlock CASCADE", url)
        self._free.append(url)


@functools.cache
def shared():
    started, owner = Server(), os.getpid()
    atexit.register(lambda: os.getpid() == owner and started.close())
    return started


def database():
    return shared().database()


def attach(home, url):
    """Unlike `interlock database use`, this starts no ledger."""
    return moving.attach(Path(home), server.settle(url), lambda own, theirs: None)


@contextmanager
def keeping(home):
    with database() as url:
        attach(home, url)
        yield url


def of_kind(kind, home):
    return keeping(home) if kind == "postgres" else nullcontext()


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="keep each Project's tables in PostgreSQL")


def pytest_configure(config):
    if not config.getoption("postgres"):
        return
    import harness

    plain = harness.Project.__init__

    def on_postgres(self, *args, **options):
        plain(self, *args, **options)
        if not (self.state / "database").exists():
            attach(self.state, shared().create())

    harness.Project.__init__ = on_postgres
