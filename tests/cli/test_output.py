"""What a person sees."""

import json
import os
import pty
import re
import subprocess

import click
import pytest

from interlock.cli.app import app


def on_a_terminal(project, *words, **env):
    terminal, inside = pty.openpty()
    subprocess.run(["interlock", *words], cwd=project.path, env=project.env | env, stdout=inside, check=True)
    os.close(inside)
    with open(terminal, "rb", buffering=0) as file:
        return file.read(1 << 16)


def test_colour_only_on_a_terminal(project):
    project.lands("true")
    assert b"\x1b[" in on_a_terminal(project, "log")
    assert b"\x1b[" not in on_a_terminal(project, "log", NO_COLOR="1")
    assert "\x1b[" not in project.interlock("log").out


def test_an_agents_text_stays_text(project):
    trick = "\x1b[2J\r\u202e"
    held = project.held(
        f"rm -r notes; echo '{trick}' > '{trick}\n\udcff' # {trick}", env={"INTERLOCK_AGENT": "bot"}
    )
    shown = [
        project.interlock(*words).out
        for words in (["show", held.id], ["log"], ["pending"], ["approve", held.id], ["undo"])
    ]
    assert not re.search("[\x1b\r\u202e\udcff]", held.err + "".join(shown))
    assert "+\\x1b[2J\\r\\u202e" in shown[0]


def test_the_diff_applies_with_patch(project):
    project.sh("seq 100 > numbers; printf 'no end' > open; cp -r . ../copy")
    landed = project.lands(
        "sed -i -e 5d -e '60s/$/!/' numbers; echo ' yet' >> open; echo new > src/new.py; rm README.md"
    )
    project.sh("cp -r . ../expected; echo later >> numbers")
    project.sh(
        "patch -sp1 -d ../copy && diff -r -x .git ../copy ../expected",
        input=project.json("show", landed.id)["diff"],
    )


def test_show_masks_secrets_and_describes_other_files(project):
    token = "ghp_" + "a1B2" * 9
    landed = project.lands(
        f"echo 'key = \"{token}\"' > conf.py; head -c 9 /dev/zero > blob; chmod +x README.md"
    )
    shown = project.interlock("show", landed.id).out
    assert token not in shown
    assert "binary: 0 bytes before, 9 after" in shown
    assert "file 644 becomes file 755" in shown


@pytest.mark.parametrize("command", ["log", "pending"])
def test_empty_lists_are_json_too(project, command):
    assert project.json(command) == []


def test_wrong_usage_and_unknown_ids(project):
    project.interlock("frobnicate", status=2)
    project.interlock("approve", status=2)
    project.interlock("undo", "--since", "last week", status=2)
    assert "interlock log" in project.interlock("show", "abc", status=1).err


def test_a_slip_is_answered_with_what_was_meant(project):
    assert "'approve'" in project.interlock("aprove", "9f2c", status=2).err
    assert "'verify'" in project.interlock("ledger", "verfy", status=2).err
    assert "-c 'SCRIPT'" in project.interlock("check", "git", "push", "-f", status=2).err
    assert "--explian" in project.interlock("check", "--explian", "-c", "ls", status=2).err
    assert str(project.state) in project.interlock("log").err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("status", "`interlock pending`"),
        ("init", "None is needed"),
        ("verify", "ledger verify"),
        ("shel", "No such command 'shel'.\n"),
        ("help ledger verfy", "'verify'"),
        ("skill run ./words/count", "Only a pinned skill runs"),
        ("skill run words count", "as one word"),
        ("skill run words/count FILE=a", "--set FILE=VALUE"),
    ],
)
def test_a_guess_is_answered_with_what_to_type(folder, line, said):
    assert said in folder.interlock(*line.split(), status=125 if line.startswith("skill") else 2).err


@pytest.mark.slow
def test_help_is_a_command_too_and_runs_nothing(folder):
    for words in ([], ["money", "credit", "buy"], ["run"]):
        assert folder.interlock("help", *words).out == folder.interlock(*words, "--help").out
    assert "Usage: interlock run" in folder.interlock("help", "run", "touch", "made").out
    assert folder.json("log") == []


def test_the_log_says_who_and_what_failed(folder):
    failed = folder.run("exit 3", "--agent", "bot")
    folder.run("true")
    plain, marked = folder.interlock("log").out.splitlines()
    assert plain.endswith("committed  true") and marked.endswith("committed  exit 3  (exit 3)  by bot")
    assert " 0 MB" not in folder.interlock("show", failed.id).out


@pytest.mark.slow
@pytest.mark.parametrize("command", ["doctor", "policy test"])
def test_a_policy_in_the_wrong_place_can_be_noticed(folder, command):
    (folder / "policy.toml").write_text(rule := '[[rule]]\nid = "no"\nverdict = "deny"\ntool = "x"\n')
    assert f"(none from {folder.state}/policy.toml)" in folder.interlock(*command.split()).out
    folder.policy(rule)
    assert f"(1 from {folder.state}/policy.toml)" in folder.interlock(*command.split()).out


@pytest.mark.parametrize("option", ["--since", pytest.param("--key", marks=pytest.mark.slow)])
def test_a_missing_file_is_named(project, option):
    said = project.interlock("ledger", "verify", option, "gone", status=1).err
    assert said == "interlock: error: cannot use gone: No such file or directory\n"


def test_a_tilde_that_no_shell_has_expanded_means_the_home_folder(folder):
    (folder.home / "shop").mkdir()
    env = {"INTERLOCK_HOME": "~/state", "INTERLOCK_WORKSPACE": "~/shop"}
    checks = json.loads(folder.interlock("doctor", "--json", env=env).out)["checks"]
    assert {str(folder.home / "state"), str(folder.home / "shop")} <= {each["detail"] for each in checks}
    assert folder.tree() == {}


def test_help_fits_a_screen_above_the_prompt_and_names_every_command(project):
    shown = project.interlock("--help").out
    assert len(shown.splitlines()) < 24 and max(map(len, shown.splitlines())) <= 80
    assert set(app.list_commands(None)) - set(shown.replace(",", " ").split()) == {"help", "hook", "shell"}
    assert "interlock run -- pytest" in project.interlock("run", "--help").out


@pytest.mark.slow
def test_no_help_is_too_wide_or_cut_short():
    def lines(command, name, parent=None):
        context = click.Context(command, parent, name, terminal_width=78)
        yield from command.get_help(context).splitlines()[1:]
        for each in command.list_commands(context) if isinstance(command, click.Group) else ():
            yield from lines(command.get_command(context, each), each, context)

    assert len(shown := list(lines(app, "interlock"))) > 500
    assert not [line for line in shown if len(line) > 80 or re.search(r" [^A-Z_ ]+\.\.\.$", line)]


def test_doctor_fails_exactly_when_a_line_does(project):
    project.interlock("halt")
    (project.home / ".cursor").mkdir()
    shown = project.interlock("doctor", cwd=project.home).out
    assert "FAIL" not in shown
    assert all(f"note  {name}:" in shown for name in ("workspace", "home", "cursor"))
    project.policy("rules = 1")
    assert "FAIL  policy:" in project.interlock("doctor", status=1).out


def test_completion_in_real_bash(project):
    held = project.held("rm -r notes")
    complete = 'eval "$(interlock completion bash)"; COMP_WORDS=({}); COMP_CWORD={}; _interlock_completion interlock; echo "${{COMPREPLY[@]}}"'
    assert project.sh(complete.format("interlock app", 1)) == "approve\n"
    assert project.sh(complete.format("interlock approve ''", 2)) == held.id[:12] + "\n"
