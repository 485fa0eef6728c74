"""A sandbox that is built ahead of time must be no different from a new one."""

import errno
import os
import shlex

import pytest
from confine.box import python, with_mount, write

# Runs a first command, and lets the spare be built before anything changes.
AHEAD = """
import os, subprocess
from interlock.model.settings import SandboxSettings
from interlock.sandbox.confine import Layer, linux, prepare, spare
first = Layer(spec.workspace, spec.state + "/upper", spec.state + "/work")
os.mkdir(first.upper); os.mkdir(first.work)
run(replace(spec, layers=(first,), argv=["true"], settings=SandboxSettings()))
prepare()
spare._spares[False].sandbox.wait_until_ready()
def host(script):
    subprocess.run(script, shell=True, check=True, cwd=spec.workspace, env=spec.environment)
"""


def was_used(box):
    return (box.upper.parent / "scratch/spare").exists()


def test_it_shows_files_as_they_are_now_and_writes_to_the_stage(anywhere):
    places = f". ~ ~/.cache {anywhere.outside} {anywhere.root}"
    write(anywhere.home / ".cache/other")
    change = f"host('for d in {places}; do printf 1 > $d/new; done')"
    script = f"for d in {places}; do cat $d/new; done; echo 2 > made; umask"
    assert anywhere.output(script, prelude=f"{AHEAD}{change}; os.umask(0o27)") == "111110027\n"
    assert was_used(anywhere)
    assert (os.listdir(anywhere.upper), os.listdir(anywhere.workspace)) == (["made"], ["new"])


def test_it_shows_replaced_files_and_blocks_new_sockets(anywhere):
    folders = (anywhere.home, anywhere.home / ".cache", anywhere.root)
    files = " ".join(str(write(folder / "file", "old")) for folder in folders)
    paths = [str(folder / "s") for folder in folders]
    change = f"""
host('for f in {files}; do printf 1 > $f.draft; mv $f.draft $f; done')
import socket
for server, path in zip(servers := [socket.socket(socket.AF_UNIX) for _ in range(3)], {paths}):
    server.bind(path); server.listen()
"""
    connect = f"import socket; print(*(socket.socket(socket.AF_UNIX).connect_ex(p) for p in {paths}))"
    shown = anywhere.output(f"cat {files}; echo; {shlex.join(python(connect))}", prelude=AHEAD + change)
    assert shown.split() == ["111", *[str(errno.ECONNREFUSED)] * 3]
    assert was_used(anywhere)


@pytest.mark.parametrize(
    ("change", "script", "shown"),
    [
        ("mkdir ~/.ssh; echo s3cret > ~/.ssh/key", "ls ~/.ssh", ""),
        ("mv ~/.aws ~/old; mkdir ~/.aws; touch ~/.aws/key", "ls ~/.aws", ""),
        ("cd ..; mv app old; mkdir app; touch app/new", "ls", "new\n"),
        ("mkdir ~/.cache; touch ~/.cache/new", "ls ~/.cache", "new\n"),
        ("echo cafile=/new > ~/.npmrc", "cat ~/.npmrc", "cafile=/new\n"),
        ("chmod 711 ~", "stat -c %a ~", "711\n"),
    ],
)
def test_it_is_not_used_after_a_change_to_what_it_was_built_from(anywhere, change, script, shown):
    write(anywhere.home / ".aws/key")
    write(anywhere.home / ".npmrc", "cafile=/old")
    assert anywhere.output(script, prelude=f"{AHEAD}host({change!r})") == shown
    assert not was_used(anywhere)


def test_nor_after_a_change_of_policy(box):
    write(box.home / "diary", "s3cret")
    assert box.output("cat ~/diary", prelude=AHEAD, hide=("~/diary",)) == ""


@pytest.mark.parametrize(
    "change", ["host('touch ~/new')", "linux.mount('tmpfs', spec.environment['HOME'] + '/new')"]
)
def test_nor_after_a_change_around_mounts(box, change):
    if "mount" in change:
        write(box.home / "new/covered")
    prelude = with_mount(box.home / "disk") + AHEAD + change
    assert box.output("cd; find new", prelude=prelude) == "new\n"


def test_nor_after_a_command_that_could_not_start(box):
    write(box.home / ".cache/other")
    prelude = f"""{AHEAD}
from contextlib import suppress
from interlock.model.errors import SandboxError
with suppress(SandboxError):
    run(replace(spec, environment={{"PATH": "/nowhere"}}))
"""
    assert box.output("echo ran", prelude=prelude) == "ran\n"
    assert not was_used(box)
