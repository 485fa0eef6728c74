"""People who are signed in to the dashboard, and the one-time links that let them in."""

from functools import partial
from typing import Literal, NamedTuple

from msgspec import Struct

from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.identity.agents import Principal, token_digest
from interlock.gate.records import Also, operator
from interlock.model.errors import InterlockError
from interlock.store import Store, Transaction

Method = Literal["link", "token", "passkey"]
Purpose = Literal["signin", "enrol"]

LINK_SECONDS = 300
SESSION_SECONDS = 12 * 3600
_MOST_SESSIONS = 32
"""For each person. A further one ends their oldest."""
_OPERATOR = -1
"""In place of the time at which a name was registered."""

_SCHEMA = (
    """CREATE TABLE links (digest BYTEA PRIMARY KEY, name TEXT NOT NULL, registered BIGINT NOT NULL,
        purpose TEXT NOT NULL, origin TEXT NOT NULL, expires BIGINT NOT NULL)""",
    """CREATE TABLE sessions (digest BYTEA PRIMARY KEY, name TEXT NOT NULL, registered BIGINT NOT NULL,
        method TEXT NOT NULL, origin TEXT NOT NULL, expires BIGINT NOT NULL, token BYTEA)""",
)


class SignInError(InterlockError):
    """This credential lets nobody in."""


class Link(Struct, frozen=True):
    digest: bytes
    name: str
    registered: int


class Session(Struct, frozen=True):
    digest: bytes
    who: Principal
    is_operator: bool
    method: Method
    origin: str
    expires: int


class _Person(NamedTuple):
    """A name that is revoked and added again may be someone else's, so the time belongs to it."""

    name: str
    registered: int


def tables(home: Home) -> Store:
    home.store.ensure("sessions", _SCHEMA)
    return home.store


def _people(home: Home) -> dict[_Person, Principal]:
    """All who may be signed in."""
    people = {
        _Person(each.name, each.created): Principal(each.name, each.role)
        for each in agents.registered(home)
        if each.state != "revoked" and each.role != "agent"
    }
    return {**people, _Person(operator(), _OPERATOR): Principal(operator(), "admin")}


def person(home: Home, name: str | None) -> _Person:
    """Without a name, the operator."""
    if name is None:
        return _Person(operator(), _OPERATOR)
    for each in _people(home):
        if each.name == name and each.registered != _OPERATOR:
            return each
    raise SignInError(
        f"{name!r} is not a registered approver, auditor or admin",
        hint="`interlock agent list` has the names, and `interlock agent add NAME --role approver` adds one.",
    )


def _record(home: Home, step: str, change: Also, **fields: str) -> None:
    def also(tx: Transaction) -> None:
        for table in ("links", "sessions"):
            tx.execute(f"DELETE FROM {table} WHERE expires <= ?", (now_ms(),))
        change(tx)

    tables(home)
    with home.switches.changing():
        home.ledger.append("session", "", {"step": step, **fields}, also=also)


def make_link(
    home: Home, origin: str, name: str | None, purpose: Purpose = "signin", seconds: int = LINK_SECONDS
) -> str:
    """Only for the operator at this machine. The secret is in the fragment, which a browser never sends."""
    secret, whose = agents.new_token(), person(home, name)
    row = (token_digest(secret), *whose, purpose, origin, now_ms() + seconds * 1000)
    _record(home, "link", lambda tx: tx.insert("links", [row]), by=operator(), of=whose.name, purpose=purpose)
    return f"{origin}/#{purpose}={secret}"


def _spent() -> SignInError:
    return SignInError(
        "this link or token is wrong, has expired or has been used",
        hint="On the gateway's machine, `interlock ui` gives a new link to sign in, "
        "and `interlock key invite NAME` one to enrol a passkey.",
    )


def look(home: Home, secret: str, purpose: Purpose, origin: str | None) -> Link:
    """This does not use the link up."""
    query = (
        "SELECT name, registered FROM links WHERE digest = ? AND purpose = ? AND origin = ? AND expires > ?"
    )
    rows = tables(home).query(query, (digest := token_digest(secret), purpose, origin, now_ms()))
    if not rows or _Person(*rows[0]) not in _people(home):
        raise _spent()
    return Link(digest, *rows[0])


