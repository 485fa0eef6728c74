"""What a command can read and write."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import pytest
from confine.box import Box, python, with_mount, write

import interlock
from interlock.model.errors import SandboxError
from interlock.sandbox.confine import bubblewrap

CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"


def listen(path):
    server = socket.socket(socket.AF_UNIX)
    server.bind(str(path))
    server.listen()
    return server


def test_writes_go_to_the_upper_layer(anywhere):
    write(anywhere.workspace / "old")
    assert anywhere.output("cat old; echo new > new; rm old; ls -A") == "contentnew\n"
    assert os.listdir(anywhere.workspace) == ["old"]
    assert sorted(os.listdir(anywhere.upper)) == ["new", "old"]


def test_any_characters_in_paths(box):
    odd = Box(box.root / "a,b:c\\d \n'\udcff")
    assert odd.output("echo hi > f; cat f") == "hi\n"
    assert (odd.upper / "f").exists()


@pytest.mark.parametrize("where", ["home", "outside"])
def test_the_rest_is_read_only(anywhere, where):
    kept = write(getattr(anywhere, where) / "kept")
    result = anywhere.run(f"cat {kept}; rm {kept} || echo x > {kept} || touch {kept}.new")
    assert (result.out, result.exit.status) == ("content", 1)
    assert "outside the workspace" in result.exit.hint
    assert kept.read_text() == "content"


def test_nothing_is_writable_without_layers(anywhere):
    result = anywhere.run("touch new", staged=False)
    assert "Nothing is writable" in result.exit.hint
    assert not os.listdir(anywhere.workspace)


def test_tmp_shows_the_host_and_keeps_writes_private(box):
    shared = write(box.root / "shared")
    box.output(f"echo ' more' >> {shared}")
    assert box.output(f"cat {shared}") == "content more\n"
    assert shared.read_text() == "content"


def test_scratch_folders_are_private(anywhere):
    name = anywhere.root.name
    script = f"for d in /var/tmp /dev/shm $TMPDIR; do echo x > $d/{name}.x || exit; done; mktemp"
    anywhere.output(script, env={"TMPDIR": str(anywhere.outside)})
    assert not [
        d for d in ("/var/tmp", "/dev/shm", "/tmp", anywhere.outside) if Path(d, f"{name}.x").exists()
    ]


@pytest.mark.parametrize("parent", ["/var/tmp", "/dev/shm"])
def test_a_workspace_in_a_scratch_folder(box, parent):
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        box.workspace = write(Path(folder, "app/old")).parent
        assert box.output("cat old; touch new; ! touch ../beside") == "content"
        assert os.listdir(box.upper) == ["new"]


def test_a_folder_that_can_only_be_passed_through(anywhere):
    file = write(anywhere.outside / "closed/open/file")
    (anywhere.outside / "closed").chmod(0o111)
    assert anywhere.output(f"cat {file}") == "content"


@pytest.mark.parametrize("where", ["root", "home", "workspace", "outside", "state"])
def test_host_sockets_are_out_of_reach(anywhere, where):
    path = getattr(anywhere, where) / "s"
    with listen(path):
        result = anywhere.run(python(CONNECT, path))
    assert "ConnectionRefusedError" in result.err or "FileNotFoundError" in result.err


@pytest.mark.parametrize("mounted", [False, True])
def test_a_socket_bound_later_is_out_of_reach(anywhere, mounted):
    prelude = with_mount(anywhere.home / "disk") if mounted else ""
    code = f"print(flush=True); input()\ntry: {CONNECT}\nexcept OSError: print('unreached')"
    process = anywhere.start(python(code, anywhere.home / "s"), prelude=prelude)
    with listen(anywhere.home / "s"):
        assert process.communicate("\n")[0] == "unreached\n"


def test_a_command_can_use_its_own_sockets(box):
    code = (
        "import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); s.listen(); " + CONNECT
    )
    for path in ("own", box.root / "own"):
        box.output(python(code, path))


def test_folders_with_mounts_beneath_them_stay_readable(anywhere):
    write(anywhere.home / "file")
    write(anywhere.home / "folder/file")
    (anywhere.home / "link").symlink_to("file")
    script = (
        f"cd; cat file folder/file link 'a disk/mounted'; ! touch file && touch /tmp/{anywhere.root.name}.x"
    )
    assert anywhere.output(script, prelude=with_mount(anywhere.home / "a disk")) == "content" * 3 + "mounted"
    assert (anywhere.state / f"tmp/{anywhere.root.name}.x").exists()


def test_a_remote_mount_that_never_answers_does_not_hang_the_start(anywhere):
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("FUSE is not available")
    (anywhere.home / "remote").mkdir()
    prelude = f"""{with_mount(anywhere.outside)}
