"""`interlock run` as a drop-in for running the command."""

import json
import os
import resource
import subprocess

import pytest


def test_streams_and_status_pass_through(project):
    result = project.run("cat; echo oops >&2; echo x > made; exit 3", input="in\x00put")
    assert (result.status, result.out, result.err) == (3, "in\x00put", "oops\n")
    assert (result.outcome, result.exit_code, result.isolation) == ("committed", 3, "staged")
    assert (project / "made").exists()


def test_arguments_are_not_shell_text(project):
    assert (
        project.lands(["printf", "%s|", "$(touch x)", "a b", "--report", "\udcff"]).out
        == "$(touch x)|a b|--report|\udcff|"
    )
    assert project.run(["no-such-program"]).status == 127


def test_the_report_lists_what_changed(project):
    result = project.lands(
        "echo x >> README.md; rm assets/a.svg; mkdir -p a/b empty; touch a/b/c src/tax.py; : >> .gitignore",
        cwd=project.path,
    )
    assert result.changes == {
        "created": ["a/b/c", "empty"],
        "modified": ["README.md"],
        "deleted": ["assets/a.svg"],
        "git": [],
    }


def test_the_workspace_is_the_enclosing_work_tree(project):
    assert project.lands("touch ../top here", cwd=project / "src").changes["created"] == ["src/here", "top"]
    pinned = project.run(
        "touch here2 ../top2", cwd=project / "src", env={"INTERLOCK_WORKSPACE": str(project / "src")}
    )
    assert (pinned.status, pinned.changes["created"]) == (1, ["here2"])
    assert pinned.err.splitlines()[-1].startswith("interlock: ")


def test_nothing_is_writable_in_the_home_folder(project):
    result = project.run("touch made", cwd=project.home)
    assert (result.status, result.isolation) == (1, "confined")
    assert "Nothing is writable" in result.err
    assert not (project.home / "made").exists()


def test_the_default_home_follows_xdg(project):
    del project.env["INTERLOCK_HOME"]
    project.lands("true")
    assert (project.home / ".local/state/interlock").stat().st_mode & 0o777 == 0o700
    project.lands("true", env={"XDG_STATE_HOME": str(project.root / "xdg")})
    assert (project.root / "xdg/interlock").is_dir()


def test_commands_of_a_workspace_share_a_private_tmp(project):
    name = f"/tmp/shared-{os.urandom(6).hex()}"
    project.lands(f"echo kept > {name}")
    assert project.lands(f"cat {name}").out == "kept\n"
    assert not os.path.exists(name)


def test_a_dry_run_lands_nothing(project):
    before = project.tree()
    result = project.run("rm -r notes; echo new > new.txt", "--dry-run")
    assert (result.status, result.outcome, result.rules) == (0, "previewed", ["uncommitted-work"])
    assert "would be held" in result.err
    assert "+new" in project.interlock("show", result.id).out
    assert (project.tree(), project.json("pending")) == (before, [])


def test_a_denied_change_discards_the_whole_stage(project):
    project.policy('[[rule]]\nid = "frozen"\nverdict = "deny"\neffect = "file.modify"\npath = "assets/"\n')
    before = project.tree()
    result = project.run("touch new; sed -i s/image/x/ assets/*")
    assert (result.status, result.outcome, result.rules) == (77, "denied", ["frozen"])
    assert project.tree() == before
    project.interlock("approve", result.id, status=1)


def test_printing_the_projects_secrets_asks_first(project):
    result = project.run("cat .env")
    assert (result.outcome, result.out) == ("asked", "")
    assert project.lands("set -a; . ./.env; test -n $ITEM_1").err == ""


def test_a_command_cannot_approve_its_own_hold(project):
    held = project.held("rm -r notes")
    assert project.run(["bash", "-c", 'exec "$0" "$@"', "interlock", "approve", held.id]).status != 0
    assert [entry["id"] for entry in project.json("pending") if entry["state"] == "held"] == [held.id]


def test_the_report_does_not_follow_a_link_that_the_command_left(project):
    victim = project.home / ".profile"
    victim.write_text("mine")
    project.interlock("run", "--report", "out.json", "--", "ln", "-s", victim, "out.json")
    assert victim.read_text() == "mine"
    assert json.loads((project / "out.json").read_text())["outcome"] == "committed"


def test_output_streams_in_flat_memory(project):
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (200 << 20,) * 2)

    process = project.start(
        "run", "-c", "head -c 600M /dev/zero", stderr=subprocess.STDOUT, preexec_fn=limit, text=False
    )
    assert sum(map(len, iter(lambda: process.stdout.read(1 << 20), b""))) == 600 << 20
    assert process.wait() == 0


BROKEN = {
    "policy syntax": ("echo '[[rule]' > ../state/policy.toml", "policy.toml"),
    "policy key": (
        'printf \'[[rule]]\\nid="a"\\nverdict="deny"\\ncomand="x"\\n\' > interlock.toml',
        "command",
    ),
    "policy unreadable": ("touch ../state/policy.toml; chmod 0 ../state/policy.toml", "policy.toml"),
    "policy is a pipe": ("mkfifo interlock.toml", "not a file"),
    "ledger unwritable": ("chmod 400 ../state/interlock.db*", "ledger"),
    "ledger damaged": (
        "rm -f ../state/interlock.db-*; yes | head -c 9000 > ../state/interlock.db",
        "damaged",
    ),
    "home unwritable": ("chmod -R a-w ../state", "writable"),
}


@pytest.mark.parametrize(("damage", "words"), BROKEN.values(), ids=BROKEN)
def test_fails_closed(project, damage, words):
    project.lands("true")
    project.sh(damage)
    result = project.run("echo ran; touch marker")
    assert (result.status, result.outcome, result.out) == (125, "failed", "")
    assert words in result.err
    assert not (project / "marker").exists()


def test_a_missing_sandbox_fails_closed(project):
    result = project.run("echo ran", env={"PATH": project.env["PATH"].split(":")[0]})
    assert (result.status, result.out) == (125, "")
    assert "bubblewrap" in result.err


@pytest.mark.parametrize(
    "words", [[], ["-c", "true", "--", "true"], ["--bogus", "true"], ["--report", "/no/such/r", "true"]]
)
def test_wrong_usage_is_not_mistaken_for_the_commands_status(project, words):
    project.interlock("run", *words, status=125)


def test_a_path_too_long_to_land(project):
    before = project.tree()
    result = project.run(
        ["python3", "-c", "import os\nfor _ in range(1500): os.mkdir('abc'); os.chdir('abc')"]
    )
    assert (result.status, result.outcome) == (125, "failed")
    assert "longer than" in result.err
    assert (project.tree(), os.listdir(project.state / "stages")) == (before, [])


def test_a_script_given_as_a_program_is_pointed_to_the_option(project):
    result = project.run(["echo hi"])
    assert (result.status, result.err) == (
        127,
        "interlock: echo hi: command not found. For a script, use -c.\n",
    )


def test_a_script_without_its_quotes_is_refused_with_advice(folder):
    assert "whole script in quotes" in folder.interlock("run", "-c", "echo", "a", status=125).err
