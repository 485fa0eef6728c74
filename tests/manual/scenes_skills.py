"""The pages on skills and their prices."""

import asyncio
import hashlib
import json
import re

import httpx
import pytest
import stripe_lab
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_data_message
from a2a.types import Role, TaskState
from gateway_lab import Gateway
from manual.scenes import another, scene, ssh_key, vkey
from manual.scenes_agents import send
from manual.scenes_ledger import stamps
from money_lab import pin_priced
from remote_lab import pin
from skill_lab import COUNT, COUNT_SH, write_skill
from skills.test_chip import perk, skill, write_chip
from skills.test_library_git import TOKEN, serving

from interlock import Gate

REPORT = """#!/usr/bin/env python3
import json, os
errors = open(os.environ["LOG"]).read().count("ERROR")
json.dump({"status": "ok", "errors": errors}, open(os.environ["OUT"], "w"))
"""


def paid_run(project):
    """Returns its id."""
    pin_priced(project)
    project.interlock("money", "deposit", "bot", "1.25")
    project.interlock("skill", "run", "counter/count", "--agent", "bot", "--set", "FILE=lines.txt")
    return project.json("log")[0]["id"]


def notes(project):
    (project / "notes.md").write_text("one\ntwo\n")


@scene("blueprints")
def blueprints(page, project):
    toml = COUNT.replace("pathway.count", "pathway.tag") + page.take("[blueprint]")
    project.interlock("skill", "add", write_skill(project / "release", toml))
    assert "ready" in page.follow()
    assert (project / "release.svg").read_text().count("<svg") == 1
    assert {path.name for path in project.path.glob("spec/*")} == {"Skill_release.tla", "Skill_release.cfg"}
    write_skill(project / "release", toml.replace('guard = "green"', "").replace('set = ["green"]', ""))
    page.shows("broken invariant", project.interlock("skill", "check", "./release", status=1).out)


@scene("skill-format")
def skill_format(page, project):
    assert "0 failed" in page.follow()
    toml = "".join(map(page.take, ("[pathway.report]", "report.check", "report.case")))
    files = {"scripts/report.py": REPORT, "tests/logs/app.log": "ERROR\nfine\nERROR\n"}
    assert "1 passed" in project.interlock("skill", "test", write_skill(project / "logs", toml, files)).out


@scene("skill-runs")
def skill_runs(page, project):
    notes(project)
    pin(project, "lines", COUNT, {})
    page.follow("skill run")
    shown = project.json("show", project.json("log")[0]["id"])
    page.enter(f"salt={shown['products'][0]['salt']}")
    assert page.follow().split()[0] in json.dumps(shown["receipt"])


@scene("skills")
def skills(page, project):
    ssh_key(project)
    files = {"count.sh": None, "tag.sh": COUNT_SH}
    folder = write_skill(project / "skills/release", COUNT.replace("count.sh", "tag.sh"), files)
    project.sh("git init -q; git add .; git commit -qm First; git tag v1.2", cwd=project / "skills")
    page.words["https://git.example.com/ops/skills.git"] = f"file://{project / 'skills'}"
    page.hidden["secret set"] = TOKEN
    assert "log-triage" in page.follow("skill list")
    page.follow("skill remove")
    with serving(project.path) as forge:
        page.words["https://git.example.com/ops/skills.git"] = f"http://{forge.address}/skills/.git"
        page.follow()
    fingerprint = project.sh("ssh-keygen -lf ~/.ssh/id_ed25519").split()[1]
    project.policy(re.sub(r"SHA256:[\w/+]+", fingerprint, page.take("signers")))
    project.interlock("skill", "add", "./skills/release")
    project.interlock("skill", "add", write_skill(project / "unsigned"), status=1)

    def digest(found):
        return hashlib.sha256((folder / found[1]).read_bytes()).hexdigest()

    signed = re.sub(r"SHA256-IN-HEX(?= . (.*))", digest, page.take("interlock-skill 1"))
    project.sh("ssh-keygen -Y check-novalidate -n interlock-skill -s skill.sig", cwd=folder, input=signed)


@scene("skills-remote")
def skills_remote(page, project):
    async def delegate(token):
        names = page.python("new_data_message", {"new_data_message": new_data_message, "Role": Role})
        async with httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60) as http:
            return await send(
                await create_client(gateway.url, ClientConfig(httpx_client=http)), names["message"]
            )

    site = another(project, "gateway")
    logs = COUNT.replace("pathway.count", "pathway.triage").replace(
        '"path" }', '"path", TOP = { type = "integer", default = 1 } }'
    )
    for each in (project, site):
        each.sh("echo one > app.log")
        pin(each, "logs", logs, {})
        pin(each, "archive", COUNT, {})
        pin(each, "backup", COUNT, {"version": each.root.name})
    pin(project, "notes", COUNT, {})
    site.policy(page.take("a2a = "))
    with Gateway(site) as gateway:
        page.words["https://gate.example.com:8443"] = gateway.url
        (project / "token").write_text(token := gateway.token())
        page.follow()
        assert asyncio.run(delegate(token)) == TaskState.TASK_STATE_COMPLETED
    gate = Gate(home=project.state, workspace=project.path)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.path)
        for name, value in project.env.items():
            patch.setenv(name, value)
        assert page.python("run_skill", {"gate": gate})["report"].ok


