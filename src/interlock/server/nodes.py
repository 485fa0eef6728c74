"""Routes for the fleet's roster."""

from typing import Annotated

from msgspec import Meta, Struct

from interlock.fleet import roster
from interlock.fleet.roster import Node
from interlock.server.call import Call
from interlock.server.route import ADMINS, OVERSEERS, Name, Routes

routes = Routes()

_Names = Annotated[list[Name], Meta(max_length=64)]


class NodeInvitee(Struct, forbid_unknown_fields=True):
    name: Name
    labels: dict[str, str] = {}
    seconds: int = 3600
    addresses: _Names = []


class NodeInvitation(Struct):
    invitation: str
    node: Node


class NodeLabels(Struct, forbid_unknown_fields=True):
    add: dict[str, str] = {}
    remove: _Names = []


@routes("GET", "/v1/nodes", OVERSEERS)
def list_nodes(call: Call) -> list[Node]:
    """List the nodes by name."""
    return roster.listing(call.home)


@routes("GET", "/v1/nodes/{name}", OVERSEERS)
def show_node(call: Call, name: str) -> Node:
    """Show a node."""
    return roster.find(call.home, name)


@routes("POST", "/v1/nodes", ADMINS)
def invite_node(call: Call, body: NodeInvitee) -> NodeInvitation:
    """Invite a node. The invitation cannot be shown again."""
    from interlock.fleet.roster.enrolment import invite

    home, place, by = call.home, call.gateway.place, call.manager()
    made = invite(home, place, body.name, body.labels, seconds=body.seconds, addresses=body.addresses, by=by)
    return NodeInvitation(made.text(), roster.find(home, made.name))


@routes("POST", "/v1/nodes/{name}/labels", ADMINS)
def label_node(call: Call, name: str, body: NodeLabels) -> Node:
    """Set or remove a node's labels."""
    return roster.label(call.home, call.gateway.place, name, body.add, body.remove, by=call.manager())


@routes("POST", "/v1/nodes/{name}/revoke", ADMINS)
def revoke_node(call: Call, name: str) -> Node:
    """Shut a node out, and end its connection."""
    return roster.revoke(call.home, call.gateway.place, name, by=call.manager())
