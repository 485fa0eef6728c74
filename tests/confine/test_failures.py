"""A sandbox that does not start, and hints for commands that it makes fail."""

import os
import shutil
import socket
import subprocess

import pytest
from confine.box import python, with_mount, write

from interlock.model.errors import SandboxError
from interlock.sandbox.confine import diagnose, find_program

REFUSAL = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
APPARMOR = "from interlock.sandbox.confine import bubblewrap; bubblewrap.apparmor_restricts = lambda: True"
BECOME_USER = """
import ctypes, os
os.setgroups([]); os.setgid(4321); os.setuid(4321)
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)  # Dumpable again, as after an exec.
"""


def program(path, script="exit 0"):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return path


def first_on_path(path):
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}


def refusal(box, **options):
    with pytest.raises(SandboxError, match="the sandbox cannot start") as caught:
        box.run("touch marker", **options)
    assert not os.listdir(box.workspace)
    assert not os.listdir(box.upper)
    return caught.value


def test_a_bubblewrap_that_is_refused(box):
    error = refusal(box, env=first_on_path(program(box.outside / "bwrap", REFUSAL)))
    assert "uid map: Permission denied" in str(error)
    assert "AppArmor profile" in error.hint


def test_a_bubblewrap_that_does_nothing(box):
    assert "no reason" in str(refusal(box, env=first_on_path(program(box.outside / "bwrap"))))


def test_no_bubblewrap(box):
    assert "apt install bubblewrap" in refusal(box, env={"PATH": str(box.outside)}).hint


def test_no_user_namespaces(box):
    prelude = with_mount(box.outside) + "linux.write('/proc/sys/user/max_user_namespaces', b'0')"
    assert "sysctl user.max_user_namespaces" in refusal(box, prelude=prelude).hint


def test_a_state_that_cannot_hold_an_overlay(box):
    prelude = (
        with_mount(box.outside)
        + f"""
import msgspec
os.chdir({str(box.outside)!r})
for name in ('lower', 'upper', 'work', 'state'):
    os.mkdir(name)
linux.mount('overlay', 'state', 'lowerdir=lower,upperdir=upper,workdir=work,userxattr')
folders = [os.path.abspath(f'state/{{name}}') for name in 'ab']
list(map(os.mkdir, folders))
spec = msgspec.structs.replace(spec, layers=(type(spec.layers[0])(spec.workspace, *folders),))
"""
    )
    error = refusal(box, prelude=prelude)
    assert "kept on overlay" in str(error)
    assert "INTERLOCK_HOME" in error.hint


def test_under_apparmor_only_bubblewrap_makes_a_user_namespace(box):
    if os.geteuid() == 0:
        pytest.skip("AppArmor does not restrict root")
    prelude = f"""{APPARMOR}
from interlock.sandbox.confine import linux
unshare = linux.unshare
linux.unshare = lambda flags: 1 / 0 if flags & linux.NEW_USER else unshare(flags)
"""
    write(box.workspace / "a/file")
    box.output(python("import os; os.rename('a', 'b')"), prelude=prelude)
    assert (box.upper / "b/file").exists()


def test_the_apparmor_fix_names_the_program(box):
    stub = program(box.outside / "bwrap", REFUSAL)
    hint = refusal(box, env=first_on_path(stub), prelude=APPARMOR).hint
    assert hint.startswith("AppArmor restricts")
    assert f"s|/usr/bin/bwrap|{stub}|" in hint and "bwrap.apparmor" in hint


def test_programs_that_the_workspace_controls_are_skipped(box, monkeypatch):
    planted, real = program(box.workspace / "bin/tool"), program(box.outside / "bin/tool")
    (box.home / "folder").symlink_to(planted.parent)
    (box.workspace / "hop").symlink_to(real)
    (box.home / "tool").symlink_to("../projects/app/hop")
    monkeypatch.chdir(real.parent)
    path = f":.:{planted.parent}:{box.home}/folder:{box.home}"
    assert find_program("tool", path, str(box.workspace)) is None
    assert find_program("tool", f"{path}:{real.parent}", str(box.workspace)) == str(real)
    assert find_program("tool", str(real.parent), "/") == str(real)


def test_diagnose(box, monkeypatch):
    monkeypatch.chdir("/")
    assert [check.ok for check in diagnose(str(box.state))] == [True] * 3
    monkeypatch.setenv("PATH", str(program(box.home / "bwrap", REFUSAL).parent))
    failed = diagnose(str(box.outside))[-1]
    assert not failed.ok
    assert "AppArmor" in failed.fix


def test_the_hosts_ports_are_out_of_reach(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        connect = f": <> /dev/tcp/127.0.0.1/{port}"
        assert f"port {port}; a person can add it to `[network] host_ports`" in box.run(connect).exit.hint
    assert box.run(connect).exit.hint is None


def test_there_is_only_a_loopback(box):
    code = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(s.getsockname())"
    )
    box.output(python(code))
    assert box.output("tail -n +2 /proc/net/route") == ""


@pytest.mark.parametrize(
    ("message", "hint"),
    [
        ("curl: (6) Could not resolve host: example.test", "no network"),
        ("npm error code EAI_AGAIN", "no network"),
        ("KeyError: 'DEPLOY_TOKEN'", "withholds the variable DEPLOY_TOKEN"),
        ("Could not open a connection to your authentication agent.", "SSH agent"),
        ("Cannot connect to the daemon at unix://{socket}. Is it running?", "host's socket"),
        ("KeyError: 'OTHER_TOKEN'", None),
        ("cat: absent: No such file or directory", None),
        ("cat: {home}/.ssh/absent: No such file or directory", None),
        ("bash: ./run: Permission denied", None),
    ],
)
def test_hints(box, message, hint):
    (box.home / ".ssh").mkdir()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(box.outside / "s"))
    message = message.format(socket=box.outside / "s", home=box.home)
    env = {"DEPLOY_TOKEN": "a1b2c3d4e5f6", "SSH_AUTH_SOCK": "/absent"}
    given = box.run(["sh", "-c", 'echo "$0" >&2; exit 1', message], env=env).exit.hint
    assert hint in given if hint else given is None


def test_no_hint_after_success(box):
    assert box.run("touch ~/file; true").exit.hint is None


def test_a_hint_when_stderr_is_a_file(box):
    with write(box.outside / "log", "earlier: Read-only file system\n").open("a") as log:
        subprocess.run(box.prepare("false"), stderr=log, check=True)
        assert box.outcome().hint is None
        subprocess.run(box.prepare("touch ~/file"), stderr=log, check=True)
        assert "outside the workspace" in box.outcome().hint


@pytest.mark.root
def test_a_file_of_another_group_is_explained(box):
    file = write(box.workspace / "file")
    argv = box.prepare("echo more >> file", prelude=BECOME_USER)
    subprocess.run(["chown", "-R", "4321:4321", box.root], check=True)
    shutil.chown(file, group=4322)
    subprocess.run(argv, stderr=subprocess.PIPE, check=True)
    assert "chgrp" in box.outcome().hint
