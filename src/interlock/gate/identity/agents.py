"""Registered agents: their tokens and roles, and what stops one of them."""

import hashlib
import os
import re
from functools import partial
from typing import Literal

from msgspec import Struct

from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import Also, operator_action, record_operator_action
from interlock.model.decision import Match
from interlock.model.errors import InterlockError, LimitError
from interlock.store import Store, Transaction

Role = Literal["agent", "approver", "auditor", "admin"]
State = Literal["active", "quarantined", "revoked"]

_TOKEN_PREFIX = "ilk_"
LONGEST_GRACE_SECONDS = 30 * 24 * 3600
_NEVER = 1 << 62
_NAME = r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}"
_ALIKE = str.maketrans("0i1_.", "oll--")

_SCHEMA = (
    """CREATE TABLE agents (name TEXT PRIMARY KEY, likeness TEXT NOT NULL UNIQUE, role TEXT NOT NULL,
        state TEXT NOT NULL, created BIGINT NOT NULL)""",
    "CREATE TABLE tokens (digest BYTEA PRIMARY KEY, agent TEXT NOT NULL, expires BIGINT NOT NULL)",
    "CREATE TABLE denials (agent TEXT NOT NULL, created BIGINT NOT NULL)",
    "CREATE INDEX denials_by_agent ON denials (agent, created)",
    "ALTER TABLE denials ADD COLUMN work TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE denials ADD COLUMN node TEXT NOT NULL DEFAULT ''",
)

QUARANTINED = Match(
    "quarantined",
    "deny",
    "This agent was denied too often. Stop, and ask the operator to run `interlock agent release`.",
    (),
)
REVOKED = Match("revoked", "deny", "The operator has revoked this agent. Stop.", ())
_POSING = Match("reserved-name", "deny", "Names that start with `operator:` are not for agents.", ())
_OBSTACLES = {"quarantined": QUARANTINED, "revoked": REVOKED}


class UnknownAgentError(InterlockError):
    """No agent is registered under a name."""


class Principal(Struct, frozen=True):
    name: str
    role: Role


class Agent(Struct, frozen=True):
    name: str
    role: Role
    state: State
    created: int


def likeness(name: str) -> str:
    """The same for names that a reader could take for each other."""
    return name.lower().translate(_ALIKE).replace("rn", "m").replace("vv", "w")


def tables(home: Home) -> Store:
    home.store.ensure("agents", _SCHEMA)
    return home.store


def _select(source: Store | Transaction, condition: str, *parameters: object) -> list[Agent]:
    query = f"SELECT name, role, state, created FROM agents WHERE {condition}"
    return [Agent(*row) for row in source.query(query, parameters)]


def named(source: Store | Transaction, name: str) -> Agent | None:
    return next(iter(_select(source, "name = ?", name)), None) if name.isascii() else None


def token_digest(token: str) -> bytes:
    # A token is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _holders(home: Home) -> dict[bytes, tuple[Principal, int]]:
    rows = tables(home).query("SELECT digest, name, role, expires FROM tokens JOIN agents ON agent = name")
    return {bytes(digest): (Principal(name, role), expires) for digest, name, role, expires in rows}


def authenticate(home: Home, token: str) -> Principal | None:
    """A quarantined agent is still known, so that it hears why it is denied."""
    principal, expires = home.switches.remember("tokens", partial(_holders, home)).get(
        token_digest(token), (None, 0)
    )
    return principal if expires == _NEVER or expires > now_ms() else None


def obstacle(source: Store | Transaction, agent: str) -> Match | None:
    """Why this agent is denied everything, if it is. Ask the store before asking one of its transactions."""
    if isinstance(source, Store):
        source.ensure("agents", _SCHEMA)
    if ":" in agent and likeness(agent.strip()).startswith("operator:"):
        return _POSING
    known = named(source, agent)
    return _OBSTACLES.get(known.state) if known else None


def registered(home: Home) -> list[Agent]:
    return _select(tables(home), "1 = 1 ORDER BY name")


def _existing(source: Store | Transaction, name: str) -> Agent:
    if (agent := named(source, name)) is None:
        raise UnknownAgentError(f"no agent is named {name!r}", hint="`interlock agent list` has the names.")
    if agent.state == "revoked":
        raise InterlockError(
            f"{name} is revoked", hint=f"`interlock agent add {name}` lets it in again, with a new token."
        )
    return agent


