"""When the level `confined` is used, and what people are told."""

import os
import shutil
import subprocess
import sys

import pytest

import interlock

CHOICE = '[sandbox]\nlevel = "confined"\n'


def refused(project, *flags, **options):
    result = project.run("touch marker.txt", *flags, **options)
    assert (result.status, result.outcome, result.exit_code) == (125, "failed", None), result
    assert not (project / "marker.txt").exists()
    return result.err


def test_run_refuses_until_the_user_chooses_and_a_project_cannot(denied):
    (denied / "interlock.toml").write_text(CHOICE)
    said = refused(denied)
    assert "AppArmor" in said and 'level = "confined"' in said


def test_a_stage_is_used_wherever_there_is_one(project):
    project.policy(CHOICE)
    assert project.lands("touch made").isolation == "staged"
    assert project.json("doctor")["isolation"] == "staged"


def test_doctor_names_the_fix_and_the_choice(confined):
    assert confined.json("doctor")["isolation"] == "confined"
    confined.policy("")
    said = confined.interlock("doctor", status=1).out
    profile = next(word for word in said.split() if word.endswith("bwrap.apparmor"))
    with open(profile) as file:
        assert "userns," in file.read()
    for words in ("seccomp", "confined: available", "gives up", 'level = "confined"', "Isolation: none"):
        assert words in said


def test_a_mount_beneath_the_workspace_steps_down_and_is_undone(confined):
    confined.env["PATH"] = confined.env["PATH"].partition(":")[2]
    script = """
        mount --bind notes notes
        as_user="unshare --map-user=1000 --map-group=1000"
        $as_user interlock doctor
        $as_user interlock run -c 'echo new > notes/todo.md; echo new > README.md'
        cat notes/todo.md
        $as_user interlock undo
    """
    before = confined.tree()
    done = confined.call("unshare", "-Urm", "bash", "-ec", script)
    assert "notes is a mount point" in done.stdout and "Isolation: confined" in done.stdout, done
    assert "\nnew\n" in done.stdout and done.returncode == 0, done
    assert confined.tree() == before


def test_refuses_to_leave_its_own_installation_writable(confined):
    shutil.copytree(os.path.dirname(interlock.__file__), confined / "lib/interlock")
    assert "is Interlock's own" in refused(confined, env={"PYTHONPATH": str(confined / "lib")})


@pytest.mark.parametrize("grant", ['secrets = "DEMO"', 'lend = "ssh-agent"', 'reach = "example.com"'])
def test_it_says_that_a_grant_is_not_given(confined, grant):
    confined.interlock("secret", "set", "DEMO", input="plain words")
    confined.policy(f"{CHOICE}[[rule]]\nid = 'demo'\nverdict = 'allow'\ncommand = 'printenv'\n{grant}\n")
    for script in ("printenv DEMO", "printenv DEMO | cat"):
        result = confined.run(script)
        assert (result.out, len(result.err.splitlines())) == ("", 1), result
        assert "did not get what the rule 'demo' grants: the level `confined`" in result.err
    assert confined.lands("true").err == ""


def test_it_says_why_a_script_stays_inside(confined):
    confined.policy(f"{CHOICE}[[rule]]\nid = 'demo'\nverdict = 'allow'\ncommand = 'id'\noutside = true\n")
    assert "Run it by itself" in confined.lands("id | cat").err


def test_a_dry_run_is_refused(confined):
    assert "nothing can hold writes back" in refused(confined, "--dry-run")


@pytest.mark.parametrize(("call", "errno"), [(444, 38), (446, 0)], ids=["missing", "only-pretends"])
def test_refuses_unless_landlock_is_enforced(confined, call, errno):
    assert "not enforce" in refused(confined, env={"NO_LANDLOCK": str(call), "ERRNO": str(errno)})


def test_refuses_what_it_cannot_hide(confined):
    confined.policy(CHOICE + 'hide = [".env"]\n')
    assert ".env is to be hidden" in refused(confined)


def test_the_text_is_judged_beforehand(confined):
    before = confined.tree()
    asked = confined.run("git reset --hard")
    assert (asked.status, asked.outcome, confined.tree()) == (75, "asked", before)
    confined.interlock("approve", asked.id)
    assert confined.lands("git reset --hard").changes["modified"] == ["src/price.py"]


def test_commands_import_without_the_calls_that_only_linux_has(folder):
    code = """
import ctypes, fcntl, importlib, os, pkgutil, select, signal, socket, time
for module, names in {
    os: "O_PATH pidfd_open memfd_create eventfd listxattr getxattr setxattr sched_getaffinity pipe2 splice",
    fcntl: "F_SETSIG F_SETLEASE F_ADD_SEALS F_SETPIPE_SZ", select: "epoll POLLRDHUP", time: "CLOCK_BOOTTIME",
    signal: "pidfd_send_signal sigtimedwait SIGRTMIN", socket: "SO_PEERCRED AF_NETLINK SOCK_CLOEXEC",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
import interlock.cli, interlock.gate.running.confined
for each in pkgutil.iter_modules(interlock.cli.__path__, "interlock.cli."):
    importlib.import_module(each.name)
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | folder.env)
