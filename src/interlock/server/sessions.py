"""Routes that sign a person in to the dashboard, and out."""

from msgspec import Struct

from interlock.gate import keys
from interlock.gate.identity import sessions
from interlock.gate.identity.agents import Role
from interlock.gate.identity.sessions import Method, Session, SignInError
from interlock.server import auth
from interlock.server.call import Call
from interlock.server.problems import DetailedError, RequestError
from interlock.server.route import OVERSEERS, STRANGERS, Routes

routes = Routes()


class SignIn(Struct, forbid_unknown_fields=True):
    assertion: keys.Assertion | None = None


class Visitor(Struct):
    """`operator` says whether this is the local user."""

    name: str
    role: Role
    operator: bool
    method: Method
    expires: int


class SignedIn(Visitor):
    """Send `token` as the bearer token. It is shown only this once."""

    token: str


class SignedOut(Struct):
    pass


def _describe(session: Session) -> tuple[str, Role, bool, Method, int]:
    return session.who.name, session.who.role, session.is_operator, session.method, session.expires


def _own(call: Call) -> Session:
    if call.session is None:
        raise RequestError(404, "this token is not a session's", hint="POST /v1/session begins one.")
    return call.session


def _with_passkey(call: Call, origin: str, assertion: keys.Assertion) -> str:
    try:
        token = sessions.sign_in_with_passkey(call.home, origin, keys.sign_in(call.home, assertion).name)
    except keys.EvidenceError as error:
        raise SignInError(str(error), hint=error.hint) from error
    # A revocation between those two steps has found no session to end.
    live = [key.enrolment.credential for key in keys.listed(call.home) if not key.revoked]
    if assertion.credential.id not in live:
        raise auth.unidentified()
    return token


@routes("POST", "/v1/session", STRANGERS)
def sign_in(call: Call, body: SignIn) -> SignedIn:
    """Begin a session: with a link's secret or a person's token as the bearer token, or with a passkey.

    Without any of these, the answer is a 401 with a `challenge` for the passkey.
    """
    home, origin = call.home, auth.check_page(call.origin, call.headers)
    if body.assertion is not None:
        token = _with_passkey(call, origin, body.assertion)
    elif secret := auth.bearer(call.headers):
        token = sessions.sign_in(home, origin, secret)
    else:
        raise DetailedError(auth.unidentified(), challenge=keys.sign_in_options(home, origin))
    if (session := sessions.find(home, token)) is None:
        raise auth.unidentified()
    return SignedIn(*_describe(session), token)


@routes("GET", "/v1/session", OVERSEERS)
async def show_session(call: Call) -> Visitor:
    """Whose session this is."""
    return Visitor(*_describe(_own(call)))


@routes("DELETE", "/v1/session", OVERSEERS)
def sign_out(call: Call) -> SignedOut:
    """End this session."""
    sessions.sign_out(call.home, _own(call))
    return SignedOut()
