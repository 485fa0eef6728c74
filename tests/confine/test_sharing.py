"""What a workspace's commands have in common: a loopback, /tmp and caches."""

import os
import shutil
import socket
from contextlib import contextmanager

import pytest
from confine.box import eventually, python, with_mount, write

from interlock.model.settings import NetworkSettings
from interlock.sandbox.confine.scratch import Scratch

SERVE = """
import socket, sys, threading
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
def serve():
    while True:
        with server.accept()[0] as connection:
            connection.sendall(b"inside")
threading.Thread(target=serve, daemon=True).start()
print(flush=True); input()
"""
APART = {"apart": True}


@contextmanager
def running(box, command="echo; read _", **options):
    process = box.start(command, **options)
    try:
        yield process
    finally:
        process.communicate("\n", timeout=10)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def refused(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) != 0


def test_one_loopback_for_each_workspace(box):
    ask = f"cat < /dev/tcp/127.0.0.1/{(port := free_port())}"
    with running(box, python(SERVE, port)):
        assert box.output(ask) == "inside"
        assert refused(port)
        assert box.run(ask, spec=APART).exit.status == 1
        box.workspace = box.outside
        assert box.run(ask).exit.status == 1


def test_a_published_port_until_the_policy_drops_it(box):
    ports = {"ports": NetworkSettings(publish=(port := free_port(),))}
    with running(box, python(SERVE, port), spec=ports):
        box.output("true", spec=APART)
        with socket.create_connection(("127.0.0.1", port)) as client:
            assert client.recv(99) == b"inside"
        box.output("true")
        assert refused(port)
        with socket.create_server(("127.0.0.1", port)):
            assert box.run("true", spec=ports).exit.unpublished == (port,)


