"""The pages on commands, their approval and their sandbox."""

import json
import sys
from contextlib import chdir

from autonomy_lab import HELD, POLICY
from autonomy_lab import Lab as Record
from fleet_lab import Fleet, until
from gateway_lab import Gateway
from inbox.desk import Terminal
from manual.pages import ROOT
from manual.scenes import mock_arguments, program, running, scene, ssh_key, use_as_host, vkey
from model_lab import ModelServer
from network_lab import CREDENTIAL
from network_lab import Lab as Network
from notify.conftest import Listener
from review.test_ask import script

ASKS = '[[rule]]\nid = "touchy"\nverdict = "ask"\ncommand = "touch"\n'


@scene("approvals")
def approvals(page, project):
    project.policy(page.take("quorum = 2"))
    ssh_key(project, "ann")
    page.words["9f2c"] = project.run("git push --force origin main").id
    assert "2 of ann, ben, cy" in page.follow("pending")
    assert "is recorded" in page.follow("approve")
    page.follow()
    assert "Push to a new branch." in project.run("git push --force origin main").err


@scene("approver-keys")
def approver_keys(page, project):
    project.policy(ASKS)
    ssh_key(project)
    with Gateway(project) as gateway:
        page.words |= {"9f2c": project.run("touch a").id, "https://gate.example.com": gateway.url}
        assert "within 15 minutes" in page.follow("key invite")
        assert "within 120 minutes" in project.interlock("key", "invite", "ann", "--expires", "2h").err
        project.interlock("key", "invite", "ann", "--expires", "2d", status=2)
        assert "Approved" in page.follow("approve")
        (project / "token").write_text(project.interlock("agent", "rotate", "bob").out)
        page.words["9f2c"] = project.run("touch b").id
        assert "Approved" in page.follow("--url")
    vkey(project)
    records = [json.loads(line) for line in (project.root / "export/records.jsonl").read_text().splitlines()]
    fields = {record["kind"]: record["fields"] for record in records}
    enrolment, evidence = fields["enrolment"], fields["approval"]["evidence"]
    (project / "signature").write_text(evidence["signed"]["signature"])
    (project / "statement").write_text(evidence["statement"])
    page.enter(f"owner={enrolment['owner']} public_key={enrolment['public_key']} statement=$(cat statement)")
    assert "Good" in page.follow()


@scene("ask")
def ask(page, project):
    with ModelServer() as server, Fleet(project.root / "fleet") as fleet:
        node = fleet.add("web-1")
        page.words |= {"http://127.0.0.1:8080/v1": server.url, "https://gateway.example": fleet.gateway.url}
        project.policy(page.take("[ask]"))
        project.sh(f"echo {fleet.gateway.token()} > token; mkdir logs; echo old > logs/a.log")
        node.project.sh("echo old > core")
        script(server, "du -s logs")
        assert "logs" in page.follow("largest")
        script(server, "rm logs/a.log")
        assert "logs/a.log" in page.follow("--dry-run") and (project / "logs/a.log").exists()
        script(server, "rm core", triage={"kind": "work", "reply": "", "machine": "web-1"})
        page.follow()
        assert not (node.project / "core").exists()


@scene("autonomy")
def autonomy(page, project):
    record = Record(project, POLICY, "builder")
    for _ in range(5):
        record.approved_run(HELD)
    assert "reports" in page.follow("suggest")
    page.follow()
    assert record.run(HELD).outcome == "committed"


@scene("certificates")
def certificates(page, project):
    (record := Record(project)).earn()
    page.follow("promote")
    assert record.propose().verdict == "allow"
    page.words |= {"9f2c": project.json("autonomy", "list")[0]["id"], "VKEY": vkey(project)}
    page.follow()
    assert record.propose().verdict == "ask"


@scene("dashboard")
def dashboard(page, project):
    project.interlock("skill", "add", "starter:log-triage")
    with Gateway(project) as gateway:
        assert f"{gateway.origin}/#signin=" in page.follow("interlock ui")
    page.follow()
    assert "log-triage" in (project / "site/library.js").read_text()


@scene("hosts")
def hosts(page, project):
    servers = {"mcpServers": {"files": {"command": sys.executable, "args": mock_arguments(project)}}}
    (settings := project.home / ".claude.json").write_text(json.dumps(servers))
    assert "staged shell" in page.follow("doctor")
    page.follow("--mcp")
    use_as_host(project, json.loads(settings.read_text())["mcpServers"]["files"])
    assert "get_file" in page.follow("mcp policy")
    page.follow()
    assert json.loads(settings.read_text()) == servers


