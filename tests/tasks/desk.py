"""A real gate in this process, with an operator who hands out tasks."""

from interlock.gate import tasks
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.identity.agents import Principal
from interlock.gate.place import Place
from interlock.model.proposal import Claim, Conclusion, Proposal
from interlock.model.scope import Scope

POLICY = """
[[rule]]
id = "everyday"
verdict = "allow"
tool = ["free", "read", "send"]

[[rule]]
id = "careful"
verdict = "ask"
tool = "deploy"
"""
READ, SEND = {"tool": "read", "claims": ["data.read"]}, {"tool": "send", "claims": ["data.send"]}


class Desk:
    def __init__(self, project):
        project.policy(POLICY)
        self.project, self.place = project, Place.of(str(project.path), project.env)
        self.home = Home.of(self.place)

    def task(self, agent="bot", *, by=None, **terms):
        scope = {name: tuple(terms.pop(name)) for name in Scope.__struct_fields__ if name in terms}
        budgets = {name: terms.pop(name) for name in tasks.Budgets.__struct_fields__ if name in terms}
        draft = tasks.Draft(agent=agent, scope=Scope(**scope), budgets=tasks.Budgets(**budgets), **terms)
        return tasks.create(self.home, self.place, draft, by=by and Principal(by, "agent")).id

    def door(self, agent="bot"):
        return Door(self.place, agent)

    def call(self, task, tool="free", *, agent="bot", claims=(), **args):
        effects = tuple(each if isinstance(each, Claim) else Claim(each) for each in claims)
        return self.door(agent).propose(Proposal(tool=tool, args=args, task=task, effects=effects))

    def says(self, *arguments, **options):
        """`allow`, or the verdict with its rules."""
        answer = self.call(*arguments, **options)
        return "allow" if answer.verdict == "allow" else " ".join([answer.verdict, *answer.rules])

    def finish(self, answer, *, ok=True, agent="bot"):
        assert answer.verdict == "allow", answer
        self.door(agent).conclude(answer.id, Conclusion(ok=ok))

    def approve(self, answer):
        review.approve(self.home, self.place, answer.id)

    def spent(self, task):
        return tasks.show(self.home, task).spent

    def edit(self, statement, *values):
        """As someone with the database but without the signing key could."""
        self.home.store.write(lambda tx: tx.execute(statement, values))
        self.home.switches.forget()
