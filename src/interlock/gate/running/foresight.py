"""What is judged before a command runs, on this machine or by a gateway."""

from collections.abc import Sequence

from msgspec.structs import replace

from interlock.model.decision import Match
from interlock.model.effect import Effect

UNCONFINED = Match(
    "unconfined",
    "ask",
    "This would run outside the sandbox, with your rights, and undo would not cover it.",
    (),
)
_WRITES = ("file.create", "file.modify", "file.delete", "git.update", "git.remove_history", "git.set_program")


def beyond_the_stage(effects: Sequence[Effect]) -> list[Effect]:
    """The predicted effects that matter before a staged run. What the stage takes is judged afterwards."""
    return [
        replace(effect, traits=effect.traits | {trait}) if (trait := _trait_on_a_stage(effect)) else effect
        for effect in effects
        if effect.kind not in _WRITES or effect.traits & {"outside", "vital"}
    ]


def as_if_staged(effects: Sequence[Effect]) -> list[Effect]:
    """What a staged run would record, before and afterwards, if the prediction came true."""
    taken = (each for each in effects if each.kind in _WRITES and not each.traits & {"outside", "vital"})
    seen = (replace(each, argv=(), traits=each.traits | {"observed"}) for each in taken)
    return [*beyond_the_stage(effects), *seen]


def _trait_on_a_stage(effect: Effect) -> str | None:
    if effect.kind == "process.exec":
        return "staged"
    if effect.kind == "secret.read":
        # The sandbox hides the user's credentials, but none of the project's own files.
        return "confined" if effect.path is None or "outside" in effect.traits else None
    return "confined" if effect.kind in (*_WRITES, "net.connect", "unknown") else None


def unstaged(effects: Sequence[Effect]) -> list[Effect]:
    """Something runs even where the text names no program, and a profile must hear that no stage holds it."""
    has_program = any(effect.kind == "process.exec" and "wrapper" not in effect.traits for effect in effects)
    return [*effects, *[Effect("process.exec", argv=("bash",))] * (not has_program)]
