"""What a client and its gateway say to each other about a run."""

import posixpath
from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from interlock.formats.secrets import scrub, scrub_script, scrub_words
from interlock.gate.records import pack_effects, unpack_effects
from interlock.gate.running.bounds import Bounds
from interlock.model.approval import Demand
from interlock.model.change import is_within
from interlock.model.decision import Match, Verdict
from interlock.model.effect import KINDS, TRAITS, Effect
from interlock.model.errors import ProposalError
from interlock.model.report import Isolation, Outcome

Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}\Z", max_length=64)]
Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Text = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*\Z")]
Folder = Annotated[str, Meta(max_length=4096, pattern=r"^/[^\x00]*\Z")]


class Effects(Effect, frozen=True):
    """One effect on each of `paths`, which start at the client's workspace, at `~/` or at `/`."""

    paths: tuple[str, ...] = ()


class Message(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Intent(Message, frozen=True, kw_only=True):
    """A bash `script` or an `argv` that the client is about to run. With `check`, nothing is recorded."""

    script: str | None = None
    argv: tuple[str, ...] = ()
    workspace: Folder
    home: Folder
    cwd: Folder
    isolation: Isolation
    seal: Digest
    """Stands for the exact command and the files that it names, so that an approval fits nothing else."""
    effects: tuple[Effects, ...] = ()
    task: Text | None = None
    user: Text | None = None
    dry_run: bool = False
    unconfined: bool = False
    stdin: Annotated[str, Meta(max_length=8192)] | None = None
    """What an approver reads of the input. The seal covers all of it."""
    has_unread_input: bool = False
    """If a rule asks, nothing is recorded and no approval is used: the client reads it and comes again."""
    check: bool = False


class Called(Message, frozen=True, kw_only=True):
    """A pathway of the skill with this `hash`, and the names of the inputs that have a value."""

    skill: Text
    pathway: Text
    hash: Digest
    inputs: Annotated[tuple[Text, ...], Meta(max_length=1024)] = ()


class PathwayIntent(Message, frozen=True, kw_only=True):
    """A pathway that the client is about to run on a stage. With `check`, nothing is recorded."""

    called: Called
    seal: Digest
    """Stands for the values and the files that they name, so that an approval fits nothing else."""
    effects: tuple[Effects, ...] = ()
    """In place of what the skill itself does not spell out, they have U+FFFC."""
    guards: Annotated[dict[Text, Verdict], Meta(max_length=1024)] = {}
    """The built-in rules by which the client judges the values."""
    task: Text | None = None
    user: Text | None = None
    dry_run: bool = False
    check: bool = False


class Staged(Message, frozen=True, kw_only=True):
    """What a command has changed. `stage` stands for the exact content, and `written` counts its bytes."""

    effects: tuple[Effects, ...]
    stage: Digest
    written: Count = 0
    user: Text | None = None


class Reason(Message, frozen=True, kw_only=True, omit_defaults=True):
    rule: str
    verdict: Verdict
    reason: str
    effects: tuple[Effects, ...]
    demand: Demand | None = None
    approved_by: tuple[str, ...] = ()


class Ruling(Message, frozen=True, kw_only=True):
    """For `ask`, `id` is the question, or empty if nobody can answer yet. For `allow`, it is the run."""

    id: Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")]
    verdict: Verdict
    reasons: tuple[Reason, ...]
    """With `allow`, those whose verdict is `ask` are what an approver has answered."""
    bounds: Bounds = Bounds()


class Dial(Message, frozen=True, kw_only=True):
    """A connection that the command wants. Before its name is looked up, it has no `addresses`."""

    host: Text
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    """A pathway's stays with the client."""
    addresses: Annotated[tuple[Text, ...], Meta(max_length=256)] | None = None
    user: Text | None = None


class Passage(Message, frozen=True, kw_only=True):
    """The connection may be made to `addresses`, unless there is a `refusal`."""

    refusal: str = ""
    addresses: tuple[str, ...] = ()
    answered: tuple[str, ...] = ()
    """The rules that an approver has answered."""


class Result(Message, frozen=True, kw_only=True):
    """How the run ended. `effects` and `written` are for changes that the gateway has not judged."""

    outcome: Outcome
    isolation: Isolation
    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    signal: Annotated[int, Meta(ge=1, le=64)] | None = None
    usage: tuple[Count, Count, Count, Count] | None = None
    reasons: tuple[Reason, ...] = ()
    effects: tuple[Effects, ...] = ()
    written: Count = 0


def clean(text: str) -> str:
    """Without secrets, and with escapes for the bytes that JSON cannot carry."""
    return _escaped(scrub(text))


def clean_script(script: str) -> str:
    return _escaped(scrub_script(script))


def _escaped(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def clean_words(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(_escaped, scrub_words(words)))


class Frame(Struct, frozen=True):
    """Translates between one machine's paths and those that travel."""

    workspace: str
    home: str

    def portable(self, path: str) -> str:
        for folder, start in ((self.workspace, "."), (self.home, "~")):
            if is_within(path, folder):
                return f"{start}/{path[len(folder) :].lstrip('/')}".rstrip("/")
        return path

    def local(self, path: str) -> str:
        if "\0" in path:
            raise ProposalError("a path holds a NUL", hint="Remove it.")
        if path.partition("/")[0] == "~":
            path = self.home + path[1:]
        return posixpath.normpath("/" + posixpath.join(self.workspace, path).lstrip("/"))

    def pack(self, effects: Iterable[Effect]) -> tuple[Effects, ...]:
        return tuple(
            replace(
                group,
                paths=tuple(clean(self.portable(path)) for path in group.paths),
                argv=clean_words(group.argv),
                host=group.host and clean(group.host),
                target=group.target and clean(group.target),
            )
            for group in msgspec.convert(pack_effects(effects), list[Effects])
        )

    def unpack(self, groups: Iterable[Effects]) -> list[Effect]:
        packed = []
        for group in groups:
            if group.kind not in KINDS or not group.traits.issubset(TRAITS):
                raise ProposalError(
                    f"the effect {group.kind[:80]!r} is of an unknown kind, or has an unknown trait",
                    hint="Use the same version of Interlock on the client and the gateway.",
                )
            paths = [self.local(path) for path in (*group.paths, *filter(None, [group.path]))]
            packed.append(msgspec.to_builtins(group) | {"paths": paths})
        return unpack_effects(packed)

    def reasons(self, matches: Iterable[Match]) -> tuple[Reason, ...]:
        return tuple(
            Reason(
                rule=each.rule,
                verdict=each.verdict,
                reason=clean(each.reason),
                effects=self.pack(each.effects if each.verdict != "allow" else ()),
                demand=each.demand,
                approved_by=each.approved_by,
            )
            for each in matches
        )

    def matches(self, reasons: Iterable[Reason]) -> tuple[Match, ...]:
        return tuple(
            Match(
                each.rule,
                each.verdict,
                each.reason,
                tuple(self.unpack(each.effects)),
                each.demand,
                each.approved_by,
            )
            for each in reasons
        )
