"""Routes that manage the gate: the stop switch and the agents."""

from typing import Annotated

from msgspec import Meta, Struct

from interlock.gate import actions
from interlock.gate.admit import set_halted
from interlock.gate.identity import agents
from interlock.gate.identity.agents import Agent, Principal, Role
from interlock.server.call import Call
from interlock.server.problems import RequestError
from interlock.server.route import ADMINS, APPROVERS, EVERYONE, Routes

routes = Routes()


class Switch(Struct):
    halted: bool


class Newcomer(Struct, forbid_unknown_fields=True):
    name: str
    role: Role = "agent"


class Rotation(Struct, forbid_unknown_fields=True):
    """Earlier tokens go on working for `grace_seconds`."""

    grace_seconds: Annotated[int, Meta(ge=0, le=agents.LONGEST_GRACE_SECONDS)] = 0


class Credential(Struct):
    """The token is shown only this once."""

    name: str
    token: str


@routes("GET", "/v1/me", EVERYONE)
async def me(call: Call) -> Principal:
    """Whose token this is."""
    return call.who


@routes("GET", "/v1/halt", EVERYONE)
async def show_switch(call: Call) -> Switch:
    """Whether every action is being denied."""
    return Switch(actions.is_halted(call.home.store))


@routes("POST", "/v1/halt", APPROVERS)
def halt(call: Call) -> Switch:
    """Deny every action until an admin resumes."""
    set_halted(call.home, call.gateway.place, halted=True, by=call.by)
    return Switch(True)


@routes("POST", "/v1/resume", ADMINS)
def resume(call: Call) -> Switch:
    """End a halt."""
    set_halted(call.home, call.gateway.place, halted=False, by=call.manager())
    return Switch(False)


@routes("GET", "/v1/agents", ADMINS)
def list_agents(call: Call) -> list[Agent]:
    """List everyone who is registered."""
    return agents.registered(call.home)


@routes("POST", "/v1/agents", ADMINS)
def add_agent(call: Call, body: Newcomer) -> Credential:
    """Register a name with a role."""
    token = agents.add(call.home, call.gateway.place, body.name, body.role, by=_issuer(call))
    return Credential(body.name, token)


@routes("POST", "/v1/agents/{name}/rotate", ADMINS)
def rotate_token(call: Call, name: str, body: Rotation) -> Credential:
    """Replace a token."""
    token = agents.rotate(call.home, call.gateway.place, name, body.grace_seconds, by=_issuer(call))
    return Credential(name, token)


@routes("POST", "/v1/agents/{name}/revoke", ADMINS)
def revoke_agent(call: Call, name: str) -> Agent:
    """Shut an agent out."""
    agents.revoke(call.home, call.gateway.place, name, by=call.manager())
    return _agent(call, name)


@routes("POST", "/v1/agents/{name}/release", ADMINS)
def release_agent(call: Call, name: str) -> Agent:
    """End an agent's quarantine."""
    agents.release(call.home, call.gateway.place, name, by=call.manager())
    return _agent(call, name)


def _issuer(call: Call) -> str | None:
    if call.session is not None:
        raise RequestError(
            403,
            "a session cannot make a token, which would outlast it",
            hint="Run `interlock agent` on the gateway, or use an admin's own token.",
        )
    return call.manager()


def _agent(call: Call, name: str) -> Agent:
    return next(agent for agent in agents.registered(call.home) if agent.name == name)
