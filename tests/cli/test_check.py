"""`check` and `policy replay`."""

import json

RULES = '[[rule]]\nid = "deploys"\nverdict = "ask"\ncommand = "make deploy"\n[[rule]]\nid = "no-push"\nverdict = "deny"\ncommand = "git push"\n'


def test_check_judges_and_neither_runs_nor_records(project):
    project.policy(RULES)
    for script, status in (("touch made", 0), ("touch made; make deploy", 75), ("git push", 77)):
        project.interlock("check", "-c", script, status=status)
    assert "file.create" in project.interlock("check", "--explain", "-c", "touch made").out
    assert not (project / "made").exists()
    assert project.json("log") == []
    project.interlock("check", status=2)


def test_check_knows_what_the_policy_calls_rebuildable(project):
    project.interlock("check", "-c", "rm -r data", status=75)
    project.policy('[stage]\nrebuildable = ["data"]\n')
    project.interlock("check", "-c", "rm -r data")


def test_a_batch_has_one_answer_for_each_line(project):
    project.policy(RULES)
    nested = json.dumps({"command": "$(" * 500 + ")" * 500})
    lines = [
        '\ufeff{"command": "make deploy", "kind": "x"}',
        "",
        "oops",
        '{"command": "ls", "command": "git push"}',
        nested,
        '{"command": "ls"}',
    ]
    answers = [
        json.loads(line)
        for line in project.interlock("check", "--batch", input="\r\n".join(lines), status=1).out.splitlines()
    ]
    assert [answer["verdict"] for answer in answers] == ["ask", "deny", "deny", "deny", "allow"]
    assert answers[0] == {"verdict": "ask", "rules": ["deploys"]}
    assert "line 3" in answers[1]["error"]


def test_replay_shows_what_would_differ(project):
    project.policy(RULES)
    project.run("git push")
    project.run("make deploy")
    landed, held = project.lands("echo x >> README.md"), project.held("rm -r notes")
    project.interlock("undo")
    assert "0 of 4 decisions" in project.interlock("policy", "replay", project.state / "policy.toml").out
    (candidate := project.root / "candidate.toml").write_text(
        RULES
        + '[[rule]]\nid = "docs"\nverdict = "deny"\npath = "*.md"\neffect = "file.modify"\n'
        + '[[rule]]\nid = "notes"\nverdict = "allow"\npath = "notes"\noverrides = ["uncommitted-work"]\n'
    )
    differences = [
        (each["id"], each["was"], each["verdict"]) for each in project.json("policy", "replay", candidate)
    ]
    assert differences == [(held.id, "ask", "allow"), (landed.id, "allow", "deny")]
