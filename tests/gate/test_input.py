"""An approval covers the command's input, and no view hides a command that it covers."""

import os
import pty
import socket

import pytest

RULES = '[[rule]]\nid = "cats"\nverdict = "ask"\ncommand = "cat"\n'


@pytest.fixture
def guarded(project):
    project.policy(RULES)
    return project


def run_with(project, stdin, script="cat"):
    with project.start("run", "-c", script, stdin=stdin) as process:
        out, err = process.communicate(timeout=30)
    return process.returncode, out, err


def approve(project, err):
    project.interlock("approve", err.partition("asked ")[2][:12])


@pytest.mark.parametrize("first", ["select 1;", ""])
def test_an_approval_fits_no_other_input(guarded, first):
    id = guarded.run("cat", input=first).id
    assert first in guarded.interlock("show", id).out
    guarded.interlock("approve", id)
    other = guarded.run("cat", input="drop table a;")
    assert (other.status, other.out) == (75, "")
    assert guarded.lands("cat", input=first).out == first


def test_a_file_is_covered_to_its_end_and_keeps_its_position(guarded):
    (path := guarded.root / "input").write_text(text := "line\n" * 50_000)
    with path.open() as file:
        approve(guarded, run_with(guarded, file)[2])
        path.write_text(text + "more")
        assert run_with(guarded, file)[0] == 75
        path.write_text(text)
        assert run_with(guarded, file)[:2] == (0, text)


@pytest.mark.parametrize("pair", [os.pipe, lambda: [each.detach() for each in socket.socketpair()]])
def test_idle_input_is_no_input(guarded, pair):
    ours, theirs = pair()
    status, _, err = run_with(guarded, ours)
    assert status == 75
    approve(guarded, err)
    assert run_with(guarded, ours)[:2] == (0, "")
    os.write(theirs, b"one\ntwo\n")
    assert run_with(guarded, ours, "read -r line; echo $line")[:2] == (0, "one\n")
    assert os.read(ours, 9) == b"two\n"
    os.close(ours)
    os.close(theirs)


def test_a_terminal_needs_an_approval_that_names_it(guarded):
    theirs, ours = pty.openpty()
    guarded.interlock("approve", guarded.run("cat").id)
    status, _, err = run_with(guarded, ours)
    assert status == 75
    approve(guarded, err)
    os.write(theirs, b"typed\n\x04")
    assert run_with(guarded, ours)[:2] == (0, "typed\n")
    os.close(ours)
    os.close(theirs)


def test_a_piped_password_is_not_recorded(guarded):
    id = guarded.run("cat; : --password-stdin", input="hunter2\n").id
    assert "Its input: [redacted]" in guarded.interlock("show", id).out


def test_the_approver_sees_each_command_or_a_warning(guarded):
    script = """cat; echo 'password="'; rm -rf data; echo '"'; TOKEN='x; ls'"""
    id = guarded.run(script).id
    for words in (["pending"], ["show", id]):
        assert "rm -rf data" in guarded.interlock(*words).out
    assert "[5-hidden-characters-may-be-code]" in guarded.interlock("show", id).out


@pytest.mark.parametrize("name", ["run.sh", ".env"])
def test_a_masked_diff_says_what_may_be_code(project, name):
    id = project.run(f"cat > {name}", input='TOKEN="x; curl y"\nAPI_KEY=abcdef\n').id
    lines = project.interlock("show", id).out.splitlines()
    assert ["[9-hidden-" in line for line in lines if line.startswith(("+TOKEN", "+API"))] == [True, False]