def use(tx: Transaction, link: Link) -> None:
    if not tx.execute("DELETE FROM links WHERE digest = ? AND expires > ?", (link.digest, now_ms())):
        raise _spent()


def _begin(
    home: Home,
    origin: str,
    whose: _Person,
    method: Method,
    token: bytes | None = None,
    also: Also | None = None,
) -> str:
    secret = agents.new_token()

    def insert(tx: Transaction) -> None:
        if also is not None:
            also(tx)
        tx.execute(
            "DELETE FROM sessions WHERE name = ? AND digest NOT IN "
            "(SELECT digest FROM sessions WHERE name = ? ORDER BY expires DESC LIMIT ?)",
            (whose.name, whose.name, _MOST_SESSIONS - 1),
        )
        expires = now_ms() + SESSION_SECONDS * 1000
        tx.insert("sessions", [(token_digest(secret), *whose, method, origin, expires, token)])

    _record(home, "begin", insert, by=whose.name, method=method)
    return secret


def sign_in(home: Home, origin: str, secret: str) -> str:
    """Exchange a link's secret or a person's token for the token of a session."""
    if who := agents.authenticate(home, secret):
        return _begin(home, origin, person(home, who.name), "token", token_digest(secret))
    link = look(home, secret, "signin", origin)
    return _begin(home, origin, _Person(link.name, link.registered), "link", also=partial(use, link=link))


def sign_in_with_passkey(home: Home, origin: str, name: str) -> str:
    """The caller has verified the assertion."""
    return _begin(home, origin, person(home, name), "passkey")


def _current(home: Home) -> dict[bytes, Session]:
    people = _people(home)
    # One that was bought with a token does not outlast it.
    rows = tables(home).query(
        "SELECT s.digest, name, registered, method, origin, s.expires, COALESCE(t.expires, s.expires) "
        "FROM sessions s LEFT JOIN tokens t ON t.digest = token WHERE token IS NULL OR t.digest IS NOT NULL"
    )
    return {
        bytes(digest): Session(bytes(digest), who, registered == _OPERATOR, method, origin, min(ends))
        for digest, name, registered, method, origin, *ends in rows
        if (who := people.get(_Person(name, registered)))
    }


def find(home: Home, token: str) -> Session | None:
    session = home.switches.remember("sessions", partial(_current, home)).get(token_digest(token))
    return session if session and session.expires > now_ms() else None


def is_visited(home: Home, origin: str) -> bool:
    """Whether anyone is signed in there, or holds a link to it."""
    now = now_ms()
    if tables(home).query("SELECT 1 FROM links WHERE origin = ? AND expires > ? LIMIT 1", (origin, now)):
        return True
    return any(each.origin == origin and each.expires > now for each in _current(home).values())


def sign_out(home: Home, session: Session) -> None:
    def end(tx: Transaction) -> None:
        tx.execute("DELETE FROM sessions WHERE digest = ?", (session.digest,))

    _record(home, "end", end, by=session.who.name, of=session.who.name)


def _end_all(tx: Transaction, condition: str, *values: str) -> None:
    for table in ("links", "sessions"):
        tx.execute(f"DELETE FROM {table} WHERE {condition}", values)


def sign_out_everywhere(home: Home, name: str | None) -> None:
    """End the sessions and links of one person, or without a name everyone's."""
    if name is None:
        _record(home, "end", lambda tx: _end_all(tx, "1 = 1"), by=operator())
    else:
        _record(
            home, "end", lambda tx: _end_all(tx, "name = ?", name), by=operator(), of=person(home, name).name
        )


def end_passkey_sessions(tx: Transaction, name: str) -> None:
    tx.execute("DELETE FROM sessions WHERE name = ? AND method = 'passkey'", (name,))


def reclaim(home: Home, origin: str) -> None:
    """When a gateway starts. Without TLS, whoever had the port before could read the page's storage."""
    if origin.startswith("http:") and is_visited(home, origin):
        _record(home, "end", lambda tx: _end_all(tx, "origin = ?", origin), by=operator())
