"""Reaches a server, and makes a session that is durable and behaves as SQLite does."""

import asyncio
import os
import time
from typing import Any

import psycopg
from psycopg.abc import RV, PQGen
from psycopg.adapt import Buffer, Dumper, Loader
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.numeric import Int8Dumper

from interlock.model.errors import InterlockError, LedgerError
from interlock.store.connection import BUSY_HINT, FAULT_HINT

SCHEMA = CHANNEL = "interlock"
LOCK = int.from_bytes(b"intrlock", "big")
"""The advisory lock that every write holds."""
UNREACHABLE_HINT = (
    "Check that PostgreSQL runs and admits this user; `interlock database use URL` sets a new address."
)
_URL_HINT = "Write postgresql://USER@HOST:PORT/NAME, and put the password in PGPASSWORD or ~/.pgpass."
_TLS_HINT = (
    "Add ?sslrootcert=FILE to the URL for a private authority, or ?sslmode=disable on a private network."
)
_DEFAULTS = {
    "application_name": "interlock",
    "connect_timeout": "5",
    "gssencmode": "disable",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "target_session_attrs": "read-write",
    "tcp_user_timeout": "10000",
}
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl", "passfile")
# The queries are written for index look-ups in nested loops. A plan that was made while a table was small
# is kept, and would scan it for ever after. A gateway that freezes must not keep the lock from the others.
# `synchronous_commit` is always set, or a reload of the server's settings could turn it off.
_SETUP = f"""
    SET search_path = {SCHEMA}; SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
    SET statement_timeout = 0; SET lock_timeout = {{}}; SET idle_in_transaction_session_timeout = '20s';
    SELECT set_config(
        'synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""


_LOOP_PATIENCE = 5.0


def is_on_loop() -> bool:
    return asyncio._get_running_loop() is not None


class Session(psycopg.Connection[tuple[Any, ...]]):
    """Gives up on a silent server if an event loop waits. TCP does not notice one that hangs."""

    serves_loop = False
    """An event loop may be waiting for its turn behind another thread."""

    def wait(self, gen: PQGen[RV], *args: Any, **options: Any) -> RV:
        return super().wait(self._timed(gen) if self.serves_loop or is_on_loop() else gen, *args, **options)

    def _timed(self, gen: PQGen[RV]) -> PQGen[RV]:
        deadline = time.monotonic() + _LOOP_PATIENCE
        try:
            wanted = next(gen)
            while (ready := (yield wanted)) or time.monotonic() < deadline:
                wanted = gen.send(ready)
        except StopIteration as end:
            result: RV = end.value
            return result
        self.close()
        raise psycopg.OperationalError(f"no answer in {_LOOP_PATIENCE:g} seconds")


def escape(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL. This keeps equality and order."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


class _TextDumper(Dumper):
    def dump(self, obj: str) -> bytes:
        return escape(obj).encode()


class _TextLoader(Loader):
    def load(self, data: Buffer) -> str:
        return str(data, "utf-8").replace("\1\1", "\0").replace("\1\2", "\1")


class _FlagDumper(Dumper):
    oid = Int8Dumper.oid

    def dump(self, obj: bool) -> bytes:
        return b"%d" % obj


class _SumLoader(Loader):
    def load(self, data: Buffer) -> int | float:
        return float(text) if b"." in (text := bytes(data)) else int(text)


def describe(settings: str) -> str:
    """For people, so without the password."""
    parts = conninfo_to_dict(settings)
    user, host, port, name = (parts.get(key, "") for key in ("user", "host", "port", "dbname"))
    if str(host).startswith("/"):
        return f"postgresql://{user}@/{name}?host={host}&port={port}"
    return f"postgresql://{user}@{host}{f':{port}' * bool(port)}/{name}"


def failure(settings: str, error: BaseException) -> LedgerError:
    code = getattr(error, "sqlstate", None) or ""
    # Later lines quote the rows.
    cause = " ".join(str(error).partition("\n")[0].split())
    if code == "55P03":
        hint = BUSY_HINT
    elif code == "53100":
        hint = "Free some space on PostgreSQL's disk, then try again."
    elif code == "42501":
        hint = f"Make this user the owner of the database, or of a schema named {SCHEMA} in it."
    elif "certificate" in cause or "support SSL" in cause:
        hint = _TLS_HINT
    else:
        hint = UNREACHABLE_HINT if isinstance(error, psycopg.OperationalError) else FAULT_HINT
    return LedgerError(f"cannot use the ledger's database {describe(settings)}: {cause}", hint=hint)


def connect(settings: str, timeout: float) -> Session:
    session = Session.connect(
        settings, autocommit=True, cursor_factory=psycopg.RawCursor, client_encoding="utf8"
    )
    try:
        session.execute(_SETUP.format(max(1, int(timeout * 1000))))
        query = "SELECT name FROM pg_settings WHERE name IN ('fsync', 'full_page_writes') AND setting = 'off'"
        for (name,) in session.execute(query):
            raise LedgerError(
                f"{describe(settings)} has {name} off, so a loss of power could destroy the ledger",
                hint=f"Set {name} = on in postgresql.conf.",
            )
        if session.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
            raise LedgerError(
                f"{describe(settings)} cannot hold all of Unicode", hint="Create it with ENCODING 'UTF8'."
            )
    except BaseException:
        session.close()
        raise
    session.adapters.register_dumper(str, _TextDumper)
    session.adapters.register_dumper(int, Int8Dumper)
    session.adapters.register_dumper(bool, _FlagDumper)
    session.adapters.register_loader("text", _TextLoader)
    session.adapters.register_loader("numeric", _SumLoader)
    return session


def parse(url: str) -> dict[str, str]:
    """With the PG variables, and with safe defaults for what neither says."""
    url = url.strip()
    scheme, _, rest = url.partition("://")
    try:
        # The driver's own message would quote the password. So would one about the wrong host or port that
        # an unescaped `@` or `/` in a password gives.
        if scheme.lower() not in ("postgresql", "postgres"):
            raise ValueError
        given = {key: str(value) for key, value in conninfo_to_dict(f"postgresql://{rest}").items()}
        if "@" in "".join(given.get(key, "") for key in ("host", "port", "dbname")):
            raise ValueError
        if not given.get("port", "").replace(",", "").isdigit() and given.get("port", "").strip(","):
            raise ValueError
    except (psycopg.Error, ValueError):
        raise InterlockError("that is not a PostgreSQL URL", hint=_URL_HINT) from None
    inherited = {
        option.keyword.decode(): os.environ[option.envvar.decode()]
        for option in psycopg.pq.Conninfo.get_defaults()
        if option.envvar and option.envvar.decode() in os.environ
    }
    parts = _DEFAULTS | inherited | given
    hosts = f"{parts.get('host', '')},{parts.get('hostaddr', '')}".split(",")
    is_local = all(host in ("", "localhost", "127.0.0.1", "::1") or host.startswith("/") for host in hosts)
    if not is_local and parts.setdefault("sslmode", "verify-full") == "verify-full":
        parts.setdefault("sslrootcert", "system")
    parts |= {key: os.path.abspath(parts[key]) for key in _FILES if parts.get(key, "system") != "system"}
    return parts


def settle(url: str) -> str:
    """The settings with which `url` works here, in full, since other processes have another environment."""
    parts = parse(url)
    try:
        with connect(make_conninfo(**parts), 5) as session:
            info = session.info
            used = {"host": info.host, "port": str(info.port), "user": info.user, "dbname": info.dbname}
            return make_conninfo(**used | ({"password": info.password} if info.password else {}) | parts)
    except psycopg.Error as error:
        raise failure(make_conninfo(**parts), error) from None
