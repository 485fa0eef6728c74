"""From names and labels to nodes."""

from collections.abc import Callable, Iterable, Sequence

from interlock.fleet import roster
from interlock.fleet.dispatch.wire import Target, Targets, Wish
from interlock.fleet.roster import Node, UnknownNodeError
from interlock.gate.home import Home
from interlock.gate.on_node import placement
from interlock.model.decision import Match
from interlock.model.errors import InterlockError, ProposalError
from interlock.skills import library

GATEWAY = "gateway"
_EVERY_NODE = "all"
_MEMBERS = ("online", "offline", "lapsed")
_OBSTACLES = {
    "invited": "has not joined yet",
    "offline": "is offline",
    "lapsed": "has been away too long, and must join again",
    "revoked": "is revoked",
}


def parse(text: str) -> list[str] | dict[str, str]:
    """Names, or labels that must all fit. `all` is no labels."""
    terms = [term.strip() for term in text.split(",") if term.strip()]
    if not terms or len({"=" in term for term in terms}) > 1:
        raise ProposalError(
            f"{text[:100]!r} is neither a list of names nor one of labels",
            hint="Write web1,web2 or role=web,zone=eu. Give --on twice for the nodes of both.",
        )
    if "=" in terms[0]:
        return roster.parse_labels(terms)
    if GATEWAY in (names := [term.lower() for term in terms]):
        raise ProposalError("the gateway is not a node", hint="Without --on, the work runs where you are.")
    return {} if _EVERY_NODE in names else [roster.plain_name(name) for name in names]


def _test(selectors: Iterable[str]) -> Callable[[Node], bool]:
    parsed = [parse(each) for each in selectors]
    return lambda node: any(
        node.name in each if isinstance(each, list) else each.items() <= node.labels.items()
        for each in parsed
    )


def barring(home: Home, agent: str | None) -> Callable[[Node], Match | None]:
    """Why the operator keeps this agent's work off a node, if so. None is the operator."""
    if agent is None:
        return lambda node: None
    on = placement.of_agent(home, agent).on
    is_open = _test(on or [_EVERY_NODE])

    def bar(node: Node) -> Match | None:
        if not is_open(node):
            reason = f"The operator lets this agent use only these nodes: {' or '.join(on)}."
        elif agent not in (placement.of_node(home, node.name).agents or (agent,)):
            reason = f"The operator keeps {node.name} for other agents."
        else:
            return None
        return Match(placement.RULE, "deny", reason, ())

    return bar


def obstacle(node: Node) -> str:
    return f"{node.name} {_OBSTACLES[node.state]}" if node.state in _OBSTACLES else ""


def _chosen(home: Home, agent: str | None, selectors: Sequence[str]) -> list[Node]:
    """A named node is kept even if it is barred, so that the agent's attempt is recorded."""
    chosen: dict[str, Node] = {}
    for text in selectors:
        if isinstance(parsed := parse(text), list):
            nodes = [roster.find(home, name) for name in parsed]
        else:
            fits, bar = _test([text]), barring(home, agent)
            nodes = [each for each in roster.listing(home) if each.state in _MEMBERS and fits(each)]
            if not (nodes := [each for each in nodes if not bar(each)]):
                raise UnknownNodeError(
                    f"{text.strip()!r} fits no node{f' that {agent} may use' * bool(agent)}",
                    hint="On the gateway, `interlock node list` has the labels.",
                )
        chosen |= {each.name: each for each in nodes}
    return list(chosen.values())


def targets(home: Home, agent: str | None, wish: Wish) -> Targets:
    hash = wish.hash or (wish.skill and library.find(home, wish.skill).hash)
    if not wish.able:
        found = _chosen(home, agent, wish.on)
        return Targets(agent or "", [Target(each.name, obstacle(each)) for each in found], hash)
    if wish.skill and not wish.on and not any(each.state in _MEMBERS for each in roster.listing(home)):
        library.verify(pinned := library.find(home, wish.skill))
        if pinned.hash != hash:
            raise InterlockError(
                f"there is no node, and the gateway has another version of {pinned.name}",
                hint="`interlock skill catalogue` compares the libraries.",
            )
        return Targets(agent or "", [Target(GATEWAY)], hash)
    bar = barring(home, agent)
    found = _chosen(home, agent, wish.on or [_EVERY_NODE])
    reasons = {each.name: _unfit(each, wish.skill, hash, bar(each)) for each in found}
    if all(reasons.values()):
        more = f"; and {len(reasons) - 5:,} more" * (len(reasons) > 5)
        raise InterlockError(
            f"no node can take it: {'; '.join(list(reasons.values())[:5])}{more}",
            hint="On the gateway, `interlock node list` shows how each stands.",
        )
    return Targets(agent or "", [Target(name) for name, reason in reasons.items() if not reason], hash)


def _unfit(node: Node, skill: str | None, hash: str | None, bar: Match | None) -> str:
    if bar or node.state != "online" or node.profile is None:
        return f"{node.name} is not for this agent" if bar else obstacle(node)
    if skill is None:
        return ""
    if node.profile.isolation != "staged":
        return f"{node.name} has no stage, which a skill needs"
    if hash not in node.profile.skills.values():
        return f"{node.name} {'has another version of' if skill in node.profile.skills else 'lacks'} {skill}"
    return ""