def test_a_host_port_until_the_policy_drops_it(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(10)
        ports = {"ports": NetworkSettings(host_ports=(port := server.getsockname()[1],))}
        script = f"exec 3<> /dev/tcp/127.0.0.1/{port}; echo hello >&3; echo; cat <&3; echo closed"
        with running(box, script, spec=ports) as process, server.accept()[0] as connection:
            assert connection.recv(99) == b"hello\n"
            assert "host_ports" in box.run(f": <> /dev/tcp/127.0.0.1/{port}").exit.hint
            assert process.stdout.readline() == "closed\n"


@pytest.mark.parametrize("folder", ["{root}", "~/.cache"])
def test_files_and_locks_are_shared_at_once(box, folder):
    enter = f"cd {folder.format(root=box.root)}"
    with running(box, f"{enter}; test -e new; exec 3> lock; flock 3; echo; read _; test -e new"):
        first = box.exchange
        box.output(f"{enter}; ! flock -n lock true && touch new")
    box.exchange = first
    assert box.outcome().status == 0


@pytest.mark.parametrize("folder", [".", "home/.cache"])
def test_a_command_sees_what_the_host_has_changed(box, folder):
    old = write(box.root / folder / "old", "1")
    with running(box):
        assert box.output(f"cd {old.parent}; cat old; ! cat new") == "1"
        write(old.with_name("draft"), "2").rename(old)
        write(old.with_name("new"), "3")
        assert box.output(f"cd {old.parent}; cat old new") == "23"


def test_a_hosts_file_tool_and_the_shared_tmp(box):
    scratch = Scratch(str(box.state / "tmp"), str(box.state / "notes"), [str(box.root)])
    path = box.root / "note"
    with running(box):
        box.output(f"printf shell > {path}")
        assert scratch.bring_out(str(path))
        assert path.read_text() == "shell"
        for script in ("true", f"rm {path}; ! cat {path}"):
            box.output(script)
            scratch.take_in(str(write(path, script)))
            assert box.output(f"cat {path}") == script


def test_a_run_apart_sees_what_is_shared_and_keeps_nothing(box):
    files = f"{box.root}/file ~/.cache/file"
    box.output(f"echo kept | tee {files}")
    assert box.output(f"cat {files}; rm {files}", spec=APART) == box.output(f"cat {files}") == "kept\nkept\n"


def test_a_pristine_run_sees_only_the_hosts_tmp_with_a_mount_beneath_it(box):
    prelude, planted = with_mount(box.root / "disk"), f"/tmp/{box.root.name}.planted"
    box.output(f"echo planted > {planted}", prelude=prelude)
    script = f"! cat {planted} && touch {planted} && cat {box.root}/disk/mounted"
    assert box.output(script, prelude=prelude, spec=APART | {"pristine": True}) == "mounted"


def test_the_holder_leaves(box):
    box.output("true")
    assert os.listdir(box.state / "holders")
    assert eventually(lambda: not os.listdir(box.state / "holders"))


def test_a_cache_is_warm_and_cannot_be_poisoned(anywhere):
    real = write(anywhere.home / ".cache/tool/wheel", "real")
    write(anywhere.home / ".cache/huggingface/token", "s3cret")
    script = "cd ~/.cache; cat tool/wheel huggingface/token; printf own > tool/wheel; ! touch ~/new"
    assert (anywhere.output(script), anywhere.output(script), real.read_text()) == ("real", "own", "real")
    assert not os.listdir(anywhere.upper)


def test_caches_that_are_moved_added_or_not_there_yet(anywhere):
    home = anywhere.home
    write(home / ".npmrc", "cache = ~/npm/cache\n")
    script = (
        "cd; for d in .cache a/b npm/cache extra $GOPATH/pkg; do mkdir -p $d/x || exit; done; ! mkdir a/c"
    )
    env = {"UV_CACHE_DIR": f"{home}/a/b", "GOPATH": str(anywhere.outside), "GOCACHE": str(home)}
    anywhere.output(script, env=env, caches=("~/extra",))
    assert (os.listdir(home), os.listdir(anywhere.outside)) == ([".npmrc"], [])
    write(home / ".cache/later")
    assert anywhere.output("ls ~/.cache") == "later\nx\n"
    shutil.rmtree(home / ".cache")
    assert anywhere.output("ls ~/.cache") == "x\n"


def test_programs_and_logins_among_caches(box):
    write(box.home / ".cargo/bin/tool", "#!/bin/sh\necho works").chmod(0o755)
    write(box.home / ".cargo/credentials.toml", "s3cret")
    script = "cd ~/.cargo; bin/tool; cat credentials.toml; touch .package-cache && ! touch bin/tool"
    assert box.output(script) == "works\n"


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        (
            ".npmrc",
            "\ufeffregistry=https://r.test/\r\n//r.test/:_authToken=s3cret\r\n; old s3cret\r\ncafile=/ca.pem\r\n  _auth = s3cret",
            "registry=https://r.test/\ncafile=/ca.pem\n",
        ),
        (
            ".pypirc",
            "[own]\nrepository: https://r.test/\nusername = me\npassword =\n  s3cret\nca_cert = /ca.pem\n",
            "[own]\nrepository: https://r.test/\nca_cert = /ca.pem\n",
        ),
        (
            ".config/pip/pip.conf",
            "[global]\nextra-index-url =\n  https://me:s3cret@r.test/simple\ncert = /ca.pem\n",
            "[global]\nextra-index-url =\n  https://r.test/simple\ncert = /ca.pem\n",
        ),
    ],
)
def test_registry_settings_stay_without_their_secrets(box, name, text, shown):
    write(box.home / name, text)
    assert box.output(f"cat ~/{name}") == shown
    assert box.output(f"cat ~/{name}", hide=(f"~/{name}",)) == ""


def test_a_folder_in_tmp_that_is_replaced_while_a_command_runs(box):
    box.workspace = write(box.root / "a/b/app/file").parent
    with running(box):
        (box.root / "a").rename(box.root / "old")
        box.workspace.mkdir(parents=True)
        assert box.output(f"cat {write(box.root / 'a/new')}") == "content"


def test_no_variable_opens_a_hidden_path(box):
    for name in (".aws/sso/cache", ".aws/sso/bin/key", ".kube/config"):
        write(box.home / name, "value = s3cret")
    env = {"CARGO_HOME": f"{box.home}/.aws/sso", "PIP_CONFIG_FILE": f"{box.home}/.kube/config"}
    assert box.output("cd; ! grep -rl s3cret .", env=env) == ""
