"""The pages on nodes and on several gateways."""

import re

import postgres_lab
from fleet_lab import Fleet
from manual.scenes import another, program, scene, ssh_key
from model_lab import ModelServer
from remote_lab import pin
from skill_lab import COUNT

LOGS = COUNT.replace("pathway.count", "pathway.triage")


def connect(page, project, fleet, agent="bot"):
    (project / "token").write_text(fleet.gateway.token(agent))
    page.words |= {"URL": fleet.gateway.url, "--token-file FILE": "--token-file token"}


@scene("fleet")
def fleet(page, project):
    page.words |= {"0.0.0.0": "127.0.0.1", "gate.example.com": "127.0.0.1", "serve": "serve --port 0"}
    page.serving |= {"serve": "Nodes dial", "node join": "connected"}
    page.words["iln_…"] = page.follow("node invite").split()[0]
    page.move_to(another(project, "node"))
    page.follow("node join")
    page.move_to(project)
    assert re.search("web-1 +online.*role=web", page.follow())


@scene("node-approvals")
def node_approvals(page, project):
    ssh_key(project, "ann")
    with Fleet(project.root, project=project) as fleet:
        node = fleet.add("web-1").project
        node.sh(f"cp {project.home}/.ssh/id_ed25519.pub ann.pub; echo only > a.txt")
        page.move_to(node)
        page.follow("node trust")
        page.move_to(project)
        connect(page, project, fleet)
        page.words["9f2c"] = project.run(
            "rm *.txt", "--url", fleet.gateway.url, "--token-file", "token", "--on", "web-1"
        ).id
        page.follow("approve")
        assert not (node / "a.txt").exists()
        page.follow()
        assert (node / "a.txt").exists()
    # A passkey's line needs an authenticator: tests/fleet has those.
    lines = [line for line in page.take("require-signed").splitlines(keepends=True) if "passkey" not in line]
    ssh_key(project, file="deployer")
    for at, file in enumerate((project.home / ".ssh/id_ed25519.pub", project / "deployer.pub")):
        lines[at] = lines[at].replace("AAAAC3Nz…", file.read_text().split()[1])
    node.interlock("node", "trust", "--from", "-", input="".join(lines))
    assert set(node.interlock("node", "trust", "--export").out.splitlines(keepends=True)) >= set(lines)


@scene("node-data")
def node_data(page, project):
    with Fleet(project.root / "fleet") as fleet:
        fleet.add("web-1").project.sh(
            "echo bounced: ann@example.com > mail.log; echo 7,ann@example.com > users.csv"
        )
        connect(page, project, fleet)
        page.words["__EMAIL_k3xq7mzr2a5d__"] = page.follow("tail").split()[-1]
        page.follow()


@scene("panel")
def panel(page, project):
    with ModelServer() as server, Fleet(project.root, project=project) as fleet:
        page.words["http://127.0.0.1:8080/v1"] = server.url
        project.policy(page.take("[panel.review]"))
        page.follow("--export")
        node = fleet.enrol("web-1").project
    (project / "members.txt").rename(node / "members.txt")
    page.move_to(node)
    page.follow()
    assert node.interlock("node", "trust").out.count("panel:review:") == 3


@scene("postgresql")
def postgresql(page, project):
    server = postgres_lab.Server()
    page.callback(server.close)
    server.sql("CREATE ROLE interlock LOGIN PASSWORD 'a-password'")
    page.enter(f"export PGHOST={server.folder} PGUSER=postgres")
    page.words |= {"...": "a-password", "db.example.com": str(server.folder).replace("/", "%2F")}
    page.words["serve"], page.serving["serve"] = "serve --port 0", "Serving"
    page.follow()
    assert "PostgreSQL" in page.enter("interlock database status")


@scene("routing")
def routing(page, project):
    with Fleet(project.root, project=project) as fleet:
        connect(page, project, fleet, "builder")
        fleet.gateway.token("dba")
        page.words["HASH"] = pin(project, "logs", LOGS, {}).hash
        fleet.enrol("db1", role="ci")
        node = fleet.enrol("web1", role="web", zone="eu")
        pin(node.project, "logs", LOGS, {})
        node.project.sh(
            "echo one > app.log; printf '#!/bin/sh\\necho $1 > live' > deploy.sh; chmod +x deploy.sh"
        )
        program(page, node.project, "systemctl", "echo active")
        node.project.env["PATH"] = f"{node.project.home}/bin:{node.project.env['PATH']}"
        node.start()
        page.follow("--any")
        assert [(node.project / name).read_text() for name in ("live", "count.txt")] == ["v2\n", "1\n"]
        assert page.follow("node find") == page.follow("node find") == "web1\n"
        assert "dba" in page.follow()
