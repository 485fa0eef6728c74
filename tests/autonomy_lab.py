"""Makes an agent's history through the real gate."""

from interlock.autonomy.assess import assess
from interlock.gate.approvals import review
from interlock.gate.calls.door import Door
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.model.proposal import Conclusion, Proposal

SETTINGS = "[autonomy]\napprovals = 3\nwindow = 2\n"
POLICY = f"""{SETTINGS}
[[rule]]
id = "deploy"
verdict = "ask"
tool = "deploy"
promotable = true

[[rule]]
id = "tee"
verdict = "ask"
command = "tee"

[[rule]]
id = "reports"
verdict = "ask"
path = "reports/**"
effect = ["file.create", "file.modify"]
"""
ASKED = "echo ok | tee -a log.txt"
"""`tee` asks about it before the run."""
HELD = "mkdir -p reports; echo ok >> reports/daily.txt"
"""`reports` holds its stage."""


class Lab:
    """Tool calls, under the rule `deploy`, take a millisecond or so. Commands run in the sandbox."""

    def __init__(self, project, policy=POLICY, agent="bot"):
        project.policy(policy)
        self.project, self.agent = project, agent
        self.place = Place.of(str(project.path), project.env)

    @property
    def home(self):
        return Home.of(self.place)

    def door(self, agent=None):
        return Door(self.place, agent or self.agent)

    def propose(self, agent=None, tool="deploy", **args):
        return self.door(agent).propose(Proposal(tool=tool, args=args or {"to": "staging"}))

    def approve(self, id, *excepted):
        review.approve(self.home, self.place, id, excepted, confirm=None)

    def approved(self, agent=None, *, ok=True, check=None, **args):
        """Ask, approve, call and report. Returns the id of the call."""
        asked = self.propose(agent, **args)
        assert asked.verdict == "ask", asked
        self.approve(asked.id)
        allowed = self.propose(agent, **args)
        self.door(agent).conclude(allowed.id, Conclusion(ok=ok, check=check))
        return allowed.id

    def rejected(self, agent=None, **args):
        review.reject(self.home, id := self.propose(agent, **args).id)
        assert self.propose(agent, **args).verdict == "deny"  # the agent hears of it once
        return id

    def earn(self, rounds=5, agent=None, **args):
        return [self.approved(agent, **args) for _ in range(rounds)]

    def run(self, script, *flags):
        return self.project.run(script, "--agent", self.agent, *flags)

    def approved_run(self, script, *flags):
        """A question or a hold, approved. Returns the id of what has landed."""
        first = self.run(script, *flags)
        assert first.outcome in ("asked", "held"), first
        self.approve(first.id)
        return first.id if first.outcome == "held" else self.run(script, *flags).id

    def undo(self, id):
        self.project.interlock("undo", id)

    def assess(self, rule="deploy", agent=None, **options):
        return assess(self.home, self.place, agent or self.agent, rule, **options)
