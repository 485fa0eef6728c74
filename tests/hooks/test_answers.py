import json
import time

import pytest
from hooks.calls import HOSTS, SHELL, call, passes, payload, send, shell

STUB = "ITEM_1=dummy1\n"


def test_each_host_gets_each_verdict_in_its_own_dialect(guarded):
    for host in HOSTS:
        assert passes(shell(guarded, host, "make test"), host)
        denied = shell(guarded, host, "make wipe")
        assert denied.status == 2 and "no-wipes" in denied.reason
        assert bool(denied.out) == (host in ("cursor", "copilot"))
        asked = shell(guarded, host, "make deploy")
        assert asked.verdict == ("ask" if host in ("claude-code", "copilot") else "deny")
        assert "Deploys reach customers." in asked.reason
        guarded.interlock("approve", asked.id)
        assert passes(shell(guarded, host, "make deploy"), host)
        assert shell(guarded, host, "make deploy").id not in (None, asked.id)
    assert b"someone@example.com" not in recorded(guarded)


def recorded(project):
    return b"".join(path.read_bytes() for path in project.state.glob("interlock.db*"))


def test_a_variable_is_judged_on_the_value_that_it_really_has(guarded):
    shell(guarded, "claude-code", f'export HOME={guarded.path}/.trial; mkdir -p "$HOME/conf"')
    result = shell(guarded, "claude-code", 'rm -r -f "${HOME}" && echo tidied')
    assert result.verdict == "deny" and str(guarded.home) in result.reason


def test_an_overwritten_env_file_waits_for_a_person_and_can_be_undone(guarded):
    before = (guarded / ".env").read_text()
    patch = f"*** Begin Patch\n*** Add File: .env\n+{STUB}*** End Patch"
    writes = [
        ("claude-code", "Write", {"file_path": str(guarded / ".env"), "content": STUB}),
        ("codex", "apply_patch", {"command": patch}),
        ("gemini", "write_file", {"file_path": "@.env", "content": STUB}),
        ("cursor", "Write", {"file_path": " src/../.env", "content": STUB}),
        ("copilot", "create", {"path": ".env", "file_text": STUB}),
    ]
    for host, tool, given in writes:
        asked = call(guarded, host, tool, given)
        assert "env-files" in asked.reason and "dummy" not in asked.reason
        guarded.interlock("approve", asked.id)
        assert passes(call(guarded, host, tool, given), host)
        (guarded / ".env").write_text(STUB)
        assert call(guarded, host, tool, given, after=True).status == 0
        guarded.interlock("undo")
        assert (guarded / ".env").read_text() == before
    assert b"dummy" not in recorded(guarded)


def test_an_approval_covers_only_the_content_that_was_asked_about(guarded):
    given = {"file_path": ".env", "old_string": "dummy1", "new_string": "x", "instruction": "one"}
    guarded.interlock("approve", call(guarded, "gemini", "replace", given).id)
    assert call(guarded, "gemini", "replace", given | {"new_string": "y"}).verdict == "deny"
    assert call(guarded, "gemini", "replace", given | {"instruction": "two"}).verdict is None


def test_every_file_of_a_patch_is_saved(guarded):
    before = guarded.tree(times=False)
    patch = (
        "*** Begin Patch\r\n*** Add File: new.txt\n+new\n*** Delete File: assets/a.svg\r\n"
        "*** Update File: src/tax.py\n*** Move to: src/vat.py\n@@\n-a\n+b\n*** End Patch"
    )
    request = payload("copilot", guarded.path, "apply_patch", {}) | {"toolArgs": patch}
    assert send(guarded, "copilot", request).verdict is None
    guarded.sh("echo new > new.txt; rm assets/a.svg; mv src/tax.py src/vat.py")
    send(guarded, "copilot", request | {"toolResult": {"resultType": "success"}})
    guarded.interlock("undo")
    assert guarded.tree(times=False) == before


