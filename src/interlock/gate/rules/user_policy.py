"""Adds rules to the end of the user's policy, leaving the rest of the file as it is."""

from msgspec import Struct

from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import read_policy
from interlock.gate.rules.user_files import read, rewrite, unchanged
from interlock.model.errors import PolicyError
from interlock.policy import Policy, Source


class Trial(Struct, frozen=True):
    """The file before and after, and the policy that would then be in force."""

    old: str | None
    new: str
    policy: Policy


def path_of(home: Home) -> str:
    return f"{home.path}/policy.toml"


def try_out(home: Home, place: Place, rules: str) -> Trial:
    """Changes nothing. Raises if the file could not be written, or would not load."""
    if old := read(path := path_of(home)):
        rules = ("\n" if old.endswith("\n") else "\n\n") + rules
        rules = old + (rules.replace("\n", "\r\n") if "\r\n" in old else rules)
    unchanged(path, old)
    try:
        return Trial(
            old, rules, read_policy(home, place, Source(path, rules.encode(errors="surrogateescape")))
        )
    except PolicyError as error:
        raise PolicyError(
            f"with these rules, your policy would not load: {error}",
            hint="It has not been changed. Add them by hand.",
        ) from None


def append(home: Home, place: Place, rules: str) -> None:
    """Interlock's own writers take turns. An editor's save meanwhile makes this fail."""
    with home.locked(path := path_of(home)):
        trial = try_out(home, place, rules)
        rewrite(path, trial.old, trial.new)
