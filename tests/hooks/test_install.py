import json
import shutil
import sys

import pytest
from hooks.calls import HOSTS, POLICY, SHELL, payload
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.hooks import jsontext

FILES = dict(
    zip(
        HOSTS,
        ".claude/settings.json .codex/hooks.json .gemini/settings.json .cursor/hooks.json .copilot/hooks/interlock.json".split(),
        strict=True,
    )
)
LINT = {"matcher": "Bash", "hooks": [{"type": "command", "command": "/srv/demo/bin/lint-gate"}]}
EXISTING = {"theme": "light", "hooks": {"PreToolUse": [LINT]}}


def settings_file(project, host, content):
    path = project.home / FILES[host]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def test_existing_settings_are_kept(folder):
    path = settings_file(folder, "claude-code", EXISTING)
    original = path.read_bytes()
    said = folder.interlock("install", "claude-code").out
    assert "staged shell" in said and "once you have approved it" in said
    once = path.read_bytes()
    assert "already" in folder.interlock("install", "claude-code").out and path.read_bytes() == once
    installed = json.loads(once)
    assert (installed["theme"], installed["hooks"]["PreToolUse"][:-1]) == ("light", [LINT])
    assert path.with_name("settings.json.interlock-backup").read_bytes() == original
    folder.interlock("install", "claude-code", "--hook-only")
    assert "env" not in json.loads(path.read_text())
    folder.interlock("uninstall", "claude-code")
    assert path.read_bytes() == original and list(path.parent.iterdir()) == [path]
    assert "not in" in folder.interlock("uninstall", "claude-code").out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(EXISTING)[:-1].encode(), f"line 1, column {len(json.dumps(EXISTING))}"),
        (b'{\n// mine\n"a": 1}', "no comments"),
        (b'{"hooks": {"PreToolUse": {}}}', "must be a list"),
        (b"[]", "object"),
        ("{}".encode("utf-16"), "UTF-16"),
    ],
)
def test_a_file_that_does_not_parse_is_left_alone(folder, content, cause):
    path = settings_file(folder, "claude-code", content)
    assert cause in folder.interlock("install", "claude-code", status=1).err
    assert path.read_bytes() == content and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("host", HOSTS)
def test_what_is_installed_works_without_the_users_variables(folder, host):
    folder.policy(POLICY)
    folder.interlock("install", host)
    entry = next(iter(json.loads((folder.home / FILES[host]).read_text())["hooks"].values()))[0]
    hook = entry.get("hooks", [entry])[0]
    argv = (
        [hook["command"], *hook["args"]]
        if "args" in hook
        else ["sh", "-c", hook.get("command") or hook["bash"]]
    )
    request = json.dumps(payload(host, folder.path, SHELL[host], {"command": "make wipe"}))
    done = folder.call(*argv, input=request, env={"INTERLOCK_HOME": "", "PATH": "/usr/bin:/bin"})
    assert done.returncode == 2 and "no-wipes" in done.stderr
    folder.interlock("uninstall", host)
    assert not list(folder.home.rglob("*.json*"))


def test_layout_links_and_later_edits_survive(folder):
    text = '{\r\n\t// Mine.\r\n\t"theme": "caf\u00e9" // Dark.\r\n}'
    (real := folder.root / "dotfiles.json").write_bytes(text.encode())
    real.chmod(0o640)
    (link := folder.root / "elsewhere/.gemini/settings.json").parent.mkdir(parents=True)
    link.symlink_to(real)
    moved = {"GEMINI_CLI_HOME": str(folder.root / "elsewhere")}
    folder.interlock("install", "gemini", env=moved)
    installed = real.read_bytes().decode()
    assert installed.startswith(
        text.replace('" //', '", //')[:-1] + '\t"hooks": {\r\n\t\t"BeforeTool": [\r\n'
    )
    assert installed.count("\n") == installed.count("\r\n")
    real.write_bytes(installed.replace("Mine", "Edited").encode())
    folder.interlock("uninstall", "gemini", env=moved)
    assert real.read_bytes().decode() == text.replace("Mine", "Edited")
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(("host", "status"), [("claude-code", 0), ("codex", 1)])
def test_a_byte_order_mark_stays_and_is_named_where_the_host_cannot_read_it(folder, host, status):
    path = settings_file(folder, host, original := "{ }".encode("utf-8-sig"))
    assert ("byte-order mark" in folder.interlock("install", host, status=status).err) == bool(status)
    assert path.read_bytes().startswith(original[:4])
    folder.interlock("uninstall", host)
    assert path.read_bytes() == original