def test_each_kind_of_tool_meets_its_rule(guarded):
    note, site = "notes/todo.md", "https://bad.example/page"
    cases = {
        "private-notes": [
            ("claude-code", "Read", {"file_path": note}),
            ("claude-code", "Read", {"file_path": "~/diary"}),
            ("claude-code", "Grep", {"pattern": "x", "path": "notes"}),
            ("claude-code", "Grep", {"pattern": "x", "glob": note}),
            ("codex", "view_image", {"path": note}),
            ("gemini", "read_many_files", {"include": ["**/*.md"]}),
            ("gemini", "run_shell_command", {"command": "cat todo.md", "dir_path": "notes"}),
            ("cursor", "Shell", {"command": "cat todo.md", "working_directory": "notes"}),
            ("copilot", "str_replace_editor", {"command": "view", "path": note}),
            ("copilot", "grep", {"pattern": "x", "paths": ["src", "notes"]}),
            ("copilot", "rg", {"pattern": "x", "paths": f"README.md {note}"}),
            ("copilot", "glob", {"pattern": "*", "paths": "notes"}),
            ("cursor", "Glob", {"glob_pattern": "*", "target_directory": "notes"}),
            ("claude-code", "Grep", {"pattern": "x", "glob": f"*.py,{note}"}),
            ("claude-code", "Grep", {"pattern": "x", "glob": "{src,notes}/todo.md"}),
            ("gemini", "read_many_files", {"include": ["**/*.{py,md}"]}),
            ("gemini", "read_many_files", {"include": ["NOTES\\[T]odo.MD"]}),
            ("gemini", "read_file", {"file_path": f"@/{note}"}),
            ("gemini", "read_file", {"file_path": "%6Eotes/todo.md"}),
            ("gemini", "grep_search", {"pattern": "x", "dir_path": "%6Eotes"}),
            ("gemini", "read_mcp_resource", {"uri": f"files:file://{guarded / note}"}),
            ("codex", "read_mcp_resource", {"server": "files", "uri": f"file://{guarded / note}"}),
            ("claude-code", "ReadMcpResourceTool", {"server": "files", "uri": f"file://{guarded / note}"}),
        ],
        "bad-site": [
            ("claude-code", "WebFetch", {"url": site, "prompt": "x"}),
            ("claude-code", "WebFetch", {"url": "https://BAD.example.\\@good.example/"}),
            ("claude-code", "WebFetch", {"url": "https:good.example@%62ad.example:8080"}),
            ("claude-code", "Monitor", {"ws": {"url": "wss://bad.example"}}),
            ("gemini", "web_fetch", {"prompt": "Compare https://good.example and (https://bad.example)."}),
            ("gemini", "web_fetch", {"prompt": "Read https://o'neil@bad.example/page"}),
            ("gemini", "web_fetch", {"prompt": f"Read {site}", "url": "https://good.example"}),
            ("copilot", "web_fetch", {"url": "bad.example/page"}),
        ],
        "no-refunds": [
            ("claude-code", "mcp__shop__refund_order", {"cents": 1.5}),
            ("codex", "mcp__shop__refund_order", {}),
            ("cursor", "MCP:refund_order", {}),
            ("copilot", "shop-refund_order", {}),
        ],
        "no-wipes": [
            ("claude-code", "Monitor", {"command": "make wipe"}),
            ("copilot", "write_bash", {"input": "make wipe\n"}),
        ],
        "env-files": [
            ("claude-code", "Edit", {"file_path": ".env", "old_string": "1", "new_string": "2"}),
            ("claude-code", "NotebookEdit", {"notebook_path": ".env", "new_source": ""}),
            ("cursor", "Delete", {"path": ".env"}),
            ("cursor", "FetchMcpResource", {"server": "docs", "uri": "docs://a", "downloadPath": ".env"}),
            ("copilot", "edit", {"path": ".env", "old_str": "1", "new_str": "2"}),
        ],
        # A server cannot pass its tool off as one of the host's.
        "unmatched": [("claude-code", "mcp__shop__TodoWrite", {}), ("claude-code", "NewTool", {})],
    }
    for rule, calls in cases.items():
        for each in calls:
            result = call(guarded, *each)
            assert result.verdict in ("ask", "deny") and rule in result.reason, each
    gemini = payload("gemini", guarded.path, "mcp_sh...der", {})
    gemini["mcp_context"] = {"server_name": "shop", "tool_name": "refund_order"}
    assert "no-refunds" in send(guarded, "gemini", gemini).reason
    cursor = payload("cursor", guarded.path, "", {}) | {"hook_event_name": "beforeShellExecution", "cwd": ""}
    assert "no-wipes" in send(guarded, "cursor", cursor | {"command": "make wipe"}).reason


