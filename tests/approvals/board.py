"""A real gate in this process, with three registered approvers."""

import json

from interlock.gate import actions, approvals
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.place import Place
from interlock.model.proposal import Proposal

TWO_OF_THREE = {"approvers": ["ann", "ben", "cy"], "quorum": 2}
INVOICE = {"to": "billing@example.com", "amount": 30}


def ask(id="money", **keys):
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in {"id": id, "verdict": "ask", **keys}.items())
    return "[[rule]]\n" + "".join(lines)


class Board:
    def __init__(self, project, policy):
        self.project, self.place = project, Place.of(str(project.path), project.env)
        project.policy(policy)
        self.home = Home.of(self.place)
        for name in TWO_OF_THREE["approvers"]:
            agents.add(self.home, self.place, name, "approver")

    def call(self, tool="send_invoice", agent="bot", **args):
        return Door(self.place, agent).propose(Proposal(tool=tool, args=args or INVOICE))

    def yes(self, id, *names, excepted=(), **options):
        """Each types the name that is asked for. Returns whether the last has completed the quorum."""
        for name in names:
            options.setdefault("confirm", self.ballot(id).confirm)
            counted = review.approve(self.home, self.place, id, excepted, by=name, **options)
        return counted.complete

    def ballot(self, id, *terms):
        return approvals.state_of(self.home, self.home.find(id), *terms, place=self.place)

    def state(self, id):
        return self.home.find(id).state

    def kinds(self, id):
        return [record.kind for record in self.home.ledger.of_action(id)]

    def age(self, seconds):
        """As if that long had passed."""

        def shift(tx):
            for table, column in (("votes", "created"), ("agents", "created"), ("actions", "expires")):
                tx.execute(f"UPDATE {table} SET {column} = {column} - ?", (1000 * seconds,))

        self.home.store.write(shift)

    def pending(self):
        return actions.select(self.home.store, "state IN ('asked', 'held')")
