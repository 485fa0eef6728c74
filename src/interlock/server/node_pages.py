"""Routes behind the dashboard's page of nodes."""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from interlock.fleet import roster
from interlock.fleet.dispatch import queue
from interlock.fleet.roster import Node
from interlock.gate import actions
from interlock.gate.inbox.lines import Line, line_of
from interlock.gate.reading.history import story
from interlock.server.call import Call
from interlock.server.route import OVERSEERS, Name, Routes

if TYPE_CHECKING:
    from interlock.fleet.watch import Watched

routes = Routes()
_MOST_ORDERS = 20


class NodeLine(Struct):
    """Without its skills' hashes and its paths, so that a large fleet's list stays small."""

    name: str
    state: roster.State
    labels: dict[str, str]
    seen: int | None
    expires: int
    skills: list[str]
    witness: Literal["none", "agrees", "disagrees"]


class NodeWitness(Struct):
    """What the gateway last saw of the node's ledger."""

    records: int
    time: int
    problem: str
    hint: str


class NodeOrder(Struct):
    line: Line
    progress: queue.State | None


class NodeView(Struct):
    node: Node
    witness: NodeWitness | None
    orders: list[NodeOrder]


def _line(node: Node, watched: "Watched | None") -> NodeLine:
    return NodeLine(
        node.name,
        node.state,
        node.labels,
        None if node.state == "online" else node.seen,
        node.expires,
        sorted(node.profile.skills) if node.profile else [],
        "none" if watched is None else "disagrees" if watched.disagreement() else "agrees",
    )


@routes("GET", "/v1/fleet", OVERSEERS)
def list_fleet(call: Call) -> list[NodeLine]:
    """List the nodes in brief, with whether their ledgers agree with the gateway's."""
    from interlock.fleet import watch

    watched = {each.peer: each for each in watch.listing(call.home)}
    return [_line(node, watched.get(node.name)) for node in roster.listing(call.home)]


@routes("GET", "/v1/fleet/{name}", OVERSEERS)
def show_fleet_node(call: Call, name: Name) -> NodeView:
    """Show a node with its witness's state and its latest orders."""
    from interlock.fleet import watch

    home, witness = call.home, None
    node = roster.find(home, name)
    watched = watch.known(home, node.name, node.ledger_key or "")
    if (error := watched.disagreement()) or watched.seen.time:
        problem = (str(error), error.hint or "") if error else ("", "")
        witness = NodeWitness(watched.seen.size, watched.seen.time, *problem)
    rows = actions.select(
        home.store, "call = ? ORDER BY serial DESC LIMIT ?", f"node {node.name}", _MOST_ORDERS
    )
    orders = ((row, queue.get(queue.tables(home), row.id)) for row in rows)
    lines = [
        NodeOrder(line_of(home, story(home, row)), order.state if order else None) for row, order in orders
    ]
    return NodeView(node, witness, lines)
