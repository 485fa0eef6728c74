"""A gate for tests, where one program plays both the agent and the person."""

import os
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from msgspec.structs import replace

from interlock.gate.approvals import review
from interlock.gate.home import Home
from interlock.gate.outbox import waking
from interlock.gate.reading import history
from interlock.gate.rules.policies import policy_for
from interlock.model.proposal import Status
from interlock.sdk.gate import AsyncGate, Gate
from interlock.sdk.local import Local


class ThrowawayGate(Gate):
    """Keeps all that it has in `folder`. Use it in a `with` block."""

    def __init__(self, folder: Path, agent: str = "test") -> None:
        self.home, self.workspace = folder / "home", folder / "workspace"
        self.workspace.mkdir(parents=True)
        # No task, since one that the developer's shell names does not exist here.
        super().__init__(agent, home=self.home, workspace=self.workspace, task="")
        assert isinstance(self._door, Local)
        self._place = self._door.place
        pinned = {**self._launch.pinned, "INTERLOCK_NO_DAEMON": "1"}
        self._launch = replace(self._launch, pinned=pinned)
        self._patches = ExitStack()
        waking.mute(Home.of(self._place).path)  # The policy under test may name real receivers.

    def set_policy(self, policy: str | os.PathLike[str]) -> None:
        """TOML text, or the path of a file. One with a mistake raises `PolicyError` here."""
        data = policy.encode() if isinstance(policy, str) else Path(policy).read_bytes()
        (self.home / "policy.toml").write_bytes(data)
        home = Home.of(self._place)
        home.switches.renew()
        policy_for(home, self._place)

    def approve(self, id: str, *, by: str | None = None, confirm: str | None = None) -> None:
        """`by` is one of a rule's approvers, who need not be registered here."""
        review.approve(Home.of(self._place), self._place, id, by=by, confirm=confirm)

    def reject(self, id: str, note: str = "") -> None:
        review.reject(Home.of(self._place), id, note)

    def pending(self) -> list[str]:
        """The ids that await a person, oldest first."""
        return [row.id for row in review.pending(Home.of(self._place))]

    def history(self) -> list[Status]:
        """Of every action, oldest first."""
        return [story.status for story in history.stories(Home.of(self._place))][::-1]

    def stand_in_for(self, gate: Gate | AsyncGate, *, agent: str | None = None) -> None:
        """Until this gate is closed, the program's own `gate` and the tools that it has use this home.

        The agent's name is kept, unless only a gateway knows it.
        """
        agent = agent or gate._launch.flags.get("agent") or self._launch.flags["agent"] or ""
        door = Local(self._place, agent)
        launch = replace(self._launch, flags={"agent": agent})
        for owner, members in (
            (gate, {"_door": door, "_remote": None, "_launch": launch}),
            (gate._blocking, {"door": door}),
            (gate._awaiting, {"door": door}),
            (gate._compensations, {"folder": self._compensations.folder}),
        ):
            for name, value in members.items():
                self._patches.enter_context(patch.object(owner, name, value))

    def close(self) -> None:
        self._patches.close()
        if self.home.exists():
            Home.of(self._place).store.close()
