"""Secrets by reference: storing, granting, masking and scrubbing."""

import base64
import os
import pty
import socket
import stat

import pytest

VALUE = "pl4in/w0rds&more"


@pytest.fixture
def box(project):
    """Has the secret DEMO, which a rule grants to a program `tool` that runs its argument."""
    tools = project.root / "bin"
    tools.mkdir()
    (tools / "tool").write_text('#!/bin/sh\neval "$1"\n')
    (tools / "tool").chmod(0o755)
    project.env["PATH"] = f"{tools}:{project.env['PATH']}"
    project.interlock("secret", "set", "DEMO", input=f"{VALUE}\r\n")
    project.policy(rule('secrets = ["DEMO"]'))
    return project


def rule(grant, command="tool"):
    return f"[[rule]]\nid = 'demo'\nverdict = 'allow'\ncommand = '{command}'\n{grant}\n"


def test_a_secret_is_stored_privately_and_recorded_by_name(box):
    stored = box.state / "secrets/DEMO"
    assert (stored.read_text(), stat.S_IMODE(stored.stat().st_mode)) == (VALUE, 0o600)
    assert box.json("secret", "list") == [{"name": "DEMO"}]
    assert "secret set DEMO" in box.interlock("log").out
    box.interlock("secret", "remove", "DEMO")
    assert box.interlock("secret", "list").out == ""
    assert "no secret is named" in box.interlock("secret", "remove", "DEMO", status=1).err
    result = box.run("tool true")
    assert result.status == 125
    assert "interlock secret set DEMO" in result.err


@pytest.mark.parametrize(
    ("words", "value", "status"),
    [(["A", VALUE], "", 2), ([f"A={VALUE}"], VALUE, 1), (["../a"], VALUE, 1), (["A"], "abc\n", 1)],
)
def test_bad_input_is_refused_and_not_repeated(folder, words, value, status):
    assert VALUE not in folder.interlock("secret", "set", *words, input=value, status=status).err
    assert folder.json("secret", "list") == []


def test_a_typed_value_is_not_shown(folder):
    ours, theirs = pty.openpty()
    with folder.start("secret", "set", "A", stdin=theirs, start_new_session=True) as process:
        assert process.stderr.read(12) == "Value of A: "
        os.write(ours, f"{VALUE}\n".encode())
        assert process.wait(30) == 0
    os.write(theirs, b"end")
    assert VALUE.encode() not in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert (folder.state / "secrets/A").read_text() == VALUE


def test_replay_does_not_guess_at_scrubbed_values(folder):
    folder.policy("[[rule]]\nid = 'no'\nverdict = 'deny'\ncommand = 'echo jo@example.com'\n")
    assert folder.run("echo jo@example.com").status == 77
    folder.lands("echo me@example.com")
    replayed = folder.interlock("policy", "replay", folder.state / "policy.toml")
    assert "echo" not in replayed.out


@pytest.mark.parametrize("words", ["set A", "list", "remove DEMO"])
def test_an_agent_cannot_manage_secrets(folder, words):
    assert folder.run(f"interlock secret {words}").rules == ["guard-tampering"]


def test_the_program_gets_the_value_and_its_output_is_masked(box):
    result = box.lands("""tool 'echo ${#DEMO} $DEMO; echo $DEMO >&2; printf %s $DEMO | base64'""")
    assert (result.out, result.err) == (f"{len(VALUE)} [secret DEMO]\n[secret DEMO]\n", "[secret DEMO]\n")
    assert "Granted: rule demo, secret DEMO" in box.interlock("show", result.id).out
    box.policy(rule('secret_files = "KEY_FILE=DEMO"'))
    assert box.lands("""tool 'cat "$KEY_FILE"; echo "$DEMO"'""").out == "[secret DEMO]\n"


def test_nothing_else_gets_it(box, tmp_path):
    assert box.run("tool 'echo ${#DEMO}'", "--dry-run").out == "0\n"
    for script in ("tool 'echo ${#DEMO}' | cat", "tool true; echo ${#DEMO}", 'tool "echo ${#DEMO}"'):
        result = box.lands(script)
        assert result.out == "0\n"
        assert "Run it by itself" in result.err
    (tmp_path / "start").write_text("echo start-up ${#DEMO}")
    assert box.lands("tool true", env={"BASH_ENV": str(tmp_path / "start")}).out == ""
    name = f"/tmp/kept-{os.urandom(4).hex()}"
    box.lands(f"tool 'echo $DEMO > {name}'")
    assert box.run(f"cat {name}").status == 1