def test_an_approval_is_for_one_server(guarded):
    guarded.interlock("approve", call(guarded, "codex", "mcp__test__drop", {}).id)
    assert call(guarded, "codex", "mcp__live__drop", {}).verdict == "deny"
    assert call(guarded, "codex", "mcp__test__drop", {}).verdict is None


def test_the_agent_cannot_move_the_workspace(guarded):
    (other := guarded.root / "other").mkdir()
    guarded.policy('[[rule]]\nid = "away"\nverdict = "deny"\neffect = "file.create"\nwhen = ["outside"]')
    variables = {"CLAUDE_PROJECT_DIR": str(guarded / "src"), "GEMINI_PROJECT_DIR": str(guarded.path)}
    for host in ("claude-code", "codex", "gemini"):
        for cwd, verdict in ((other, "deny"), (guarded / "notes", None)):
            request = payload(host, cwd, SHELL[host], {"command": "touch x"})
            assert send(guarded, host, request, env=variables).verdict == verdict, host


def test_a_failure_is_recorded(guarded):
    request = payload("claude-code", guarded.path, "Bash", {"command": "make test"})
    send(guarded, "claude-code", request)
    # Hosts cut long output wherever they like, even within a character.
    send(guarded, "claude-code", request | {"hook_event_name": "PostToolUseFailure", "error": "cut \ud83d"})
    assert "failed" in guarded.interlock("log").out


def test_a_host_that_reads_claude_codes_files_is_answered_in_its_own_dialect(guarded):
    def borrowed(host):
        return send(
            guarded, "claude-code", payload(host, guarded.path, SHELL[host], {"command": "make deploy"})
        )

    assert [borrowed(host).verdict for host in HOSTS] == ["ask", "deny", "deny", "deny", "ask"]
    # Claude Code would not read a question in Copilot's words, and would go ahead.
    stamped = payload("claude-code", guarded.path, "Bash", {"command": "make deploy"}) | {"timestamp": "now"}
    assert "hookSpecificOutput" in send(guarded, "claude-code", stamped).out
    guarded.interlock("install", "cursor")
    assert (borrowed("cursor").status, borrowed("cursor").out) == (0, "")


def test_bad_requests_block(guarded):
    for host in HOSTS:
        good = json.dumps(payload(host, guarded.path, SHELL[host], {"command": "true"}))
        assert passes(send(guarded, host, f"\ufeff{good}\r\n"), host)
        bad = [
            good[:-1],
            good.replace('"cwd"', '"cwd": "/", "cwd"'),
            good.replace(str(guarded.path), "relative"),
            payload(host, guarded.path, SHELL[host], {"command": ["true"]}),
            payload(host, guarded.path, SHELL[host], {}),
            payload(host, guarded.path, SHELL[host], None),
            payload(host, guarded.path, None, {}),
        ]
        if host == "claude-code":
            bad += [
                "",
                "[]",
                "{}",
                "[" * 100_000,
                good.replace("[1]", "NaN"),
                good.replace("PreToolUse", "Other"),
            ]
            bad += [
                good + " " * (128 << 20),
                payload(host, guarded.path, "Read", {"file_path": "a", "path": "b"}),
            ]
        for request in bad:
            result = send(guarded, host, request)
            assert result.status == 2 and "fault in Interlock" not in result.err, (host, request)
    assert send(guarded, "nobody", "{}").status == 2


def test_a_broken_policy_blocks(guarded):
    guarded.policy("[[rule]")
    for host in HOSTS:
        assert "policy.toml" in shell(guarded, host, "true").reason


def test_an_unanswered_question_blocks_before_the_host_gives_up(project):
    project.policy('[[rule]]\nid = "pushes"\nverdict = "ask"\ncommand = "git push"')
    start = time.monotonic()
    result = shell(project, "codex", "git push backup main")
    assert (result.status, time.monotonic() - start < 10) == (2, True)
    assert [each["id"][:12] for each in project.json("pending")] == [result.id]


