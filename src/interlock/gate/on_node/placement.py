"""The operator's choice of where each agent's work may run, and of whose work each node takes."""

import msgspec
from msgspec import Struct

from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.gate.records import operator_action, record_operator_action
from interlock.model.decision import Match
from interlock.store import Transaction

EVERY_AGENT = "*"
RULE = "placement"
_SCHEMA = ("CREATE TABLE placements (subject TEXT PRIMARY KEY, choice TEXT NOT NULL)",)
_ONLY_ON_NODES = Match(
    RULE, "deny", "The operator lets this agent's work run only on nodes. Use `interlock run --on NODE`.", ()
)


class ForAgent(Struct, frozen=True, tag="agent", tag_field="kind"):
    name: str
    """With `*`, for each registered agent that has no choice of its own."""
    own_side: bool = True
    on: tuple[str, ...] = ()
    """Names or labels of the nodes that it may use. Without any, it may use all."""


class ForNode(Struct, frozen=True, tag="node", tag_field="kind"):
    name: str
    agents: tuple[str, ...] = ()
    """Those whose work it takes. Without any, it takes everyone's."""


Choice = ForAgent | ForNode


def _subject(kind: type[Choice], name: str) -> str:
    return f"{kind.__struct_config__.tag} {name}"


def _read(home: Home) -> dict[str, Choice]:
    home.store.ensure("placement", _SCHEMA)
    rows = home.store.query("SELECT subject, choice FROM placements ORDER BY subject")
    return {subject: msgspec.json.decode(choice, type=Choice) for subject, choice in rows}


def choices(home: Home) -> dict[str, Choice]:
    return home.switches.remember(RULE, lambda: _read(home))


def of_agent(home: Home, name: str) -> ForAgent:
    made = choices(home)
    choice = made.get(_subject(ForAgent, name))
    # Whoever runs commands at the gateway's own machine has no token, and is not meant.
    if (usual := made.get(_subject(ForAgent, EVERY_AGENT))) and choice is None:
        names = home.switches.remember("names", lambda: {each.name for each in agents.registered(home)})
        choice = usual if name in names else None
    return choice if isinstance(choice, ForAgent) else ForAgent(name)


def of_node(home: Home, name: str) -> ForNode:
    choice = choices(home).get(_subject(ForNode, name))
    return choice if isinstance(choice, ForNode) else ForNode(name)


def obstacle(home: Home, agent: str) -> Match | None:
    """Why this agent may do nothing but send work to nodes, if that is so."""
    return None if of_agent(home, agent).own_side else _ONLY_ON_NODES


def choose(home: Home, place: Place, choice: Choice, *, forget: bool = False) -> None:
    subject = _subject(type(choice), choice.name)

    def store(tx: Transaction) -> None:
        tx.execute("DELETE FROM placements WHERE subject = ?", (subject,))
        if not forget:
            tx.execute(
                "INSERT INTO placements VALUES (?, ?)", (subject, msgspec.json.encode(choice).decode())
            )

    home.store.ensure("placement", _SCHEMA)
    told = None if forget else msgspec.to_builtins(choice)
    record_operator_action(home, operator_action(place, f"node place {subject}", choice=told), also=store)
