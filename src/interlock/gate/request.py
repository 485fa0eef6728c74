"""A command on its way through the pipeline."""

from collections.abc import Sequence

from msgspec import Struct

from interlock.effects.predict import Prediction
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.action import Action
from interlock.policy import Policy


class Request(Struct, frozen=True):
    home: Home
    place: Place
    policy: Policy
    id: str
    action: Action
    prediction: Prediction
    """For a staged run."""
    argv: Sequence[str]
    """What really starts: the action's own words, or a shell with its script."""
    side_channel: int | None

    @property
    def dry_run(self) -> bool:
        return "dry_run" in (self.action.args or {})

    @property
    def unconfined(self) -> bool:
        return "unconfined" in (self.action.args or {})