@pytest.mark.parametrize("cache_exists", [True, False])
def test_the_program_sees_nothing_that_commands_left_in_tmp_or_a_cache(box, tmp_path_factory, cache_exists):
    real = [tmp_path_factory.mktemp("shared") / "real", *[box.home / ".cache/real"] * cache_exists]
    for path in real:
        path.parent.mkdir(exist_ok=True)
        path.write_text("real\n")
    new = f"/tmp/new-{os.urandom(4).hex()} ~/.cache/new"
    files = f"{' '.join(map(str, real))} {new}"
    box.lands(f"echo planted | tee {files}")
    assert box.lands(f"tool 'cat {files}; echo own | tee {files}'").out == "real\n" * len(real) + "own\n"
    assert box.lands(f"cat {files}").out == "planted\n" * (len(real) + 2)
    assert {path.read_text() for path in real} == {"real\n"}


def test_words_hold_the_value_only_where_the_rule_spells_it(box):
    box.policy(rule('secrets = ["DEMO"]', 'printf %s "Bearer $DEMO"'))
    assert box.lands('printf %s "Bearer $DEMO" .').out == "Bearer [secret DEMO]."
    result = box.lands('printf %s "Bearer $DEMO" "$DEMO"')
    assert result.out == "Bearer "
    assert "only where the rule's own do" in result.err


@pytest.mark.parametrize(
    "script",
    [
        "echo key $DEMO > out",
        "echo user:$DEMO | base64 > out",
        "ln -s $DEMO out",
        "mkdir -p build/$DEMO",
        "echo $DEMO | git hash-object -w --stdin",
    ],
)
def test_a_stage_with_the_value_is_held_and_never_shows_it(box, script):
    result = box.held(f"tool '{script}'", "secret-in-stage")
    shown = [box.interlock("show", result.id, flag).out for flag in ("--reveal", "--json")]
    for text in (result.err, str(result.report), *shown):
        assert VALUE not in text
        assert base64.b64encode(f"user:{VALUE}".encode()).decode()[8:-4] not in text


def test_a_held_stage_keeps_nothing_from_tmp_or_a_cache(box):
    name = f"left-{os.urandom(4).hex()}"
    box.held(f"tool 'echo $DEMO | tee /tmp/{name} ~/.cache/{name} > out'", "secret-in-stage")
    assert not list(box.state.rglob(name))


def test_records_hold_neither_values_nor_personal_data(box):
    box.lands(f"echo '{VALUE}' jo.doe@example.com 4111111111111111 git@github.com:x/y")
    assert box.json("log")[0]["command"] == (
        "echo '[redacted][16-hidden-characters-may-be-code]' "
        "[redacted]@example.com [redacted] git@github.com:x/y"
    )
    for path in box.state.glob("interlock.db*"):
        assert not any(word.encode() in path.read_bytes() for word in (VALUE, "jo.doe", "4111111111111111"))


def test_a_lent_hidden_file_counts_as_a_credential(box):
    (box.home / ".netrc").write_text("password dummy\n")
    box.policy(rule(f'lend = "{box.home}/.netrc"'))
    copy = f"/tmp/copy-{os.urandom(6).hex()}"
    box.lands(f"tool 'grep dummy {box.home}/.netrc > {copy}'")
    box.lands(f"test ! -e {copy}")


def test_a_lent_socket_is_reached(box):
    path = box.root / "s"
    script = f"""tool 'python -c "import socket; socket.socket(1).connect(\\"{path}\\")" 2>&-'"""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        assert box.run(script).status == 1
        box.policy(rule(f'lend = "{path}"'))
        box.lands(script)


@pytest.mark.parametrize(
    ("grant", "problem"),
    [
        ('lend = "ssh_agent"', "did you mean 'ssh-agent'"),
        ('lend = "git-credentials"', "needs its hosts"),
        ('secrets = "A"\noutside = true', "outside the sandbox"),
        ('secrets = "A"\nhost = "example.com"', "Name its hosts in 'reach'"),
        ('secrets = "my-key"', "VARIABLE=name"),
        ('reach = "https://example.com"', "no scheme"),
    ],
)
def test_a_mistaken_grant_is_explained(folder, grant, problem):
    folder.policy(rule(grant))
    assert problem in folder.interlock("policy", "test", status=1).err