def check_name(name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise InterlockError(
            f"{name!r} cannot be an agent's name",
            hint="Use up to 100 ASCII letters, digits, '_', '.', '@' or '-'. Start with a letter or digit.",
        )
    if likeness(name) == "operator":
        raise InterlockError(f"{name!r} would pass for the operator", hint="Choose another name.")


def _change(
    home: Home, place: Place, verb: str, name: str, change: Also, by: str | None, **args: object
) -> None:
    check_name(name)
    tables(home)
    record_operator_action(home, operator_action(place, f"agent {verb} {name}", by=by, **args), also=change)


def new_token() -> str:
    """Links and sessions get one too, since this shape is scrubbed wherever it turns up."""
    return _TOKEN_PREFIX + os.urandom(32).hex()


def _store_token(tx: Transaction, name: str, token: str) -> None:
    tx.execute("INSERT INTO tokens VALUES (?, ?, ?)", (token_digest(token), name, _NEVER))


def set_state(tx: Transaction, name: str, state: State) -> None:
    tx.execute("UPDATE agents SET state = ? WHERE name = ?", (state, name))
    tx.execute("DELETE FROM denials WHERE agent = ?", (name,))


def _register(home: Home, place: Place, name: str, role: Role, by: str | None, token: str | None) -> None:
    def insert(tx: Transaction) -> None:
        for other in _select(tx, "likeness = ?", likeness(name)):
            if other.name != name:
                raise InterlockError(
                    f"{name} looks too much like the agent {other.name}", hint="Choose another name."
                )
            if other.state != "revoked":
                raise InterlockError(
                    f"{name} is registered already",
                    hint=f"`interlock agent rotate {name}` gives it a new token.",
                )
            tx.execute("DELETE FROM agents WHERE name = ?", (name,))
        tx.execute("INSERT INTO agents VALUES (?, ?, ?, 'active', ?)", (name, likeness(name), role, now_ms()))
        if token is not None:
            _store_token(tx, name, token)

    _change(home, place, "add", name, insert, by, role=role)


def _revoke_keys(home: Home, name: str, by: str | None) -> None:
    from interlock.gate.keys.ring import revoke_all  # which imports this module

    revoke_all(home, name, by)


def add(home: Home, place: Place, name: str, role: Role = "agent", *, by: str | None = None) -> str:
    """Register an agent, or let a revoked one in again. Return its token, which is stored only as a hash."""
    if (known := named(tables(home), name)) and known.state == "revoked":
        _revoke_keys(home, name, by)  # in case `revoke` was interrupted
    _register(home, place, name, role, by, token := new_token())
    return token


def make_approver(home: Home, place: Place, name: str) -> None:
    """For someone who is to get a key. A new name is registered, with no token."""
    if named(tables(home), name) is None:
        _register(home, place, name, "approver", None, None)
    check_approver(home.store, name)


def check_approver(source: Store | Transaction, name: str) -> Agent:
    """Ask the store before asking one of its transactions."""
    if isinstance(source, Store):
        source.ensure("agents", _SCHEMA)
    if (agent := _existing(source, name)).role not in ("approver", "admin"):
        raise InterlockError(
            f"{name} has the role {agent.role}, which approves nothing", hint="Use another name."
        )
    return agent


def rotate(home: Home, place: Place, name: str, grace_seconds: int = 0, *, by: str | None = None) -> str:
    """Return a new token. No earlier one works for longer than `grace_seconds`."""
    if not 0 <= grace_seconds <= LONGEST_GRACE_SECONDS:
        raise LimitError("a grace period lasts from 0 seconds to 30 days", hint="Give one in that range.")
    token = new_token()

    def swap(tx: Transaction) -> None:
        _existing(tx, name)
        now = now_ms()
        end = now + grace_seconds * 1000
        tx.execute("UPDATE tokens SET expires = ? WHERE agent = ? AND expires > ?", (end, name, end))
        tx.execute("DELETE FROM tokens WHERE expires <= ?", (now,))
        _store_token(tx, name, token)

    _change(home, place, "rotate", name, swap, by, grace_seconds=grace_seconds)
    return token


def revoke(home: Home, place: Place, name: str, *, by: str | None = None) -> None:
    def shut_out(tx: Transaction) -> None:
        _existing(tx, name)
        set_state(tx, name, "revoked")
        tx.execute("DELETE FROM tokens WHERE agent = ?", (name,))
        # Or whoever got the name next could use these. A held stage is someone's work, so it stays.
        tx.execute(
            "UPDATE actions SET state = 'withdrawn', fingerprint = NULL "
            "WHERE state IN ('asked', 'approved') AND agent = ?",
            (name,),
        )

    _change(home, place, "revoke", name, shut_out, by)
    _revoke_keys(home, name, by)


def release(home: Home, place: Place, name: str, *, by: str | None = None) -> None:
    def let_go(tx: Transaction) -> None:
        if _existing(tx, name).state != "quarantined":
            raise InterlockError(f"{name} is not quarantined", hint="`interlock agent list` shows who is.")
        set_state(tx, name, "active")

    _change(home, place, "release", name, let_go, by)
