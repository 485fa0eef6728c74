"""The client's side of a pathway's run. It tells the gateway no text that the skill itself does not hold."""

from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from interlock.effects.observe import THROUGH_LINK
from interlock.formats.hosts import plain_host
from interlock.gate.records import digest
from interlock.gate.remote.blind import built_in_guards, is_unseen, known_folder, veiled_host
from interlock.gate.remote.gateway import Gateway
from interlock.gate.remote.outline import Outline
from interlock.gate.remote.referral import Referral
from interlock.gate.remote.wire import Called, Effects, Frame, Passage, PathwayIntent, Reason
from interlock.gate.running.request import Request
from interlock.model.change import is_within
from interlock.model.decision import Match
from interlock.model.effect import UNKNOWN_TEXT, Effect
from interlock.model.report import Isolation
from interlock.policy.globs import Glob
from interlock.policy.rule import BUILT_IN_SOURCE, GATE_RULES, UNMATCHED
from interlock.sandbox.proxy.destination import is_public

_FIXED_TARGETS = (None, "created", "deleted", THROUGH_LINK)
_OWN_RULE = "on-the-client"


class _Veil(Frame, frozen=True):
    outline: Outline
    rules: set[str]
    """Those whose names may be told. The id of a remembered rule is made from what it allows."""

    def pack(self, effects: Iterable[Effect]) -> tuple[Effects, ...]:
        paths = [each.path for each in self.outline.effects if each.path]
        literal = {self.workspace, *(path for path in paths if not is_unseen(path))}
        starts = {*literal, *(known_folder(path) for path in paths if is_unseen(path))}
        folders = sorted(starts, key=len, reverse=True)
        targets = {*_FIXED_TARGETS, *(each.target for each in self.outline.effects)}
        tools = {each.tool for each in self.outline.effects}
        stand_ins: dict[str, str] = {}

        def veiled(path: str) -> str:
            """Numbered, so that rules can count them."""
            if path in literal:
                return path
            if path not in stand_ins:
                folder = next((each for each in folders if is_within(path, each)), "")
                stand_ins[path] = f"{folder}/{UNKNOWN_TEXT}{len(stand_ins) + 1}"
            return stand_ins[path]

        return super().pack(
            Effect(
                each.kind,
                each.path and veiled(each.path),
                each.traits,
                (),
                each.host and self.host(each.host),
                each.tool if each.tool in tools else None,
                each.target if each.target in targets else UNKNOWN_TEXT,
                each.reversible,
            )
            for each in effects
        )

    def host(self, host: str) -> str:
        """As the pathway declares it."""
        fitting = (each for each in self.outline.hosts if Glob(plain_host(each)).fits(plain_host(host)))
        return max(
            map(veiled_host, fitting), key=lambda each: (not is_unseen(each), len(each)), default=UNKNOWN_TEXT
        )

    def reasons(self, matches: Iterable[Match]) -> tuple[Reason, ...]:
        told = {each.rule if each.rule in self.rules else _OWN_RULE: each.verdict for each in matches}
        return tuple(
            Reason(rule=rule, verdict=verdict, reason="", effects=()) for rule, verdict in told.items()
        )

    def matches(self, reasons: Iterable[Reason]) -> tuple[Match, ...]:
        matches = super().matches(reasons)
        self.rules.update(each.rule for each in matches)
        return matches


class _Veiled(Referral):
    def __init__(self, gateway: "ForPathway", request: Request, task: str | None) -> None:
        super().__init__(gateway, request, task)
        built_in = (rule.id for rule in request.policy.rules if rule.source == BUILT_IN_SOURCE)
        self._called, place = gateway.called, request.place
        outline = gateway.outline(place.workspace)
        self._left_to_gateway = outline.question
        self._frame = self._veil = _Veil(
            place.workspace, place.user_home, outline, {UNMATCHED, *GATE_RULES, *built_in}
        )

    def _intent(self, effects: Sequence[Effect], isolation: Isolation) -> PathwayIntent:
        return PathwayIntent(
            called=self._called,
            seal=self._sealed(digest([self._seal, self._called])),
            # The gateway has the others from its own copy.
            effects=self._frame.pack(
                each for each in effects if "declared" not in each.traits and each.kind != "skill.run"
            ),
            guards={id: rule.verdict for id, rule in built_in_guards(self._request.policy).items()},
            task=self._task,
            user=self._user,
            dry_run=self._request.dry_run,
        )

    def dial(self, host: str, port: int | None, addresses: Sequence[str] | None) -> Passage:
        if not is_unseen(told := self._veil.host(host)):
            return super().dial(told, None, addresses)
        passage = super().dial(told, None, None if addresses is None else ())
        # Any other address needs a rule of the gateway's that spells it out, and the gateway has seen none.
        return replace(passage, addresses=tuple(filter(is_public, addresses or ())))


class ForPathway(Gateway):
    def __init__(self, gateway: Gateway, called: Called, outline: Callable[[str], Outline]) -> None:
        """`outline` takes the workspace."""
        super().__init__(gateway.line, gateway.token_file)
        self.called, self.outline = called, outline

    def referral(self, request: Request, task: str | None) -> Referral:
        return _Veiled(self, request, task)