options = f"fd={{os.open('/dev/fuse', os.O_RDWR)}},rootmode=40000,user_id={{user}},group_id={{group}}"
linux.mount("fuse", {str(anywhere.home / "remote")!r}, options)
"""
    assert anywhere.output("echo started", prelude=prelude) == "started\n"


def test_bubblewraps_own_file_is_read_only(box):
    if bubblewrap.apparmor_restricts():
        pytest.skip("a copy of bubblewrap has no AppArmor profile")
    copy = shutil.copy(shutil.which("bwrap"), box.outside)
    result = box.run("chmod 700 /proc/1/exe", env={"PATH": f"{box.outside}:{os.environ['PATH']}"})
    assert result.exit.status == 1
    assert os.stat(copy).st_mode & 0o777 == 0o755


def test_a_mount_in_the_workspace_is_explained(box):
    with pytest.raises(SandboxError, match="disk is a mount point"):
        box.run("true", prelude=with_mount(box.workspace / "disk"))


def test_a_link_left_in_tmp_does_not_move_the_next_workspace(box):
    (box.state / "tmp" / box.root.name).symlink_to(box.outside)
    with pytest.raises(SandboxError, match="cannot be set up") as caught:
        box.run("true")
    assert str(box.state / "tmp") in caught.value.hint
    assert not os.listdir(box.outside)


def test_the_state_is_empty_and_read_only(anywhere):
    write(anywhere.state / "key")
    result = anywhere.run(f"ls -A {anywhere.state}; echo $INTERLOCK_SANDBOX; touch {anywhere.state}/x")
    assert result.out == "1\n"
    assert "Interlock's home" in result.exit.hint


def test_credentials_are_hidden(anywhere):
    home = anywhere.home
    for name in (
        ".aws/credentials",
        ".netrc",
        ".config/gh/hosts.yml",
        "dots/kube/config",
        "dots/key",
        "moved",
    ):
        write(home / name, "s3cret")
    (home / ".kube").symlink_to("dots/kube")
    (home / ".ssh").mkdir()
    (home / ".ssh/id_ed25519").symlink_to("../dots/key")
    write(home / ".gitconfig", "s3cret is only a word here")
    found = anywhere.output("cd; grep -Rl s3cret .", env={"KUBECONFIG": str(home / "moved")})
    assert found == "./.gitconfig\n"
    assert "hides" in anywhere.run("cat ~/.aws/credentials").exit.hint


def test_hide_and_reveal(box):
    for name in (".ssh/known_hosts", ".ssh/key", ".npmrc", "diary/monday"):
        write(box.home / name, "s3cret")
    write(box.workspace / "prod.pem", "s3cret")
    settings = {"hide": ("~/diary", "*.pem", ".absent"), "reveal": ("~/.ssh/known_hosts", "~/.npmrc")}
    found = box.output("ls -A; cat prod.pem; cd; grep -rl s3cret . | sort", **settings)
    assert found == "prod.pem\n./.npmrc\n./.ssh/known_hosts\n"
    assert not os.listdir(box.upper)


def test_the_state_cannot_be_revealed(box):
    write(box.state / "keys/key")
    assert box.output(f"ls -A {box.state}", reveal=(str(box.state), str(box.state / "keys"))) == ""


def test_the_installation_is_read_only_in_the_workspace(box, monkeypatch):
    shutil.copytree(Path(interlock.__file__).parent, box.workspace / "lib/interlock")
    monkeypatch.setenv("PYTHONPATH", str(box.workspace / "lib"))
    result = box.run("touch lib/other && echo 'import x' >> lib/interlock/__init__.py")
    assert "own installation" in result.exit.hint
    assert os.listdir(box.upper / "lib") == ["other"]


def test_variables(box):
    env = {"GITHUB_TOKEN": "a1b2c3d4e5f6", "NPM_TOKEN": "a1b2c3d4e5f6", "SSH_AUTH_SOCK": "/s", "a.b": "c"}
    lines = box.output(["env"], env=env, pass_env=("NPM_*",)).splitlines()
    assert env.keys() & {line.partition("=")[0] for line in lines} == {"NPM_TOKEN", "a.b"}
    assert "GIT_OPTIONAL_LOCKS=0" in lines


def test_git_keeps_the_users_settings_and_does_no_housekeeping(box):
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "user.name", "GIT_CONFIG_VALUE_0": "Tester"}
    script = "git config user.name; git config gc.auto; git config maintenance.auto"
    assert box.output(script, env=env) == "Tester\n0\nfalse\n"


@pytest.mark.root
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_works_on_another_users_files_and_has_no_other_power(box):
    file = write(box.workspace / "folder/file")
    for path in (file, file.parent, box.workspace):
        os.chown(path, 4321, 4321)
        path.chmod(0o700)
    box.output(python("import os; open('folder/file', 'a').write('!'); os.rename('folder', 'moved')"))
    assert [(box.upper / name).stat().st_uid for name in ("moved", "moved/file")] == [4321, 4321]
    assert box.output("grep CapBnd /proc/self/status").split()[1] == "000000000000001b"
    box.output("! test -w /proc/sys/kernel/core_pattern && ! unshare --user true && ! test -s /etc/shadow")
    assert box.output("findmnt -no OPTIONS /dev/null").startswith("ro,")