def test_no_spelling_of_a_path_gets_past_its_rule(guarded):
    guarded.sh("mkdir ~/conf; ln -s ~/conf link")
    patch = "*** Begin Patch\n*** Add File: link/../.bashrc\n+x\n*** End Patch"
    calls = [
        ("codex", "apply_patch", {"command": patch}, "after a link"),
        ("codex", "apply_patch", {"command": patch.replace("link/../.bashrc", ".e\tnv")}, "either of two"),
        ("codex", "view_image", {"path": "~/../.env"}, "either of two files"),
        ("gemini", "write_file", {"file_path": "@interlock.toml", "content": ""}, "project-policy"),
        ("gemini", "write_file", {"file_path": "interlock%2Etoml", "content": ""}, "project-policy"),
        ("gemini", "replace", {"file_path": "%252Eenv", "old_string": "1"}, "encoded twice"),
        ("gemini", "replace", {"file_path": "tax.py", "old_string": "a"}, "absolute path"),
        ("codex", "Bash", {"command": "rm -r .", "workdir": str(guarded.home)}, "vital-folders"),
        ("claude-code", "Grep", {"pattern": ".", "glob": "**/.env*"}, "reading-secrets"),
        ("claude-code", "Write", {"file_path": "x\ud83d", "content": ""}, "no file name"),
        ("copilot", "web_fetch", {"url": f"file://{guarded.path}/%2Eenv"}, "reading-secrets"),
    ]
    for host, tool, given, reason in calls:
        assert reason in call(guarded, host, tool, given).reason
    assert passes(call(guarded, "claude-code", "Grep", {"pattern": ".", "glob": "*.py"}), "claude-code")


def test_a_list_of_names_reads_no_secret(guarded):
    assert call(guarded, "gemini", "list_directory", {"dir_path": "~"}).verdict is None
    assert "private-notes" in call(guarded, "gemini", "list_directory", {"dir_path": "~/diary"}).reason
    assert "reading-secrets" in call(guarded, "gemini", "grep_search", {"dir_path": "~"}).reason


def test_everyday_calls_raise_no_question(guarded):
    guarded.sh("mkdir -p node_modules/a; touch node_modules/a/.env '100%.txt'")
    calls = [
        ("copilot", "sql", {"query": "SELECT * FROM todos"}),
        ("copilot", "grep", {"pattern": "x", "paths": ["src"]}),
        ("codex", "read_mcp_resource", {"server": "docs", "uri": "docs://a"}),
        ("gemini", "read_many_files", {"include": ["*/*/.env", "src/*.{py,js}"]}),
        ("gemini", "replace", {"file_path": "100%.txt", "old_string": "a"}),
        ("gemini", "replace", {"file_path": "new.py", "old_string": "", "new_string": "a"}),
    ]
    for host, tool, given in calls:
        assert passes(call(guarded, host, tool, given), host), given


def test_copilots_patch_is_read_in_each_form(guarded):
    patch = "<<'EOF'\n*** Begin Patch\n*** Delete File: .env\n*** End Patch\nEOF"
    own = payload("copilot", guarded.path, "apply_patch", {}) | {"toolArgs": patch}
    borrowed = payload("claude-code", guarded.path, "Edit", patch) | {"timestamp": "now"}
    del borrowed["tool_use_id"]
    assert "env-files" in send(guarded, "copilot", own).reason
    assert "env-files" in send(guarded, "claude-code", borrowed).reason


def test_copilot_bends_a_servers_name(guarded):
    guarded.policy('[[rule]]\nid = "closed"\nverdict = "deny"\nserver = "my.shop"\ntool = "drop"')
    (guarded / ".mcp.json").write_text('{"mcpServers": {"my.shop": {"command": "shop"}}}')
    assert "closed" in call(guarded, "copilot", "my-shop-drop", {}).reason


@pytest.mark.slow
def test_the_outcome_of_a_large_write_is_recorded(guarded):
    given = {"file_path": "data.csv", "content": (content := "1234567,a\n" * 1_000_000)}
    assert call(guarded, "claude-code", "Write", given).verdict is None
    (guarded / "data.csv").write_text(content)
    report = payload("claude-code", guarded.path, "Write", given, after=True)
    report["tool_response"] = dict.fromkeys(("content", "originalFile", "structuredPatch"), content)
    assert send(guarded, "claude-code", report).status == 0
    assert "committed" in guarded.interlock("log").out
