"""Ordinary shell that guards misjudge. `check`, each host's hook and `run` must agree on it."""

import pytest
from hooks.calls import HOSTS, passes, shell

COMMIT = """git commit --file=- <<'MSG'
Extend the runbook

It now explains why git clean -fdx and rm -rf src need a backup first.
MSG"""
ONLY_LISTED = """
[[rule]]
id = "others"
verdict = "ask"
effect = "process.exec"

[[rule]]
id = "listed"
verdict = "allow"
command = ["grep", "head", "pytest", "git log"]
overrides = ["others"]

[[rule]]
id = "no-pushes"
verdict = "deny"
command = "git push"
"""


def agree(project, script, status, rule=""):
    checked = project.interlock("check", "-c", script, status=status)
    assert rule in checked.out
    for host in HOSTS:
        answer = shell(project, host, script)
        assert passes(answer, host) if status == 0 else rule in answer.reason, (host, answer)
    result = project.run(script)
    assert result.outcome == "committed" if status == 0 else result.status == status, result
    assert rule in result.err, result


def test_a_commit_message_is_data(guarded):
    guarded.sh("mkdir -p docs; echo text > docs/runbook.md; git add docs")
    agree(guarded, COMMIT, 0)
    assert "Extend the runbook" in guarded.sh("git log -1")
    guarded.interlock("check", "-c", "sh <<'MSG'\ngit clean -fdx\nMSG", status=75)


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("grep -rnE 'TODO|later; maybe && soon' src 2>/dev/null | head -n 20", 0),
        ("git -C {app} --no-pager push backup main", 77),
        ("git -C {app} --no-pager log -n 3", 0),
        ("bash -lc 'LANG=C timeout 90 pytest -q tests/unit'", 0),
        ("env CI=1 nice pytest -x", 0),
        ("env CI=1 nice sort README.md", 75),
        ("env CI=1 timeout 90 git push backup main", 77),
    ],
)
def test_the_program_that_really_runs_gets_the_verdict(guarded, script, status):
    guarded.policy(ONLY_LISTED)
    agree(guarded, script.format(app=guarded.path), status, {0: "", 75: "others", 77: "no-pushes"}[status])


@pytest.mark.parametrize(
    "script",
    [
        "rm -r drafts/v1 drafts/v2",
        "find drafts -maxdepth 1 -name 'v*' -print0 | xargs -0 rm -r",
        "find drafts -maxdepth 1 -name 'v*' -exec rm -r {} +",
    ],
)
def test_another_program_launches_the_delete(guarded, script):
    guarded.sh("mkdir -p drafts/v1 drafts/v2; echo one > drafts/v1/a.md; echo two > drafts/v2/a.md")
    before = guarded.tree(git=False)
    agree(guarded, script, 75, "uncommitted-work")
    assert guarded.tree(git=False) == before
