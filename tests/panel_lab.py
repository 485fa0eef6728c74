"""A home whose rules go to a panel of three, with a scripted server behind it."""

import time

from model_lab import Says

from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.outbox import waking
from interlock.gate.place import Place
from interlock.model.proposal import Proposal

YES = {"reason": "It is harmless.", "vote": "approve"}
NO = {"reason": "It ships to production.", "vote": "reject"}
NAMES = ("a", "b", "c")
MEMBERS = [f"panel:board:{name}" for name in NAMES]
DECIDES = 'panel = "board"\npanel_decides = true'


def rule(id="deploys", match='tool = "deploy"', more=DECIDES, verdict="ask"):
    return f'[[rule]]\nid = "{id}"\nverdict = "{verdict}"\n{match}\n{more}\n'


def board(server, more=""):
    members = ", ".join(
        f'{{name = "{n}", model = "{n}", angle = "Is it fine for {n}{n}{n}?"}}' for n in NAMES
    )
    return "".join(map(server.table, NAMES)) + f"[panel.board]\nquorum = 2\nmembers = [{members}]\n{more}\n"


def votes(*replies):
    return lambda asked: replies[NAMES.index(asked.model)]


def slowly(answer, seconds=0.3):
    return lambda asked: Says(answer, after=seconds)


class Lab:
    def __init__(self, project, server):
        self.project, self.server = project, server
        self.place = Place.of(str(project.path), project.env)
        server.play([YES])
        self.policy(rule())
        waking.mute(self.place.state)

    @property
    def home(self):
        return Home.of(self.place)

    def policy(self, *rules, more=""):
        time.sleep(0.02)  # A file's time can lag by a tick of the kernel's clock.
        self.project.policy(board(self.server, more) + "".join(rules))

    def door(self, agent="bot"):
        return Door(self.place, agent)

    def deploy(self, to="qa", agent="bot", **more):
        return self.door(agent).propose(Proposal(tool="deploy", args={"to": to}, **more))

    def records(self, id, kind):
        return [each for each in self.home.ledger.of_action(id) if each.kind == kind]

    def finding(self, id):
        (record,) = self.records(id, "finding")
        return record.fields["finding"]

    def question_of(self, answer):
        return self.records(answer.id, "decision")[0].fields["approval"]

    def approve(self, id, **options):
        return review.approve(self.home, self.place, id, **options)

    def reject(self, id):
        review.reject(self.home, id)
