"""Predicts an action's effects from its text."""

from msgspec import Struct

from interlock.effects.shell.context import Context, Files
from interlock.model.action import Action
from interlock.model.effect import Effect

__all__ = ["Context", "Files", "Prediction", "predict"]


class Prediction(Struct, frozen=True):
    effects: tuple[Effect, ...]
    named: frozenset[str]
    """The paths that the text gives literally, to a command that may change them."""
    mentioned: frozenset[str]
    """`named`, and the paths that are only read, sourced or run."""


def predict(action: Action, context: Context) -> Prediction:
    if action.script is None:
        effect = Effect("process.exec", argv=action.argv)
    else:
        effect = Effect("unknown", target="a script")
    return Prediction((effect,), frozenset(), frozenset())
