"""Through a real gateway and node: no planted value reaches the gateway or the agent."""

import base64
import random

import pytest
from dispatch_lab import Laptop
from fleet_lab import Fleet, until
from skill_lab import write_skill

from interlock.fleet.vault.values import PLACEHOLDER

pytestmark = pytest.mark.slow

EMAIL, CARD, PASSWORD = "zelda.quux@example.org", "4111 1111 1111 1111", "it's 0pen $esame"
TOKEN, STORED = "ghp_" + "a1B2c3D4e5" * 4, "stored-on-the-node"
KEY = base64.encodebytes(random.Random(1).randbytes(300)).decode()
PLANTED = (EMAIL, CARD, "0pen $esame", TOKEN, STORED, *KEY.split(), base64.b64encode(EMAIL.encode()).decode())
LOG = f"""\
mail to {EMAIL} ok
card {CARD} ok
DB_PASSWORD="{PASSWORD}"
pushed with {TOKEN} and {STORED}
-----BEGIN PRIVATE KEY-----
{KEY}-----END PRIVATE KEY-----
"""


def found_in(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert files
    return [(path.name, value) for path in files for value in PLANTED if value.encode() in path.read_bytes()]


def test_the_values_stay_on_the_node(tmp_path):
    with Fleet(tmp_path) as fleet:
        node, laptop, seen = fleet.add("web").project, Laptop(fleet), []
        gateway = fleet.gateway.project
        (node / "app.log").write_text(LOG)
        node.interlock("secret", "set", "api", input=STORED)

        def on(script, *flags, agent=laptop):
            seen.append(result := agent.on("web", script, *flags))
            return result

        first = on("cat app.log; head -1 app.log >&2")
        email, card, password, *others = PLACEHOLDER.findall(first.out)
        assert (first.status, len(others), first.err) == (0, 3, f"mail to {email} ok\n"), first

        used = on(f"""grep -cF -e {email} -e '{card}' -e "{password}" app.log; printf %s {email} | base64""")
        assert PLACEHOLDER.sub("X", used.out) == "3\nX\n", used
        assert f"ls: cannot access '{email}'" in on(f"ls {email}").err
        assert "would be read as code" in on(f"eval echo {password}").err
        refused = on(f"echo {email}", agent=Laptop(fleet, "other"))
        assert refused.status == 125 and "is not a placeholder that this node holds" in refused.err, refused

        sending = on(f"curl -d {email} http://127.0.0.1:{fleet.port}")
        assert sending.outcome in ("asked", "denied") and sending.report["exit_code"] is None, sending

        held = on(f"cp app.log copy.log; echo {password} > {email}.txt")
        assert (held.outcome, held.rules) == ("held", ["secret-in-stage"]), held
        seen.append(shown := gateway.interlock("show", held.id))
        assert f"+mail to {email} ok" in shown.out and f"{email}.txt" in shown.out, shown
        node.interlock("approve", node.json("pending")[-1]["id"])
        assert (node / f"{EMAIL}.txt").read_text() == f"{PASSWORD}\n"

        rows = "id,password\n" + "".join(f"{row},pw-{row}-x\n" for row in range(20))
        (node / "users.csv").write_text(rows)
        (node / "app.yml").write_text("password: a&0pen-sesame\n")
        held = on(f"sed -i s/^15,/51,/ users.csv; echo 'port: 1' >> app.yml; echo {email} > note")
        shown = gateway.interlock("show", held.id).out
        assert "+51,[redacted]" in shown and "pw-" not in shown and "sesame" not in shown, shown

        raw = node.interlock("node", "output", first.id[:12])
        assert (raw.out, raw.err) == (LOG, f"mail to {EMAIL} ok\n")
        assert not found_in(node.state / "vault")
        details = repr([record.details for record in fleet["web"].home.ledger.newest()])
        assert "app.log" in details and not [value for value in PLANTED if value in details]

        (action,) = fleet["web"].home.store.query("SELECT action FROM node_orders WHERE run = ?", (first.id,))
        assert node.interlock("node", "output", action[0][:12]).out == LOG
        node.interlock("ledger", "erase", action[0])
        assert "no output is kept" in node.interlock("node", "output", first.id, status=1).err
        assert "is not a placeholder" in on(f"echo {others[0]}").err

        told = "".join(result.out + result.err for result in seen)
        assert not [value for value in PLANTED if value in told]
        assert not found_in(gateway.root, laptop.root)


def test_a_pathway_of_the_same_task_gets_the_value(tmp_path):
    with Fleet(tmp_path) as fleet:
        node, gateway, laptop = fleet.add("web").project, fleet.gateway.project, Laptop(fleet)
        write_skill(tmp_path / "lines")
        for project in (gateway, node):
            project.interlock("skill", "add", tmp_path / "lines")
        until(lambda: fleet["web"].listed.profile.skills)
        (node / f"{EMAIL}.txt").write_text("a\nb\n")
        grant = "task", "create", "--agent", "bot", "--effect", "*", "--path", "**"
        task, other = (gateway.interlock(*grant).out.strip() for _ in range(2))
        listed = laptop.on("web", "ls", "--task", task)
        assert PLACEHOLDER.sub("X", listed.out) == "X.txt\n", listed

        words = (
            "skill",
            "run",
            "lines/count",
            "--set",
            f"FILE={listed.out.strip()}",
            *laptop.flags,
            "--on",
            "web",
        )
        assert "is not a placeholder" in laptop.interlock(*words, "--task", other, status=125).err
        counted = laptop.interlock(*words, "--task", task[:12])
        assert (node / "count.txt").read_text().split() == ["2"]
        assert EMAIL not in counted.out + counted.err and not found_in(gateway.root, laptop.root)
        assert EMAIL not in repr([record.details for record in fleet["web"].home.ledger.newest()])
