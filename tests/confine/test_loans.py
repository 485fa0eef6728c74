"""The proxy, and what a command is lent."""

import os
import socket
import subprocess

import pytest
from confine.box import eventually, python, write
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.sandbox.confine import Loans
from interlock.sandbox.confine.masks import Masker

MASKED = {"loans": Loans(masks={b"s3cret-value": b"[T]"})}
PROXY = """
import os
from interlock.sandbox.confine import Proxy
def serve(listener):
    held = {os.readlink(f"/proc/self/fd/{fd}") for fd in (0, 1, 2, lock.fileno())}
    while True:
        with listener.accept()[0] as connection:
            connection.sendall(f"{os.getpid()} {held}\\n".encode())
lock = open(exchange)
spec = replace(spec, proxy=Proxy(lambda port: {"PORT": str(port)}, serve))
"""
ASK = "cat < /dev/tcp/127.0.0.1/$PORT"


def test_the_proxy_serves_from_outside_and_keeps_nothing_open(box):
    first, second = box.output(f"{ASK}; {ASK}", prelude=PROXY).splitlines()
    pid, held = first.split(" ", 1)
    assert (second, held) == (first, "{'/dev/null'}")
    assert eventually(lambda: not os.path.exists(f"/proc/{pid}/fd/0"))


@pytest.mark.parametrize("first", [ASK, ":"])
def test_the_proxy_stays_for_what_is_left_running(box, first):
    then = "if os.fork(): left.disown()\nelse:\n left.adopt(spec.state + '/log'); left.wait(10); os._exit(0)"
    box.output(f"{first}; (sleep 0.5; {ASK}) &", prelude=PROXY, then=then)
    assert "/dev/null" in (box.state / "log").read_text()


def test_variables_and_files(box):
    loans = Loans(variables={"API_TOKEN": "a1b2c3d4e5f6"}, files={"KEY": b"private"})
    script = "echo $API_TOKEN; cat $KEY; stat -c ' %a' $KEY; stat -fc %T $KEY; ! chmod 600 $KEY"
    assert box.output(script, spec={"loans": loans}) == "a1b2c3d4e5f6\nprivate 400\ntmpfs\n"


@pytest.mark.parametrize("folder", ["home/.ssh", "home", "."])
def test_a_socket(anywhere, folder):
    write(anywhere.home / ".ssh/key")
    path = anywhere.root / folder / "agent"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        connect = python("import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])", path)
        anywhere.output(connect, spec={"loans": Loans(paths=(str(path),))})
        assert anywhere.run(connect).exit.status == 1


def test_hidden_paths_but_never_the_state(box):
    for path in (box.home / ".aws/config", box.home / ".ssh/one", box.home / ".ssh/two", box.state / "key"):
        write(path)
    paths = tuple(
        map(str, (box.home / ".aws", box.home / ".ssh/one", box.state / "key", box.root / "absent"))
    )
    script = f"cd; find .aws .ssh {box.state} -type f; ! touch .aws/new"
    assert box.output(script, spec={"loans": Loans(paths=paths)}) == ".aws/config\n.ssh/one\n"


def test_a_device(box):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("there is no /dev/fuse")
    assert box.run("test -c /dev/fuse").exit.status == 1
    box.output("test -c /dev/fuse && test -d /sys/class", spec={"loans": Loans(paths=("/dev/fuse",))})


def test_masks_hold_across_pauses_and_in_errors(box):
    script = "printf s3cret; sleep 0.2; echo -value s3; echo s3cret-value >&2; printf s3cr; exit 1"
    result = box.run(script, spec=MASKED)
    assert (result.out, result.err, result.exit.errors) == ("[T] s3\ns3cr", "[T]\n", "[T]\n")


def test_masks_apply_to_a_file(box):
    with (box.outside / "log").open("w") as log:
        subprocess.run(box.prepare("echo s3cret-value", spec=MASKED), stdout=log, check=True)
    assert (box.outside / "log").read_text() == "[T]\n"


def test_a_prompt_is_not_held_back(box):
    process = box.start("echo; read _; printf 'say yes'; read _", spec=MASKED)
    print(file=process.stdin, flush=True)
    assert process.stdout.read(7) == "say yes"
    process.communicate("\n")


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.text("abc", max_size=6)), st.sets(st.text("abc", min_size=1, max_size=5), min_size=1))
def test_chunk_borders_make_no_difference(chunks, values):
    masks = {value.encode(): b"*" for value in values}
    whole, pieces = Masker(masks), Masker(masks)
    shown = b"".join(pieces.feed(chunk.encode()) for chunk in chunks) + pieces.flush()
    assert shown == whole.feed("".join(chunks).encode()) + whole.flush()
    assert not any(value in shown for value in masks)
