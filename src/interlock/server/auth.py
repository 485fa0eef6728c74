"""Who is calling, and whether they may. No other module looks at a credential.

A session is a bearer token too, which the page keeps in its origin's storage. A cookie would also go to
every other port of localhost, where agents run their servers. So a browser sends nothing by itself, and a
forged request has no authority. The checks of `Host` and `Origin` are a second line.
"""

import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from interlock.gate.home import Home
from interlock.gate.identity import agents, sessions
from interlock.gate.identity.agents import Principal, Role
from interlock.gate.identity.sessions import Session
from interlock.server.problems import RequestError

Headers = Mapping[bytes, bytes]
NOBODY = Principal("", "agent")
"""The caller of a route for strangers. It has the role that sees the least."""


def bearer(headers: Headers) -> str:
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    return token.strip().decode("latin-1") if scheme.lower() == b"bearer" else ""


def identify(home: Home, origin: str | None, headers: Headers) -> tuple[Principal | None, Session | None]:
    """`origin` is the dashboard's. A session that began at another is unknown here."""
    if not (token := bearer(headers)):
        return None, None
    if who := agents.authenticate(home, token):
        return who, None
    session = sessions.find(home, token)
    return (session.who, session) if session and session.origin == origin else (None, None)


def unidentified() -> RequestError:
    return RequestError(
        401,
        "the request has no valid token",
        hint="Send `Authorization: Bearer TOKEN`. On the gateway, `interlock agent add NAME` prints a token, "
        "and `interlock ui` signs you in to the dashboard.",
    )


def require(who: Principal, roles: Collection[Role]) -> None:
    if who.role not in roles:
        raise RequestError(
            403,
            f"{who.name} has the role {who.role}, which may not do this",
            hint=f"Use a token with the role {' or '.join(roles)}.",
        )


def host_name(headers: Headers) -> str:
    try:
        return urlsplit("//" + headers.get(b"host", b"").decode("latin-1")).hostname or ""
    except ValueError:
        return ""


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def check_host(origin: str | None, headers: Headers) -> str:
    """Any other name may be a stranger's that has been pointed here. A proxy may have put in an address."""
    name = host_name(headers)
    if origin is None or not (name in ("localhost", urlsplit(origin).hostname) or is_address(name)):
        raise RequestError(
            421,
            "the dashboard is not served under this name",
            hint="`interlock ui` opens it. To serve it under a name, give `interlock serve --public-url`.",
        )
    return origin


def check_page(origin: str | None, headers: Headers) -> str:
    """Refuse what another page has made a browser send. Returns the origin."""
    origin = check_host(origin, headers)
    if headers.get(b"origin", origin.encode()) != origin.encode() or (
        headers.get(b"sec-fetch-site", b"same-origin") != b"same-origin"
    ):
        raise RequestError(
            403,
            f"the request comes from a page other than the dashboard at {origin}",
            hint="Open the dashboard there, or give `interlock serve --public-url` the address that you use.",
        )
    return origin
