"""The door of a gate that is embedded in this process."""

from typing import Literal

from interlock.gate import tasks
from interlock.gate.calls import compensate
from interlock.gate.calls.compensate import Compensation, Step
from interlock.gate.calls.door import Door
from interlock.gate.identity.agents import Principal
from interlock.gate.receipts import receipt_of
from interlock.model.receipt import Receipt


class Local(Door):
    """Adds what a gateway offers besides its door, under the names that `Remote` has for it."""

    def receipt(self, id: str) -> Receipt:
        return receipt_of(self.home, self.own(id).id)

    def compensate(self, id: str, step: Step) -> Compensation:
        return compensate.take(self, id, step)

    def compensations(self, state: Literal["offered", "requested"]) -> list[Compensation]:
        return compensate.listing(self, state)

    def create_task(self, draft: tasks.Draft) -> tasks.View:
        return tasks.create(self.home, self.place, draft, by=Principal(self.agent, "agent"))

    def show_task(self, id: str) -> tasks.View:
        return tasks.show(self.home, id, by=Principal(self.agent, "agent"))

    def close_task(self, id: str) -> tasks.View:
        return tasks.close(self.home, id, by=Principal(self.agent, "agent"))
