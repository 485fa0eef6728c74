"""Reads the values that several tables of a policy file share: words, names and patterns."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import TypeVar

from interlock.formats.hosts import plain_host
from interlock.model.approval import OPERATOR
from interlock.model.effect import KINDS, TRAITS
from interlock.policy.globs import Glob
from interlock.policy.matching import Patterns
from interlock.policy.profile import PREFIX
from interlock.policy.rule import GATE_RULES, TASK, UNMATCHED
from interlock.policy.source import Spot

P = TypeVar("P")
Words = str | tuple[str, ...]


def listed(words: Words) -> tuple[str, ...]:
    return (words,) if isinstance(words, str) else words


@lru_cache(maxsize=256)
def set_of(words: Words) -> frozenset[str]:
    """Shared between rules, since even an empty set takes 216 bytes."""
    return frozenset(listed(words))


def check_known(spot: Spot, what: str, word: str, known: Collection[str]) -> None:
    if word not in known:
        raise spot.unknown(what, word, known)


def check_id(spot: Spot, what: str, id: str) -> None:
    if id in GATE_RULES or id in (UNMATCHED, TASK, "unconfined") or id.startswith(PREFIX):
        message = f"{id!r} cannot be a {what}'s id, since Interlock gives verdicts under that name"
        raise spot.at("id").error(message, "Choose another.")
    if not id.strip() or not id.isprintable():
        raise spot.at("id").error(f"{id!r} cannot be a {what}'s id", "Choose a name such as 'no-deploys'.")


def check_approvers(spot: Spot, names: tuple[str, ...]) -> set[str]:
    """Returns them in lower case."""
    seen = set()
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,99}", name):
            hint = f"List names from `interlock agent list`, or {OPERATOR!r}. Patterns are not taken."
            raise spot.error(f"{name!r} cannot be an approver's name", hint, near=name)
        if name.lower() in seen:
            raise spot.error(f"{name!r} is named twice", "One person counts once, so remove one.", near=name)
        seen.add(name.lower())
    return seen


def read_patterns(
    spot: Spot, key: str, words: Words | None, build: Callable[[str], P], everything: str = "*"
) -> Patterns[P] | None:
    if words is None:
        return None
    if words == ():
        raise spot.at(key).error(f"{key!r} is an empty list", "Add a pattern, or remove the key.")
    include: list[P] = []
    exclude: list[P] = []
    for word in listed(words):
        text = word.removeprefix("!")
        try:
            if not text:
                raise ValueError("it is empty")
            # A no-break space pasted from a web page would leave a deny rule that never matches.
            if not text.replace("\t", "").replace("\n", "").isprintable():
                raise ValueError("it holds an invisible character; retype it, or write ? in its place")
            (include if text == word else exclude).append(build(text))
        except ValueError as error:
            message = f"{word!r} cannot be a {key} pattern: {error}"
            raise spot.at(key).error(message, "Correct the pattern.", near=word) from None
    return Patterns(tuple(include or [build(everything)]), tuple(exclude))


def host_glob(text: str) -> Glob:
    if "/" in text or text.count(":") == 1:
        raise ValueError("it must be a name or address alone, with no scheme, port or path")
    return Glob(plain_host(text))


@lru_cache(maxsize=256)
def _fits_a_kind(text: str) -> bool:
    return any(map(Glob(text).fits, KINDS))


def kind_glob(spot: Spot, text: str) -> Glob:
    if not _fits_a_kind(text):
        raise spot.at("effect").unknown("effect kind", text, KINDS)
    return Glob(text)


def read_traits(spot: Spot, key: str, words: Words) -> frozenset[str]:
    for word in listed(words):
        check_known(spot.at(key), "trait", word, TRAITS)
    return set_of(words)
