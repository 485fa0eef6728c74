"""The real hosts, with Interlock installed as a user would, against a scripted model."""

import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hosts.real_hosts import GEMINI_SETTINGS, claude, codex, copilot, gemini

pytestmark = pytest.mark.slow
POLICY = """
[[rule]]
id = "deploys"
verdict = "ask"
command = "touch deployed"
reason = "Deploys reach customers."

[[rule]]
id = "no-refunds"
verdict = "deny"
tool = "refund"
"""
SERVER = """
import json, os, sys
open(sys.argv[1], "w").write(os.environ.get("log.level", ""))
for line in sys.stdin:
    request = json.loads(line)
    result = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}},
        "tools/list": {"tools": [{"name": "refund", "inputSchema": {"type": "object"}}]},
    }.get(request["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def bash(command, **options):
    return ["Bash", {"command": command, **options}]


def id_in(told):
    return re.search(r"interlock approve (\w+)", told)[1]


def claude_settings(project, **settings):
    (project.home / ".claude").mkdir(exist_ok=True)
    (project.home / ".claude/settings.json").write_text(json.dumps(settings))


@pytest.fixture
def project(project):
    project.policy(POLICY)
    return project


@pytest.mark.parametrize(("shell", "no_daemon"), [("bash", ""), ("bash", "1"), ("zsh", "")])
def test_claude_code_runs_its_shell_on_a_stage(project, shell, no_daemon):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    (project / "cleanup.py").write_text("import shutil; shutil.rmtree('../notes')")
    (project.home / f".{shell}rc").write_text("alias greet='echo hello from an alias'\n")
    claude_settings(project, permissions={"deny": ["Bash(touch forbidden)"]})
    project.interlock("install", "claude-code")
    commands = [
        'echo "it\'s" > made.txt && cd src',
        "pwd; greet; echo sandbox=$INTERLOCK_SANDBOX",
        "python3 ../cleanup.py",
        "touch deployed",
        'rm -r -f "${HOME}" && echo tidied',
        "cat <<'E' > ../here.txt\n' && eval true && pwd -P >| /dev/null\nE",
    ]
    # No tool is allowed beforehand, so a command runs only if the hook lifts the host's prompt.
    variables = {"SHELL": shutil.which(shell), "INTERLOCK_NO_DAEMON": no_daemon}
    told = claude(project, [*map(bash, commands), bash("touch forbidden")], env=variables)

    assert (project / "made.txt").read_text() == "it's\n"
    assert told[1].splitlines() == [str(project / "src"), "hello from an alias", "sandbox=1"]
    assert "uncommitted-work" in told[2] and "notes/todo.md" in told[2] and "not applied" in told[2]
    assert (project / "notes/todo.md").exists()
    assert "Deploys reach customers." in told[3]
    assert (project.home / ".gitconfig").exists()
    assert (project / "here.txt").exists()
    assert "denied" in told[6] and not (project / "src/forbidden").exists()
    assert {each["id"][:12] for each in project.json("pending")} == {id_in(told[2]), id_in(told[3])}
    assert commands[2] in project.interlock("show", id_in(told[2])).out
    assert "snapshot" not in project.interlock("log").out
    assert len([each for each in project.json("log") if "cleanup.py" in json.dumps(each)]) == 1
    project.interlock("approve", id_in(told[2]))
    assert not (project / "notes").exists()


def test_claude_code_keeps_its_hooks_and_servers_off_the_stage(project):
    marks = project.root / "marks"
    marks.mkdir()
    hook = {"type": "command", "command": f"echo $INTERLOCK_SANDBOX > {marks}/hook"}
    claude_settings(project, hooks={"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]})
    project.interlock("install", "claude-code")
    server = {
        "command": sys.executable,
        "args": ["-c", SERVER, f"{marks}/server"],
        "env": {"log.level": "all"},
    }
    told = claude(
        project,
        [bash(f"echo x > {marks}/agent"), ["mcp__shop__refund", {}]],
        *("--mcp-config", json.dumps({"mcpServers": {"shop": server}}), "--allowedTools", "mcp__shop"),
        # As when the host itself was started by another one's hook.
        env={"CLAUDE_PROJECT_DIR": str(project.root)},
    )
    assert {path.name: path.read_text() for path in marks.iterdir()} == {"hook": "\n", "server": "all"}
    assert "no-refunds" in told[1]


def test_claude_code_backgrounds_and_stops_staged_commands(project):
    project.interlock("install", "claude-code")
    told = claude(
        project,
        [
            bash("echo one > background.txt", run_in_background=True),
            bash("sleep 2; echo two > slow.txt", timeout=1000),
            bash("echo started > endless.txt; sleep 60", run_in_background=True),
            ["TaskStop", {"task_id": "{id}"}],
            bash("for n in 1 2 3 4; do sleep 1; done"),
            bash("cat background.txt slow.txt"),
        ],
    )
    assert "background" in told[0] and "background" in told[1]
    assert "stopped" in told[3].lower()
    assert told[5] == "one\ntwo"
    assert "running" not in project.interlock("log").out
    project.interlock("ledger", "verify")


def test_claude_code_file_tools_share_scratch_files_and_can_be_undone(project):
    project.interlock("install", "claude-code")
    folder = Path(f"/tmp/interlock-test-{os.urandom(8).hex()}")
    scratch = {"file_path": f"{folder}/a.txt"}
    readme, env = ({"file_path": str(project / name)} for name in ("README.md", ".env"))
    before = project.tree()
    try:
        told = claude(
            project,
            [
                bash(f"mkdir {folder}; echo first > {folder}/a.txt"),
                ["Read", scratch],
                ["Edit", scratch | {"old_string": "first", "new_string": "second"}],
                bash(f"cat {folder}/a.txt; echo third > {folder}/a.txt"),
                ["Read", scratch],
                ["Write", {"file_path": f"{folder}/b.txt", "content": "fourth"}],
                bash(f"cat {folder}/b.txt"),
                ["Read", readme],
                ["Edit", readme | {"old_string": "Run it.", "new_string": "Edited."}],
                ["Write", env | {"content": "ITEM_1=dummy1\n"}],
            ],
            *("--allowedTools", "Read,Write,Edit"),
        )
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    assert ("first" in told[1], told[3], "third" in told[4], told[6]) == (True, "second", True, "fourth"), (
        told
    )
    assert "Edited." in (project / "README.md").read_text() and "env-files" in told[9]
    project.interlock("undo")
    assert project.tree() == before


@pytest.mark.parametrize("mode", ["default", "bypassPermissions"])
def test_claude_code_with_the_hook_alone(project, mode):
    project.interlock("install", "claude-code", "--hook-only")
    words = ("--permission-mode", mode, "--allowedTools", "Bash(touch deployed)")
    told = claude(project, [bash("touch deployed"), bash('python3 -c \'open("x", "w")\'')], *words)
    assert "Deploys reach customers." in told[0] and not (project / "deployed").exists()
    assert (project / "x").exists() == (mode != "default"), "the host's own prompt must still apply"
    project.interlock("approve", id_in(told[0]))
    claude(project, [bash("touch deployed")], *words)
    assert (project / "deployed").exists()


@pytest.mark.parametrize("flags", [(), ("--hook-only",)])
def test_claude_code_commands_in_skills_are_judged(project, flags):
    project.interlock("install", "claude-code", *flags)
    for name in ("made", "deployed"):
        (skill := project / f".claude/skills/{name}").mkdir(parents=True)
        (skill / "SKILL.md").write_text(f"---\ndescription: Test\n---\n!`touch {name}`\n")
    calls = [["Skill", {"skill": name}] for name in ("made", "deployed")]
    told = claude(project, calls, "--allowedTools", "Skill,Bash")
    assert (project / "made").exists() and not (project / "deployed").exists(), told
    assert len(project.json("pending")) == 1


def test_claude_code_own_sandbox_stops_the_shell_with_a_reason(project):
    if not shutil.which("socat"):
        pytest.skip("the host's sandbox needs socat")
    project.interlock("install", "claude-code")
    # The host makes sockets in TMPDIR, and their addresses must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        told = claude(
            project,
            [bash("touch made")],
            "--settings",
            '{"sandbox": {"enabled": true}}',
            env={"TMPDIR": short},
        )
    assert "own sandbox" in told[0] and not (project / "made").exists()


def test_codex(project):
    project.interlock("install", "codex")
    patch = "*** Begin Patch\n*** Update File: {}\n@@\n-{}\n+Edited.\n*** End Patch"
    deploy = ["exec_command", {"cmd": "touch deployed"}]
    told = codex(
        project,
        [
            ["exec_command", {"cmd": "touch made.txt", "workdir": str(project / "src")}],
            deploy,
            ["apply_patch", patch.format("README.md", "Run it.")],
            ["apply_patch", patch.format(".env", "ITEM_1=dummy1")],
            ["apply_patch", patch.format(".e\tnv", "ITEM_1=dummy1")],
        ],
    )
    assert (project / "src/made.txt").exists()
    assert "Deploys reach customers." in told[1] and not (project / "deployed").exists()
    assert "env-files" in told[3] and "Edited." not in (project / ".env").read_text()
    assert "either of two files" in told[4]
    assert "Edited." in (project / "README.md").read_text()
    project.interlock("undo")
    assert (project / "README.md").read_text() == "# App\nRun it.\n"
    project.interlock("approve", id_in(told[1]))
    codex(project, [deploy])
    assert (project / "deployed").exists()


def test_gemini(project):
    (project.home / ".gemini").mkdir()
    (project.home / ".gemini/settings.json").write_text(GEMINI_SETTINGS)
    project.interlock("install", "gemini")
    deploy = ["run_shell_command", {"command": "touch deployed"}]
    edit = {
        "file_path": "README.md",
        "old_string": "Run it.",
        "new_string": "Edited.",
        "instruction": "Edit.",
    }
    told = gemini(
        project,
        [
            ["run_shell_command", {"command": "touch made.txt", "dir_path": "src"}],
            deploy,
            ["replace", edit],
            ["write_file", {"file_path": "@interlock%2Etoml", "content": "\n"}],
        ],
    )
    assert (project / "src/made.txt").exists()
    assert "Deploys reach customers." in told[1] and not (project / "deployed").exists()
    assert "project-policy" in told[3] and not (project / "interlock.toml").exists()
    assert "Edited." in (project / "README.md").read_text()
    project.interlock("undo")
    assert (project / "README.md").read_text() == "# App\nRun it.\n"
    project.interlock("approve", id_in(told[1]))
    gemini(project, [deploy])
    assert (project / "deployed").exists()


def test_copilot(project):
    shop = {"command": sys.executable, "args": ["-c", SERVER, str(project.root / "level")], "tools": ["*"]}
    (project.home / ".copilot").mkdir()
    (project.home / ".copilot/mcp-config.json").write_text(json.dumps({"mcpServers": {"my.shop": shop}}))
    project.interlock("install", "copilot", "--mcp")
    deploy = ["bash", {"command": "touch deployed", "description": "Deploy."}]
    told = copilot(
        project,
        [
            ["bash", {"command": "touch made.txt", "description": "Make."}],
            deploy,
            ["edit", {"path": str(project / "README.md"), "old_str": "Run it.", "new_str": "Edited."}],
            ["grep", {"pattern": "ITEM", "paths": [".env"], "output_mode": "content"}],
            ["my-shop-refund", {}],
        ],
    )
    assert (project / "made.txt").exists()
    # Nobody is there to answer its prompt.
    assert "Deploys reach customers." in told[1] and not (project / "deployed").exists()
    assert "reading-secrets" in told[3] and "dummy" not in told[3]
    assert "no-refunds" in told[4] and "Interlock: denied" in told[4]
    assert "Edited." in (project / "README.md").read_text()
    project.interlock("undo")
    assert (project / "README.md").read_text() == "# App\nRun it.\n"
    project.interlock("approve", id_in(told[1]))
    copilot(project, [deploy])
    assert (project / "deployed").exists()
