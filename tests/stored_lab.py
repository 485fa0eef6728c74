"""Keeps a home of this release in tests/stored, and opens those that are kept.

    python tests/stored_lab.py home FILE.tar.xz     at a release, as an unprivileged user
    python tests/stored_lab.py schemas              after adding a statement to a part's tables

A home holds absolute paths and its operator's name. So it is made and opened under /srv in a mount namespace,
as a made-up user on a made-up host. Its keys are made for it and protect nothing.
"""

import ast
import hashlib
import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from autonomy_lab import POLICY, Lab
from fleet_lab import Fleet
from harness import Project, Result

import interlock
from interlock.gate.actions import now_ms
from interlock.store import close_all

SCHEMAS = Path(__file__).parent / "stored/schemas.json"
ROOT = "/srv/gateway"
# Undo tells versions apart by their times in nanoseconds, which Python's tarfile rounds.
TAR = ["tar", "--format=posix", "--numeric-owner", "--xattrs", "--xattrs-include=user.*"]
SKILL = """[pathway.count]
summary = "Count the lines of a file."
inputs = { FILE = "path" }
steps = ["count.sh"]
produces = ["count.txt"]
price = { amount = "0.25", vendor = "acme" }
"""
# Only the clocks of the gate and the ledger. A stage compares its own with the times of real files.
_WITH_CLOCK = """
import sys, time, types
from interlock.gate import actions
from interlock.ledger import writer
shift = int(sys.argv.pop(1)) * 1_000_000
actions.time = writer.time = types.SimpleNamespace(time_ns=lambda: time.time_ns() + shift)
from interlock.client import main
sys.exit(main())
"""


def namespace(folder):
    """The words that run a command with `folder` as /srv."""
    (folder / "passwd").write_text(f"example:x:1000:1000::{ROOT}/home:/bin/sh\n")
    return [
        *("bwrap", "--dev-bind", "/", "/", "--bind", folder, "/srv"),
        *("--ro-bind", folder / "passwd", "/etc/passwd", "--unshare-user", "--uid", "1000", "--gid", "1000"),
        *("--unshare-uts", "--hostname", "example"),
    ]


class Opened(Project):
    """A kept home. Questions, tasks and certificates expire, so its gate's clock goes on from when it was made."""

    def __init__(self, archive, folder):
        super().__init__(folder / "gateway")
        subprocess.run([*TAR, "-xpf", archive, "-C", folder], check=True)
        self.facts = json.loads((folder / "facts.json").read_text())
        self.shift = self.facts["time"] - now_ms()
        self.folder = folder

    def interlock(self, *words, status=0, machine="gateway"):
        root = f"/srv/{machine}"
        command = [sys.executable, "-c", _WITH_CLOCK, self.shift, *words]
        variables = {"HOME": f"{root}/home", "INTERLOCK_HOME": f"{root}/state"}
        result = Result(self.call(*namespace(self.folder), "--chdir", f"{root}/app", *command, env=variables))
        assert result.status == status and "Traceback" not in result.err, result
        return result


def fill():
    project = Project(ROOT)
    lab, do, facts = Lab(project, POLICY), project.interlock, {}
    project.sh(
        """
        git init -q -b main --template=; echo 'net' > price.txt; git add -A; git commit -qm First
        echo 'call the bank' > todo.md
        ssh-keygen -q -t ed25519 -N '' -C example -f ~/ann
        mkdir ~/lines; cd ~/lines
        printf -- '---\\nname: lines\\ndescription: Counts lines.\\n---\\nCounts lines.\\n' > SKILL.md
        printf '#!/bin/sh\\nwc -l < "$FILE" > count.txt\\n' > count.sh; chmod +x count.sh
        """
    )
    (project.home / "lines/skill.toml").write_text(SKILL)
    facts["run"] = project.lands("echo gross > price.txt").id
    facts["first_key"] = lab.home.ledger.vkey()
    (project.home / "checkpoint").write_bytes(lab.home.ledger.latest()[1])
    # Early, because what is encrypted cannot be compressed.
    (project.home / "passphrase").write_text("an example passphrase\n")
    do("ledger", "backup", project.home / "backup", "--passphrase-file", project.home / "passphrase")
    do("ledger", "rotate")
    facts["undone"] = project.lands("echo draft > draft.txt").id
    do("undo")
    facts["token"] = do("agent", "add", "bot").out.strip()
    do("agent", "add", "ann", "--role", "approver")
    do("key", "add", "ann", project.home / "ann.pub")
    facts["task"] = do("task", "create", "Write notes", "--agent", "bot", "--path", "./notes/").out.strip()
    do("skill", "add", project.home / "lines")
    do("money", "deposit", "bot", "1.25")
    do("skill", "run", "lines/count", "--agent", "bot", "--set", "FILE=todo.md")
    lab.earn()
    do("autonomy", "promote", "--agent", "bot", "--rule", "deploy")
    facts["hold"] = project.held("rm todo.md; mkdir reports; echo done > reports/done.md", "reports").id
    facts["question"] = project.run("echo ok | tee log.txt").id
    fleet = Fleet(Path("/srv"), project=project).start_gateway()  # `with` would end by changing files' modes
    try:
        fleet.add("web", role="web").stop()
    finally:
        fleet.stop_gateway()
    for log in Path("/srv").glob("*/*.log"):
        log.unlink()
    for report in project.root.glob("report-*"):
        report.unlink()
    facts |= {"log": project.json("log", "-n", "1000"), "balances": project.json("money", "balances")}
    close_all()
    Path("/srv/facts.json").write_text(json.dumps(facts | {"time": now_ms()}))


def make(archive):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*namespace(Path(folder)), sys.executable, __file__, "fill"], check=True)
        packed = ["facts.json", "gateway", "node-web"]
        subprocess.run([*TAR, "--owner=0", "--group=0", "-cJf", archive, "-C", folder, *packed], check=True)


def schemas():
    """Each part's statements as digests, found through the source's calls of `ensure`."""
    package, parts, found = Path(interlock.__file__).parent, set(), {}
    for path in package.rglob("*.py"):
        for line in path.read_text().splitlines():
            if ".ensure(" in line:
                name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
                call = ast.parse(line.strip(), mode="eval").body
                scope = vars(importlib.import_module(name))
                part, statements = (ast.unparse(each) for each in call.args)
                parts.add(part := eval(part, scope))
                try:
                    statements = eval(statements, scope)
                except NameError:  # imported inside a function, so another call must give them
                    continue
                digests = [hashlib.sha256(" ".join(s.split()).encode()).hexdigest()[:12] for s in statements]
                assert found.setdefault(part, digests) == digests, f"two parts are called {part}"
    assert parts == set(found)
    return dict(sorted(found.items()))


def edited(kept, present):
    return [part for part, digests in kept.items() if present.get(part, [])[: len(digests)] != digests]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["home", archive]:
            make(archive)
        case ["fill"]:
            fill()
        case ["schemas"]:
            if parts := edited(json.loads(SCHEMAS.read_text()), present := schemas()):
                sys.exit(f"Statements of {', '.join(parts)} were edited. Put them back, and add to the end.")
            rows = (f"  {json.dumps(part)}: {json.dumps(digests)}" for part, digests in present.items())
            SCHEMAS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        case _:
            sys.exit(__doc__)
