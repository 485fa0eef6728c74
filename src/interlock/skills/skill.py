"""A skill as plain data: what the library stores as JSON, and all that a run reads of it.

A declared path, a product, a check's path and a value of `environment` can name an input as `${NAME}`.
The last can name the two variables below as well. Paths start at the root of the workspace.
"""

from typing import Any, Literal

from msgspec import Struct

from interlock.model.errors import InterlockError
from interlock.skills.blueprint.data import Blueprint

# The variables that every step gets beside its inputs. Both are absolute paths.
WORKSPACE = "INTERLOCK_WORKSPACE"
FOLDER = "INTERLOCK_SKILL_DIR"

InputType = Literal["string", "integer", "number", "boolean", "path", "choice"]


class SkillError(InterlockError):
    """A skill cannot be used."""


class InputError(InterlockError):
    """What was given to a pathway is not what it takes."""


class _Data(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Defaults are left out, so that a new field does not change the hash of a stored skill."""


class Input(_Data, frozen=True):
    """A value that a pathway takes. Its steps find it in the variable of the same name."""

    type: InputType = "string"
    description: str = ""
    optional: bool = False  # true also where there is a default
    default: str | None = None  # as a step would see it
    pattern: str = ""  # RE2, to match the whole value
    minimum: int | float | None = None
    maximum: int | float | None = None
    choices: tuple[str, ...] = ()


class Step(_Data, frozen=True):
    """A file of the skill to run, as `[*interpreter, FOLDER/path]`: it needs no execute bit."""

    path: str
    interpreter: tuple[str, ...] = ()  # empty for a program that the kernel starts by itself


class Check(_Data, frozen=True):
    """What must be true of a file after the steps, or else a script that must then succeed."""

    path: str = ""  # empty for what the steps printed on standard output
    exists: bool = True
    not_empty: bool = False
    contains: tuple[str, ...] = ()
    pattern: str = ""  # RE2, to be found anywhere
    is_json: bool = False
    json: Any = None  # objects match by subset, arrays by prefix, the rest by equality
    script: Step | None = None


class Case(_Data, frozen=True):
    """A test of a pathway, run in a scratch workspace."""

    name: str = ""
    fixture: str = ""  # a folder of the skill, whose contents the workspace starts with
    setup: tuple[str, ...] = ()  # shell lines, run in the workspace first
    inputs: dict[str, str] = {}
    secrets: dict[str, str] = {}  # stand-in values, by variable
    expect: tuple[Check, ...] = ()
    fails: bool = False  # it passes only if the inputs are refused, or a step or check fails
    skip: str = ""  # the reason
    requires: tuple[str, ...] = ()  # programs without which it is skipped
    probes: tuple[str, ...] = ()  # shell lines: it is skipped when one fails
    needs: tuple[str, ...] = ()  # probes that are tried only after it has failed


class Metered(_Data, frozen=True):
    """Rates for what the executor measures. Together they come to `cap` at most."""

    cap: str
    second: str = "0"  # of the steps' wall-clock time
    megabyte: str = "0"  # 1,000,000 bytes of files with new content
    request: str = "0"  # a connection that the proxy lets through


class Tokens(_Data, frozen=True):
    """Rates for a million model tokens. Together they come to `cap` at most."""

    cap: str
    input: str = "0"
    output: str = "0"


class Price(_Data, frozen=True):
    """What one run costs. Each amount is a plain decimal, and may be finer than a minor unit."""

    amount: str  # the fee
    vendor: str
    currency: str = ""  # ISO 4217. Where the file names none, the pin takes that of `[money]`
    metered: Metered | None = None
    tokens: Tokens | None = None


class Ancestor(_Data, frozen=True):
    """A skill that this one builds on, as it was when this one was pinned."""

    name: str
    author: str  # empty if it names none
    generation: int  # 1 for a parent


class Pathway(_Data, frozen=True):
    """One fixed way to do one job."""

    summary: str = ""
    inputs: dict[str, Input] = {}
    steps: tuple[Step, ...] = ()
    requires: tuple[str, ...] = ()
    reads: tuple[str, ...] | None = None  # globs; None for the whole workspace
    writes: tuple[str, ...] = ()  # globs, beside the products
    hosts: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # "NAME" or "VARIABLE=name", as in a rule
    optional_secrets: tuple[str, ...] = ()  # likewise, but one that is not stored is left unset
    produces: tuple[str, ...] = ()  # paths, never globs
    checks: tuple[Check, ...] = ()
    destructive: bool = False
    timeout: float | None = None  # seconds, for all steps together
    cases: tuple[Case, ...] = ()
    price: Price | None = None
    environment: dict[str, str] = {}  # variables that the skill sets, and no caller can
    folders: tuple[str, ...] = ()  # made in the workspace before the first step

    @property
    def scripts(self) -> tuple[Step, ...]:
        """All that a run starts, in order: the steps, then the checking scripts."""
        return self.steps + tuple(check.script for check in self.checks if check.script)


class Skill(_Data, frozen=True):
    """Pathways under one name."""

    name: str
    description: str = ""
    pathways: dict[str, Pathway] = {}
    blueprint: Blueprint | None = None
    author: str = ""  # the account that is paid when a descendant runs
    parents: tuple[str, ...] = ()  # the names under `ancestors` in skill.toml
    ancestors: tuple[Ancestor, ...] = ()  # those and theirs, filled in by the pin

    def pathway(self, name: str) -> Pathway:
        """Raises SkillError if there is none of that name."""
        if not name:
            raise SkillError(
                f"name a pathway of {self.name}",
                hint=f"Write {self.name}/PATHWAY, with one of: {', '.join(self.pathways)}.",
            )
        if name not in self.pathways:
            from difflib import get_close_matches

            near = "".join(f"Did you mean {each}? " for each in get_close_matches(name, self.pathways, 1))
            raise SkillError(
                f"the skill {self.name} has no pathway {name[:100]!r}",
                hint=f"{near}It has: {', '.join(self.pathways) or 'none'}.",
            )
        return self.pathways[name]
