"""What a library holds and whether it is sound, and how a client's compares with its gateway's."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.skills import library, prices
from interlock.skills.library import Pinned
from interlock.skills.library.pins import hashes
from interlock.skills.skill import Price

Standing = Literal["verified", "unknown", "drifted", "absent"]
Side = Literal["client", "gateway", "both", "version"]


class Entry(Struct, frozen=True):
    """A pinned skill. `drift` says how its copy differs from its pin, if it does."""

    name: str
    hash: str
    pathways: list[str]
    drift: str | None = None
    prices: dict[str, Price] = {}
    """By pathway."""


class Catalogue(Struct, frozen=True):
    skills: list[Entry]


class Comparison(Struct, frozen=True):
    name: str
    status: Standing
    """The gateway lacks what is `unknown`, and the client what is `absent`."""
    side: Side | None
    """Of a drift. With `version`, both copies are sound."""
    hash: str | None
    gateway_hash: str | None
    problem: str


def survey(home: Home) -> Iterator[tuple[Entry, Pinned | None]]:
    """Each skill, with its pin if it is sound."""
    for name, hash in hashes(home).items():
        pathways: list[str] = []
        try:
            pathways += (pinned := library.find(home, name)).skill.pathways
            library.verify(pinned)
        except library.UnknownSkillError:
            continue  # removed meanwhile
        except library.DriftError as error:
            yield Entry(name, hash, pathways, str(error)), None
        else:
            yield Entry(name, hash, pathways, prices=prices.of(pinned.skill)), pinned


def catalogue(home: Home) -> Catalogue:
    return Catalogue([entry for entry, _ in survey(home)])


def compare(client: Catalogue, gateway: Catalogue) -> list[Comparison]:
    ours, theirs = ({each.name: each for each in side.skills} for side in (client, gateway))
    return [_compare(name, ours.get(name), theirs.get(name)) for name in sorted(ours | theirs)]


def _compare(name: str, ours: Entry | None, theirs: Entry | None) -> Comparison:
    def found(status: Standing, side: Side | None = None, problem: str = "") -> Comparison:
        return Comparison(
            name, status, side, ours.hash if ours else None, theirs.hash if theirs else None, problem
        )

    here, there = ours and ours.drift, theirs and theirs.drift
    if here and there:
        return found("drifted", "both", f"here, {here}; on the gateway, {there}")
    if here or there:
        return found("drifted", "client" if here else "gateway", here or there or "")
    if ours is None:
        return found("absent", None, "only the gateway has it")
    if theirs is None:
        return found("unknown", None, "the gateway has no skill of this name")
    if ours.hash != theirs.hash:
        return found("drifted", "version", "both copies are sound, but they are different versions")
    return found("verified")


def require_sound(home: Home) -> None:
    """For a gateway that is about to start. It reads every byte."""
    if problems := list(library.problems(home)):
        raise InterlockError(
            f"the gateway does not start, because {'; and '.join(map(str, problems))}", hint=problems[0].hint
        )
