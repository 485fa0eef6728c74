"""Registered agents: their tokens and roles, and what stops one of them."""

import hashlib
import os
import re
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from interlock.formats import canonical
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import Also, operator_action, record_operator_action
from interlock.model.action import Action
from interlock.model.decision import Decision, Match
from interlock.model.errors import InterlockError, LimitError
from interlock.policy import Policy
from interlock.store import Store, Transaction

Role = Literal["agent", "approver", "auditor", "admin"]
Standing = Literal["active", "quarantined", "revoked"]

TOKEN_PREFIX = "ilk_"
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
# An agent can meet these however well it behaves.
_BLAMELESS = ("halted", "quarantined", "revoked", "task-budget", "task-serial")


class UnknownAgentError(InterlockError):
    """No agent is registered under a name."""


class Principal(Struct, frozen=True):
    name: str
    role: Role


class Agent(Struct, frozen=True):
    name: str
    role: Role
    state: Standing
    created: int


def likeness(name: str) -> str:
    """The same for names that a reader could take for each other."""
    return name.lower().translate(_ALIKE).replace("rn", "m").replace("vv", "w")


def _tables(home: Home) -> Store:
    home.store.ensure("agents", _SCHEMA)
    return home.store


def _select(source: Store | Transaction, condition: str, *parameters: object) -> list[Agent]:
    query = f"SELECT name, role, state, created FROM agents WHERE {condition}"
    return [Agent(*row) for row in source.query(query, parameters)]


def _get(source: Store | Transaction, name: str) -> Agent | None:
    return next(iter(_select(source, "name = ?", name)), None) if name.isascii() else None


def token_digest(token: str) -> bytes:
    # A token is 256 random bits, so a slow or salted hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _holders(home: Home) -> dict[bytes, tuple[Principal, int]]:
    rows = _tables(home).query("SELECT digest, name, role, expires FROM tokens JOIN agents ON agent = name")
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
    known = _get(source, agent)
    return _OBSTACLES.get(known.state) if known else None


def registered(home: Home) -> list[Agent]:
    return _select(_tables(home), "1 = 1 ORDER BY name")


def _existing(source: Store | Transaction, name: str) -> Agent:
    if (agent := _get(source, name)) is None:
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
    _tables(home)
    record_operator_action(home, operator_action(place, f"agent {verb} {name}", by=by, **args), also=change)


def _new_token() -> str:
    return TOKEN_PREFIX + os.urandom(32).hex()


def _store_token(tx: Transaction, name: str, token: str) -> None:
    tx.execute("INSERT INTO tokens VALUES (?, ?, ?)", (token_digest(token), name, _NEVER))


def _set_state(tx: Transaction, name: str, state: Standing) -> None:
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
    if (known := _get(_tables(home), name)) and known.state == "revoked":
        _revoke_keys(home, name, by)  # in case `revoke` was interrupted
    _register(home, place, name, role, by, token := _new_token())
    return token


def make_approver(home: Home, place: Place, name: str) -> None:
    """For someone who is to get a key. A new name is registered, with no token."""
    if _get(_tables(home), name) is None:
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
    token = _new_token()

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
        _set_state(tx, name, "revoked")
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
        _set_state(tx, name, "active")

    _change(home, place, "release", name, let_go, by)


class Denial(Struct, frozen=True):
    """One more against a registered agent. Call it in the transaction that records `decision`."""

    agent: str
    decision: Decision
    """With the rule `quarantined` too, if this denial is the one too many."""
    quarantines: bool
    """If so, the write belongs under `home.switches.changing()`."""
    since: int
    most: int
    work: str
    node: str
    """Both are empty but for an order."""

    def __call__(self, tx: Transaction) -> None:
        if obstacle(tx, self.agent) or self.is_last(tx) != self.quarantines:
            raise MovedOnError("denied meanwhile")
        if self.quarantines:
            _set_state(tx, self.agent, "quarantined")
        else:
            tx.execute("DELETE FROM denials WHERE agent = ? AND created <= ?", (self.agent, self.since))
            tx.execute(
                "INSERT INTO denials VALUES (?, ?, ?, ?)", (self.agent, now_ms(), self.work, self.node)
            )

    def is_last(self, source: Store | Transaction) -> bool:
        """Work that goes to many nodes is one try. It counts as often as it was tried on any one of them."""
        query = "SELECT work, node, COUNT(*) FROM denials WHERE agent = ? AND created > ? GROUP BY work, node"
        tries = {self.work: 1}
        for work, node, count in source.query(query, (self.agent, self.since)):
            tries[work] = max(tries.get(work, 0), count + ((work, node) == (self.work, self.node)))
        return sum(tries.values()) >= self.most


def count_denial(home: Home, policy: Policy, action: Action, decision: Decision) -> Denial | None:
    """None unless this decision counts towards a quarantine."""
    settings, agent = policy.settings.agents, action.agent
    if decision.verdict != "deny" or settings.quarantine_after <= 0:
        return None
    if all(rule in _BLAMELESS for rule in decision.rules):
        return None
    if home.switches.remember(("agent", agent), lambda: _get(_tables(home), agent)) is None:
        return None
    since = now_ms() - settings.within_seconds * 1000
    # So short that a secret in the command cannot be guessed from it.
    work = canonical.digest([action.script, action.argv, action.tool])[:4] if action.node else ""
    denial = Denial(agent, decision, False, since, settings.quarantine_after, work, action.node or "")
    if not denial.is_last(home.store):
        return denial
    last = replace(decision, matches=(*decision.matches, QUARANTINED))
    return replace(denial, decision=last, quarantines=True)
