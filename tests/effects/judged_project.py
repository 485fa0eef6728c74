"""A repository in the middle of a day's work, in which commands are judged as text and never run."""

import os
import subprocess

from interlock.effects.predict import predict, predict_touches
from interlock.gate.place import Place
from interlock.gate.rules.policies import context_at
from interlock.model.action import Action
from interlock.policy import Source, load

SET_UP = """
git init -q -b main
mkdir -p src/app tests docs scripts assets notes build dist node_modules/left data .claude
printf '%s\\n' .env build/ dist/ node_modules/ __pycache__/ data/ '*.log' > .gitignore
for file in README.md package.json .env.example .claude/settings.json docs/guide.md docs/old.md scripts/run.sh \
    src/app/main.py src/app/config.py src/app/util.py tests/test_main.py tests/test_util.py; do
    echo "text of $file" > $file
done
for n in $(seq 30); do echo "image $n" > assets/$n.svg; done
git add -A; git commit -qm First; git tag v1; git branch merged
git checkout -qb unmerged; echo more >> README.md; git commit -qam Draft; git checkout -q main
echo idea >> docs/guide.md; git stash -q
for file in src/app/main.py src/app/config.py tests/test_main.py; do echo edit >> $file; done
mkdir src/app/__pycache__
for file in notes/todo.md .env build/app.o dist/app.js node_modules/left/index.js data/rows.csv debug.log \
    src/app/__pycache__/main.pyc; do
    echo "content of $file" > $file
done
"""


class JudgedProject:
    def __init__(self, root, policy=None):
        self.home = root / "home" / "dev"
        self.workspace = self.home / "project"
        self.workspace.mkdir(parents=True)
        self.environment = {"HOME": str(self.home), "PATH": os.defpath, "DATABASE_URL": "postgres://db/app"}
        self.prepare(SET_UP)
        self.place = Place.of(str(self.workspace), self.environment)
        self.policy = load(
            policy and Source("policy.toml", policy.encode()),
            None,
            trusted=False,
            workspace=self.place.workspace,
            home=self.place.user_home,
            predict=lambda script: self.effects(script),
        )

    def prepare(self, script):
        """Really runs a test's own set-up."""
        who = {
            f"GIT_{role}_{key}": "a@example.com"
            for role in ("AUTHOR", "COMMITTER")
            for key in ("NAME", "EMAIL")
        }
        subprocess.run(["sh", "-ec", script], cwd=self.workspace, env=self.environment | who, check=True)

    def action(self, script=None):
        return Action(agent="test", workspace=self.place.workspace, cwd=self.place.cwd, script=script)

    def effects(self, script, **keys):
        return predict(self.action(script), context_at(self.place, self.place.cwd, **keys)).effects

    def decide(self, script):
        return self.policy.decide(self.action(script), self.effects(script))

    def touch(self, **touches):
        effects = predict_touches(context_at(self.place, self.place.cwd), "Tool", **touches).effects
        return self.policy.decide(self.action(), effects)

    def misjudged(self, cases):
        """Each case, with a `command` and what to `expect`, that gets the other verdict."""
        decisions = [
            (case, self.decide(case["command"].replace("/home/dev", str(self.home)))) for case in cases
        ]
        return [
            (case["expect"], case["command"], decision.rules)
            for case, decision in decisions
            if (decision.verdict == "allow") != (case["expect"] == "pass")
        ]
