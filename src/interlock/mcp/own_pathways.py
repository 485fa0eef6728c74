"""Pathways as tools of Interlock's own server: one each, or a pair that lists and runs them."""

import hashlib
import json
import re
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from interlock.gate.calls.door import Door
from interlock.gate.rules.policies import policy_for
from interlock.mcp.own_tools import TOOLS, Arguments, Caller, Ran, Result, Tool, carry_out
from interlock.model.errors import InterlockError, ProposalError
from interlock.model.report import Cost, Product, StepResult
from interlock.policy import Policy
from interlock.sdk.run import PathwayCall, printable_products
from interlock.skills import describe, inputs
from interlock.skills.library.pins import hashes
from interlock.skills.offers import Offer, offers

_LONGEST_NAME = 44
"""Hosts put up to 20 characters before it, and models take 64 in all."""
_PLAIN = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*/[a-z0-9]+(-[a-z0-9]+)*")
_LONGEST_TEXT = 400
_PAGE = 20
_SECONDS = 3600
_AFTERWARDS = "If the outcome is `asked`, call again after approval. If it is `held`, do not call again."


def tool_name(name: str) -> str:
    """It depends on no other pathway, and stays distinct where a host folds case or turns `-` into `_`.

    The server's other tools have no `__`, a plain name has one, and any other name has two.
    """
    if _PLAIN.fullmatch(name) and len(name) < _LONGEST_NAME:
        return name.replace("/", "__")
    skill, pathway = (re.sub("[^a-z0-9]+", "_", part.lower()) for part in name.rsplit("/", 1))
    pathway = pathway[:17].strip("_") or "x"
    skill = skill.lstrip("_0123456789")[: _LONGEST_NAME - 16 - len(pathway)].strip("_") or "x"
    return f"{skill}__{pathway}__{hashlib.sha256(name.encode()).hexdigest()[:12]}"


class RanPathway(Ran, frozen=True):
    steps: Annotated[list[StepResult], Meta(description="How each step that started has ended.")]
    products: list[Product]


class RanPriced(RanPathway, frozen=True):
    cost: Cost | None = None


def _run(offer: Offer, caller: Caller, given: Mapping[str, Any], *, dry_run: bool = False) -> Ran:
    workspace = caller.door.place.workspace
    call = PathwayCall(offer.name, inputs.validate(offer.pathway, given, workspace, workspace))
    seconds = _SECONDS + (offer.pathway.timeout or 0)
    report, ran = carry_out(caller, workspace, call, seconds, dry_run=dry_run)
    told = RanPathway(**asdict(ran), steps=list(report.steps), products=printable_products(report.products))
    return RanPriced(**asdict(told), cost=report.cost) if offer.pathway.price else told


def _summary(offer: Offer) -> str:
    return (offer.pathway.summary or offer.about)[:_LONGEST_TEXT] + describe.cost(offer.pathway)


def _tool(offer: Offer) -> Tool:
    pathway = offer.pathway
    warning = "It is destructive, so a person is asked first. " * pathway.destructive
    return Tool(
        offer.name,
        f"{_summary(offer)} {warning}{_AFTERWARDS}".lstrip(),
        inputs.schema(pathway),
        RanPriced if pathway.price else RanPathway,
        partial(_run, offer),
        only_reads=False,
        hints={"destructiveHint": pathway.destructive, "openWorldHint": bool(pathway.hosts)},
    )


class Search(Arguments, frozen=True):
    words: Annotated[str, Meta(max_length=1000, description="Each must be in its name or description.")] = ""
    offset: Annotated[int, Meta(ge=0, description="How many to skip.")] = 0


class Described(Struct, frozen=True):
    pathway: str
    summary: str
    destructive: bool
    inputs: Annotated[dict[str, Any], Meta(description="A JSON Schema.")]


class Found(Result, frozen=True):
    pathways: list[Described]
    total: int
    next_offset: int | None

    def text(self) -> str:
        lines = [
            f"{each.pathway}{' (destructive)' * each.destructive}: {each.summary} {json.dumps(each.inputs)}"
            for each in self.pathways
        ]
        more = f" For more, give offset {self.next_offset}, or more words." * bool(self.next_offset)
        return "\n".join([f"{len(lines)} of {self.total}.{more}", *lines])


def _search(offered: Sequence[Offer], caller: Caller, given: Search) -> Found:
    words, end = given.words.casefold().split(), given.offset + _PAGE
    found = [
        each
        for each in offered
        if all(word in f"{each.name} {each.pathway.summary} {each.about}".casefold() for word in words)
    ]
    page = [
        Described(each.name, _summary(each), each.pathway.destructive, inputs.schema(each.pathway))
        for each in found[given.offset : end]
    ]
    return Found(page, len(found), end if end < len(found) else None)


class Choice(Arguments, frozen=True):
    pathway: Annotated[str, Meta(description="SKILL/PATHWAY, as `list_pathways` gave it.")]
    inputs: Annotated[dict[str, Any], Meta(description="By name, as its schema says.")] = field(
        default_factory=dict
    )
    dry_run: Annotated[bool, Meta(description="List what would change, and land nothing.")] = False


def _run_chosen(offered: Sequence[Offer], caller: Caller, given: Choice) -> Ran:
    for offer in offered:
        if offer.name == given.pathway:
            return _run(offer, caller, given.inputs, dry_run=given.dry_run)
    raise ProposalError("no such pathway is offered to you", hint="Find its name with `list_pathways`.")


def _pair(offered: Sequence[Offer]) -> dict[str, Tool]:
    return {
        "list_pathways": Tool(
            "Find a pathway",
            f"Search {len(offered):,} pathways: tested ways to do a job. It gives their names and inputs.",
            Search,
            Found,
            partial(_search, offered),
            only_reads=True,
        ),
        "run_pathway": Tool(
            "Run a pathway",
            f"Run a pathway that `list_pathways` has found. {_AFTERWARDS}",
            Choice,
            RanPriced if any(each.pathway.price for each in offered) else RanPathway,
            partial(_run_chosen, offered),
            only_reads=False,
            hints={"destructiveHint": any(each.pathway.destructive for each in offered)},
        ),
    }


class Toolbox:
    """One agent's tools, as the library and the policy stand. Safe to share between threads."""

    def __init__(self, door: Door, task: str | None) -> None:
        self._door, self._task = door, task
        self._lock = threading.Lock()
        self._made_from: object = None
        self._tools = TOOLS

    def tools(self, *, afresh: bool = False) -> dict[str, Tool]:
        """The same object until a pin or the policy changes. `afresh` also looks at the skills' files."""
        with self._lock:
            try:
                home = self._door.home
                policy = policy_for(home, self._door.place)
                if (now := (hashes(home), policy.hash)) != self._made_from or afresh:
                    self._tools, self._made_from = self._make(policy), now
            except (InterlockError, OSError):
                # A call says what is wrong. A host would drop a server that cannot list its tools.
                self._made_from = None
            return self._tools

    def _make(self, policy: Policy) -> dict[str, Tool]:
        settings = policy.settings.skills
        is_confined = any(profile.needs_skill for profile in policy.profiles_of(self._door.agent))
        usual = {"status": TOOLS["status"]} if is_confined else TOOLS
        only_leaves_out = all(pattern.startswith("!") for pattern in settings.offer)
        offered = offers(self._door, self._task, (*settings.offer, *["*"] * only_leaves_out))
        names = {tool_name(offer.name): offer for offer in offered}
        if len(offered) > settings.most_tools or len(names) < len(offered):
            return usual | _pair(offered)
        return usual | {name: _tool(offer) for name, offer in names.items()}
