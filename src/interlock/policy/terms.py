"""What a rule grants to the command that it matches."""

import re
from collections.abc import Mapping, Sequence
from typing import Final

from msgspec import Struct

from interlock.policy.matching import Place
from interlock.policy.source import Spot

SERVICES: Final = ("ssh-agent", "git-credentials", "gpg-agent")
SECRET_NAME: Final = r"[A-Za-z_][A-Za-z0-9_.-]{0,99}"


class Terms(Struct, frozen=True):
    secrets: Mapping[str, str] = {}
    """For each variable, the name of the secret that is its value."""
    secret_files: Mapping[str, str] = {}
    reach: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    outside: bool = False

    @property
    def variables(self) -> dict[str, str]:
        return {**self.secrets, **self.secret_files}


def read_terms(
    spot: Spot, place: Place, words: Mapping[str, Sequence[str]], reach: Sequence[str], *, outside: bool
) -> Terms | None:
    """`words` has the lists `secrets`, `secret_files` and `lend`."""
    lent = [place.expand(word) for word in words["lend"]]
    for word in lent:
        if word not in SERVICES and not (word.startswith("/") and word.isprintable()):
            raise spot.at("lend").unknown("thing to lend", word, (*SERVICES, "an absolute path"))
    terms = Terms(
        secrets=_variables(spot.at("secrets"), words["secrets"]),
        secret_files=_variables(spot.at("secret_files"), words["secret_files"]),
        reach=tuple(reach),
        services=tuple(word for word in lent if word in SERVICES),
        paths=tuple(word for word in lent if word not in SERVICES),
        outside=outside,
    )
    if len(terms.variables) != len(words["secrets"]) + len(words["secret_files"]):
        raise spot.error("two secrets go into one variable", 'Write one of them as "OTHER_VARIABLE=name".')
    if outside and terms != Terms(outside=True):
        raise spot.at("outside").error(
            "outside the sandbox, nothing can keep a secret or a loan to its hosts",
            "Remove 'outside', or the other grants: a program outside has your own logins.",
        )
    if "git-credentials" in terms.services and not reach:
        raise spot.at("lend").error("git-credentials needs its hosts", 'Add reach = ["github.com"].')
    return None if terms == Terms() else terms


def _variables(spot: Spot, words: Sequence[str]) -> dict[str, str]:
    variables = {}
    for word in words:
        variable, equals, name = word.partition("=")
        name = name if equals else variable
        if not (variable.isascii() and variable.isidentifier() and re.fullmatch(SECRET_NAME, name)):
            # The word is not repeated, since it may be a value that was pasted here by mistake.
            raise spot.error(
                "an entry is not a secret's name", 'Write "NAME", or "VARIABLE=name" for another variable.'
            )
        variables[variable] = name
    return variables
