"""Holds the homes that share a database to one policy.toml, or an agent could pick the laxest gateway.

The database has the hash of the policy in force, and each home notes the last one that it had too. So a file
that differs is an edit if its home was in step, and is out of date if it was not.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from interlock.gate.home import Home
from interlock.model.errors import PolicyError
from interlock.store import Transaction

_SCHEMA = ("CREATE TABLE shared_policy (digest TEXT NOT NULL)", "INSERT INTO shared_policy VALUES ('')")
_NOTE = "policy.shared"


def _contents(home: Home, name: str) -> bytes:
    with suppress(FileNotFoundError):
        return Path(home.path, name).read_bytes()
    return b""


def _digest(home: Home) -> str:
    text = _contents(home, "policy.toml").removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return hashlib.sha256(text.strip()).hexdigest()


def _in_force(home: Home) -> str:
    home.store.ensure("shared policy", _SCHEMA)
    return str(home.store.query("SELECT digest FROM shared_policy")[0][0])


def keep_in_step(home: Home, *, overrule: bool = False) -> None:
    """Put this home's edit in force, or raise if it has missed another's."""
    if _digest(home) == _in_force(home) == _contents(home, _NOTE).decode("latin-1"):
        return
    with home.locked(_NOTE):
        mine, noted = _digest(home), _contents(home, _NOTE).decode("latin-1")

        def replace(tx: Transaction) -> None:
            update = "UPDATE shared_policy SET digest = ? WHERE digest IN ('', ?, ?) OR ? = 1"
            tx.execute(update, (mine, mine, noted, overrule))

        if overrule or _in_force(home) in ("", noted):
            with home.switches.changing():
                home.store.write(replace)
        if _in_force(home) != mine:
            raise PolicyError(
                f"{home.path}/policy.toml differs from the one in force for this database's gateways",
                hint="Copy policy.toml here from the home where it was last edited. Or put this one in force "
                "with `interlock database share-policy`.",
            )
        Path(home.path, _NOTE).write_text(mine)