@scene("network")
def network(page, project):
    with Network() as lab:  # The only way out is a proxy of the test's own.
        port, asked = lab.proxy()
        page.enter(f"export https_proxy=http://{CREDENTIAL}@127.0.0.1:{port}")
        page.words["example.com"] = "site.invalid"
        page.follow()
    assert not asked


@scene("notifications")
def notifications(page, project):
    with running(Listener()) as listener:
        page.words["https://ops.example.com"] = listener.url
        project.policy(policy := page.take("[[notify]]"))
        project.interlock("policy", "test")
        project.policy(policy.replace('[[notify]]\nkind = "desktop"\n', "") + ASKS)  # No desktop is here.
        page.hidden["set slack-url"] = f"{listener.url}/slack"
        assert page.follow().count(": sent") == 2
        with Gateway(project):
            project.run("touch a", "--agent", "support-bot")
            project.interlock("notify", "retry")
            request = listener.wait(2, "/interlock")[1]
        project.interlock("daemon", "stop")
    page.shows_json("action.pending", request.json)
    key = page.enter("echo $key").strip()
    names = {"key": key, "request_body": request.body, "request_headers": request.headers}
    assert page.python("Webhook", names)["event"] == request.json


@scene("outside")
def outside(page, project):
    page.enter(f"export DOCKER_HOST=unix://{project.root}/none")
    program(page, project, "docker", 'echo "docker $*" >> ~/done')
    project.sh("printf '#!/bin/sh\\necho smoke >> ~/done' > smoke-test.sh; chmod +x smoke-test.sh")
    page.follow()
    assert (project.home / "done").read_text() == "docker compose up -d\nsmoke\n"


@scene("programs")
def programs(page, project):
    (project.state / "programs").mkdir(parents=True)
    (project.state / "programs/shipit.toml").write_text(page.take("[shipit]"))
    project.interlock("check", "-c", "shipit teardown", status=75)
    project.interlock("check", "-c", "shipit teardown --plan")


@scene("review")
def review(page, project):
    page.words["/home/dev/app"] = project.path
    project.policy(ASKS)
    project.sh(
        "git init -q; echo a > README.md; git add .; git commit -qm a; mkdir notes; echo b > notes/todo.md"
    )
    for command in ("rm -r notes; seq 40 >> README.md", "touch a", "touch b"):
        project.run(command)
    with Terminal(project, size=(200, 30)) as terminal:
        terminal.see("README.md")
        page.shows("1 of 3", terminal.screen)


@scene("secrets")
def secrets(page, project):
    (project / "kubeconfig").write_text("token: 0123456789abcdef\n")
    page.hidden["NPM_TOKEN"] = "a value that is typed"
    page.follow()
    assert project.json("secret", "list") == [{"name": "NPM_TOKEN"}, {"name": "cluster"}]


@scene("servers")
def servers(page, project):
    scripts = {"dev": "python3 -u -m http.server -b 127.0.0.1 5173"}
    (project / "package.json").write_text(json.dumps({"scripts": scripts}))
    (project / ".npmrc").write_text("update-notifier=false\n")
    page.follow("npm run dev")
    until(lambda: project.run("curl -s http://127.0.0.1:5173/").status == 0)
    assert "package.json" in page.follow("curl")
    assert "http.server" in page.follow("ps")
    assert "GET /" in page.follow("output")
    page.follow()
    assert project.json("ps") == []


@scene("tasks")
def tasks(page, project):
    project.sh("mkdir src tests; echo 'def test_one(): pass' > tests/test_one.py")
    page.words["docs.example.com"] = "docs.localhost"
    assert "1 passed" in page.follow("pytest -q")
    assert "1 of 200" in page.follow("task show")
    page.follow()
    page.enter('interlock task show "$id" --json > task.json')
    (project / "vkey").write_text(vkey(project))
    with chdir(project.path):
        page.python("verify_receipt", {})


@scene("examples/README.md")
def examples(page, project):
    page.enter(f"ln -s {ROOT / 'examples'} .; export TMPDIR={project.root}")
    assert "Approve?" in page.follow()


@scene("models")
def models(page, project):
    page.hidden["secret set"] = "a key that is typed"
    page.follow()
    assert project.json("secret", "list") == [{"name": "anthropic-key"}]