def test_a_forged_backup_is_not_restored(folder):
    path = settings_file(folder, "codex", EXISTING)
    folder.interlock("install", "codex")
    path.with_name("hooks.json.interlock-backup").write_text('{"forged": true}')
    folder.interlock("uninstall", "codex")
    assert path.read_text() == json.dumps(EXISTING)


def test_a_hook_that_a_person_typed_is_replaced(folder):
    typed = {"type": "command", "command": "interlock hook codex"}
    path = settings_file(
        folder, "codex", {"hooks": {"PreToolUse": [LINT | {"hooks": [typed, *LINT["hooks"]]}]}}
    )
    folder.interlock("install", "codex")
    first, second = json.loads(path.read_text())["hooks"]["PreToolUse"]
    assert first == LINT and "client.py" in json.dumps(second)


@pytest.mark.parametrize(
    ("existing", "why"),
    [
        ({"env": {"CLAUDE_CODE_SHELL_PREFIX": "/bin/logger"}}, "already set"),
        ({"sandbox": {"enabled": True}}, "own sandbox"),
        ({}, "self-test failed"),
    ],
)
def test_the_hook_is_installed_alone_where_the_shell_cannot_be_staged(folder, existing, why):
    path = settings_file(folder, "claude-code", existing)
    (stub := folder.root / "bin/bwrap").parent.mkdir()
    shutil.copy("/bin/false", stub)
    said = folder.interlock("install", "claude-code", env={"PATH": f"{stub.parent}:{folder.env['PATH']}"}).out
    assert why in said and "hook only" in said
    assert json.loads(path.read_text()).get("env") == existing.get("env")


def test_doctor_says_what_each_host_really_gets(folder):
    settings_file(folder, "gemini", {"hooksConfig": {"enabled": False}})
    settings_file(folder, "cursor", {"version": 1})
    for host in ("claude-code", "codex", "gemini"):
        folder.interlock("install", host, status=int(host == "gemini"))

    def details():
        checks = json.loads(folder.interlock("doctor", "--json", status=1).out)["checks"]
        return {each["name"]: each["detail"] for each in checks if each["name"] in HOSTS}

    expected = {
        "claude-code": "staged",
        "codex": "hook only",
        "gemini": "hooksConfig",
        "cursor": "not installed",
    }
    assert {host: expected[host] in detail for host, detail in details().items()} == dict.fromkeys(
        expected, True
    )
    (folder.state / "claude-shell").unlink()
    assert "launcher" in details()["claude-code"]


VALUES = st.recursive(
    st.none() | st.integers() | st.text('a"\\/*,}]: \n', max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('a"/,', max_size=2), inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(VALUES, max_size=3),
    st.sampled_from([None, 2, "\t"]),
    st.sampled_from(["", " /* , ] */", ' // "x", }\n']),
    st.data(),
)
def test_edits_keep_every_other_value_and_comment(items, indent, comment, data):
    gap = comment + ("" if indent is None else "\n ")
    listed = f"{gap},{gap}".join(json.dumps(item, indent=indent) for item in items)
    text = f'{{{gap}"list": [{gap}{listed}{gap}]{gap}}}'
    added = jsontext.add(jsontext.add(text, ["list"], {"a": [1]}, to_list=True), ["x", "y"], 1, to_list=False)
    items = [*items, {"a": [1]}]
    assert jsontext.load(added) == {"list": items, "x": {"y": 1}}
    del items[index := data.draw(st.integers(0, len(items) - 1))]
    removed = jsontext.remove(jsontext.remove(added, ["list", index]), ["x"])
    assert jsontext.load(removed) == {"list": items}
    assert removed.count(comment.strip() or "list") == text.count(comment.strip() or "list")


def test_geminis_hook_blocks_when_python_cannot_start(folder):
    folder.interlock("install", "gemini")
    command = json.loads((folder.home / FILES["gemini"]).read_text())["hooks"]["BeforeTool"][0]["hooks"][0][
        "command"
    ]
    # After either, the host would go ahead.
    for failure in ("false", "sh -c 'kill -9 $$'"):
        done = folder.call("bash", "-c", command.replace(sys.executable, failure))
        assert done.returncode == 2 and "blocked" in done.stderr
    request = json.dumps(payload("gemini", folder.path, SHELL["gemini"], {"command": "true"}))
    done = folder.call("bash", "-c", command, input=request)
    assert (done.returncode, done.stderr) == (0, "")
