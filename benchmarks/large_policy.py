"""Everything that reads the policy, with 10,000 rules of mixed kinds. Takes their number, and the rounds."""

import json
import sys
import time

from costs import gateway, measure
from timing import make_repository, milliseconds, scratch

KINDS = (
    """verdict = "ask"
command = "deployctl release service-{0}"
match = ["deployctl release service-{0} --now"]
not_match = ["deployctl status service-{0}"]""",
    """verdict = "deny"
effect = ["file.delete", "file.modify"]
path = ["services/s{0}/migrations/**", "!services/s{0}/migrations/*.tmp"]
match = [{{ effect = "file.delete", path = "services/s{0}/migrations/001.sql" }}]""",
    """verdict = "allow"
host = ["api.team{0}.example.com", "*.cdn{0}.example.com"]
match = [{{ host = "eu.cdn{0}.example.com" }}]""",
    """verdict = "allow"
tool = "crm{0}_*"
agent = "bot"
args = {{ cents = {{ max = 5000 }} }}
match = [{{ tool = "crm{0}_refund", args = {{ cents = 900 }} }}]""",
    """verdict = "deny"
command = ["dbtool drop tenant{0}", "dbtool truncate tenant{0}"]""",
)


def policy(rules):
    head = '[[rule]]\nid = "rule-{0}"\nreason = "Team {0} looks after this. Ask them first."\n'
    return "\n".join((head + KINDS[number % len(KINDS)] + "\n").format(number) for number in range(rules))


def hook_call(project, command):
    payload = {
        "hook_event_name": "PreToolUse",
        "session_id": "bench",
        "cwd": str(project),
        "tool_name": "Bash",
    }
    return json.dumps(payload | {"tool_input": {"command": command}}).encode()


def main(rules=10_000, rounds=3):
    with scratch() as (folder, env):
        make_repository(project := folder / "project", env, 500)
        (state := folder / "home/state").mkdir(mode=0o700)
        env["INTERLOCK_HOME"] = str(state)
        (file := state / "policy.toml").write_text(text := policy(rules))
        (project / "interlock.toml").write_text('[[rule]]\nid = "ours"\nverdict = "allow"\ntool = "search"\n')
        print(f"{rules:,} rules, {len(text) / 1e6:.1f} MB")

        def command(*words, feed=b"", env=env):
            return lambda _: milliseconds(["interlock", *words], project, env, feed, statuses=(0, 75))

        def edit(_):
            file.write_text(f"{text}\n# {time.time()}\n")

        everyday = {
            "check": ("check", "-c", "git status"),
            "hook": ("hook", "claude-code"),
            "run -- true": ("run", "--", "true"),
        }
        feed = hook_call(project, "git status")
        for name, words in everyday.items():
            warm = command(*words, feed=feed)
            for number in range(4):
                warm(number)
            measure(f"{name}, warm", env, warm, 5 * rounds)
            measure(f"{name}, first after an edit", env, warm, rounds, edit)
            measure(f"{name}, second after an edit", env, warm, rounds, lambda _, warm=warm: warm(edit(_)))
            cold = command(*words, feed=feed, env=env | {"INTERLOCK_NO_DAEMON": "1"})
            measure(f"{name}, cold", env, cold, rounds)
        for words in ("show",), ("test",), ("shadow",), ("replay", str(file)), ("trust",), ("distrust",):
            measure(f"policy {words[0]}", env, command("policy", *words), rounds)
        start = [sys.executable, "-c", "from interlock import Gate; Gate(agent='bot').check(tool='search')"]
        measure("Gate(), to its first answer", env, lambda _: milliseconds(start, project, env), rounds)

        with gateway(project, env) as (admin, agent):
            asked = [agent.post("/v1/actions", json={"tool": f"new_{n}"}).json()["id"] for n in range(rounds)]
            pages = [f"/v1/inbox/{id}" for id in asked]

            def remember(number):
                shown = admin.get(pages[number]).json() | admin.get(f"{pages[number]}/rule").json()
                admin.post(f"{pages[number]}/rule", json={key: shown[key] for key in ("digest", "subject")})
                assert agent.post("/v1/actions", json={"tool": f"new_{number}"}).json()["verdict"] == "allow"

            measure("GET /v1/inbox/ID", env, lambda number: admin.get(pages[number]), rounds)
            measure("draft a rule, save it, and call again", env, remember, rounds)

        file.write_text(text + '\n[[rule]]\nid = "last"\nverdict = "deny"\ncomand = "ls"\n')
        mistake = ["interlock", "check", "-c", "true"]
        measure(
            "a mistake in the last rule", env, lambda _: milliseconds(mistake, project, env, b"", (1, 125)), 1
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