@scene("skillchip")
def skillchip(page, project):
    toc = perk(
        "toc",
        'grep "^#" "$MD_FILE" > "$RECORD_STORE/out.json"\n',
        {"vars": {"MD_FILE": "${FIXTURE}/a.md"}},
        {"MD_FILE": {"type": "file"}},
    )
    markdown = skill(toc) | {"perks/toc/test/fixture/a.md": "# A\n"}
    page.words["HASH"] = write_chip(
        project / "skillChip", {"general:markdown": markdown, "kdense:exa-search": skill()}
    )
    page.words["api.exa.ai"] = "api.localhost"
    (project / "README.md").write_text("# App\n")
    page.follow()
    assert "api.localhost" in project.interlock("skill", "show", "kdense:exa-search").out


@scene("starter-skills")
def starter_skills(page, project):
    project.sh("mkdir logs; echo 'ERROR no disk' > logs/app.log")
    assert "0 failed" in page.follow()
    folder = write_skill(
        project / "lines", COUNT + page.take("a missing file"), {"count.sh": '#!/bin/sh\ncat "$FILE"\n'}
    )
    assert "1 passed" in project.interlock("skill", "test", folder).out


@scene("prices")
def prices(page, project):
    project.interlock("skill", "add", "starter:log-triage")
    toml = page.take("ancestors") + page.take("[pathway.count]")
    toml += f'[pathway.report]\nsteps = ["count.sh"]\n{page.take("report.price")}'
    project.interlock("skill", "add", write_skill(project / "lines", toml))
    assert "0.25" in project.interlock("money", "quote", "lines/count").out
    assert "2.75" in project.interlock("money", "quote", "lines/report").out


@scene("priced-runs")
def priced_runs(page, project):
    notes(project)
    pin_priced(project, name="lines")
    assert "0.25" in page.follow("quote")
    page.follow()
    assert project.json("money", "balances")["bot"] == "1.00"


@scene("credit")
def credit(page, project):
    notes(project)
    pin_priced(project, '{ amount = "0.004", vendor = "acme" }')
    page.follow()
    assert {"0.99", "0.006000"} <= set(project.json("money", "balances").values())


@scene("money")
def money(page, project):
    page.follow()
    assert "1.25" in (project / "bot.csv").read_text()
    vkey(project)
    records = map(json.loads, (project.root / "export/records.jsonl").read_text().splitlines())
    page.shows_json(
        "postings", next(each["fields"]["money"] for each in records if "money" in each["fields"])
    )
    pin_priced(project)
    project.interlock("skill", "run", "counter/count", "--agent", "bot", "--set", "FILE=lines.txt")
    project.interlock("money", "deposit", "bot", "500", "JPY")
    assert json.loads(page.take("bot/JPY")).items() <= project.json("money", "balances").items()


@scene("market")
def market(page, project):
    paid_run(project)
    assert "0.25" in page.follow("index")
    assert "acme" in page.follow()


@scene("disputes")
def disputes(page, project):
    project.policy(page.take("arbiters"))
    ssh_key(project, "ann")
    ssh_key(project, "ben", "ben")
    page.words["9f2c"] = id = paid_run(project)
    assert id[:12] in page.follow("disputes")
    page.follow()
    assert "ann" in project.interlock("money", "disputes", id).out


@scene("completion-receipts")
def completion_receipts(page, project):
    page.words |= {"3f9c2a": paid_run(project), "https://tsa.example": stamps(page, project)}
    (project / "vkey").write_text(vkey(project))
    page.follow()


@scene("stripe")
def stripe(page, project):
    with stripe_lab.StandIn() as stand_in:
        stripe_lab.set_up(project, stand_in)
        page.hidden["secret set"], page.words["pm_456"] = stripe_lab.KEY, "pm_card_visa"
        project.policy(page.take("stripe_key"))
        pin_priced(project, '{ amount = "15.00", vendor = "acme" }')
        page.follow("top-up")
        project.interlock("skill", "run", "counter/count", "--agent", "bot", "--set", "FILE=lines.txt")
        page.follow()
        assert [stand_in.all(name)[0]["amount"] for name in ("payment_intents", "transfers", "refunds")] == [
            2000,
            1250,
            500,
        ]
