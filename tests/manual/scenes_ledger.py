"""The pages on the ledger, its copies and its formats."""

import json
import re

from fleet_lab import Fleet, until
from manual.scenes import scene, ssh_key, vkey
from stamp_lab import authority


def stamps(page, project):
    """The URL of an authority, whose root is in tsa-root.pem."""
    (folder := project.root / "authority").mkdir()
    server = page.enter_context(authority(folder))
    (project / "tsa-root.pem").write_bytes(server.root.read_bytes())
    return server.url


@scene("backups")
def backups(page, project):
    (safe := project.root / "safe").mkdir()
    page.words |= {"/mnt/safe": safe, "/path/to/": ""}
    page.hidden["interlock ledger"] = "twelve characters and more"
    made = project.lands("touch a").id
    page.follow("backup")
    project.state.rename(project.root / "lost")
    page.follow()
    assert made in [each["id"] for each in project.json("log")]
    project.sh("mkdir ~/.ssh; echo twelve characters and more > ~/.ssh/interlock-passphrase")
    project.sh(page.take("0 3 * * *").split(None, 5)[5])
    assert len(list(safe.iterdir())) == 2


@scene("erasing")
def erasing(page, project):
    page.words["9f2c"] = id = project.lands("echo Ann Customer").id
    page.follow()
    assert "Customer" not in project.interlock("show", id).out


@scene("ledger-format")
def ledger_format(page, project):
    project.lands("true")
    vkey(project)
    first = json.loads((project.root / "export/records.jsonl").read_text().splitlines()[1])
    page.shows_json('"previous"', first | {"fields": {"verdict": "allow"}})
    shown, real = page.take("— interlock/"), (project.root / "export/checkpoint").read_text()
    shape = r"(interlock/[0-9a-f]{16})\n\d+\n[\w+/]{43}=\n\n— \1 [\w+/]{91}=\n"
    assert re.fullmatch(shape, shown) and re.fullmatch(shape, real)


@scene("witnesses")
def witnesses(page, project):
    ssh_key(project, "ann")
    with Fleet(project.root, project=project) as fleet:
        node = fleet.add("web-1").project
        until(lambda: any(each["cosigned"] for each in project.json("ledger", "witnesses")))
        page.words["VKEY"] = vkey(node)
        assert "agrees" in page.follow("ledger witnesses")
        assert "web-1" in page.follow("--witness")
    page.follow("accept")
    project.sh(f"git init -q --bare {(remote := project.root / 'ledger.git')}")
    page.words |= {"git@example.com:ops/ledger.git": remote, "VKEY": vkey(project)}
    page.words["https://tsa.example.com"] = stamps(page, project)
    assert "1 time stamp" in page.follow("verify --ca")
    assert "checkpoint" in project.sh(f"git -C {remote} ls-tree --name-only HEAD")
    page.follow()
    assert vkey(project) != page.words["VKEY"]


@scene("conformance")
def conformance(page, project):
    project.sh("printf '#!/bin/sh\\nexec interlock conformance --answer' > my-verifier; chmod +x my-verifier")
    page.follow()
    assert (
        json.loads(page.take("a key twice"))
        in json.loads((project / "vectors/canonical.json").read_text())["vectors"]
    )
    answer = json.loads(project.interlock("conformance", "--answer", input=page.take('"suite"')).out)
    shown = json.loads(page.take('"why"'))
    assert answer | {"why": shown["why"]} == shown
