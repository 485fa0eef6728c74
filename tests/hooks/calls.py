"""Calls the hook as each host's published contract says that it does."""

import json
import re

HOSTS = ("claude-code", "codex", "gemini", "cursor", "copilot")
SHELL = dict(zip(HOSTS, ("Bash", "Bash", "run_shell_command", "Shell", "bash"), strict=True))
POLICY = """
[[rule]]
id = "deploys"
verdict = "ask"
command = "make deploy"
reason = "Deploys reach customers."

[[rule]]
id = "no-wipes"
verdict = "deny"
command = "make wipe"

[[rule]]
id = "no-refunds"
verdict = "deny"
tool = "refund_*"

[[rule]]
id = "private-notes"
verdict = "deny"
effect = "file.read"
path = ["notes", "~/diary"]

[[rule]]
id = "bad-site"
verdict = "deny"
host = "bad.example"

[[rule]]
id = "scratch"
verdict = "allow"
path = "/tmp/interlock-test-*"
"""


def payload(host, cwd, tool, given, *, after=False):
    common = {"cwd": str(cwd), "tool_name": tool, "tool_input": given, "added_later": [1]}
    claude = common | {"session_id": "s1", "tool_use_id": "t1", "permission_mode": "default"}
    claude["hook_event_name"] = "PostToolUse" if after else "PreToolUse"
    return {
        "claude-code": claude,
        "codex": claude | {"turn_id": "u1", "transcript_path": None},
        "gemini": common
        | {"session_id": "s1", "timestamp": "now", "hook_event_name": "AfterTool" if after else "BeforeTool"},
        "cursor": common
        | {
            "conversation_id": "c1",
            "cursor_version": "3.0",
            "workspace_roots": [str(cwd)],
            "tool_use_id": "t1",
        }
        | {"user_email": "someone@example.com", "hook_event_name": "postToolUse" if after else "preToolUse"},
        "copilot": {
            "sessionId": "s1",
            "timestamp": 1,
            "cwd": str(cwd),
            "toolName": tool,
            "toolArgs": json.dumps(given),
        }
        | ({"toolResult": {"resultType": "success"}} if after else {}),
    }[host]


def send(project, host, request, **options):
    text = request if isinstance(request, str) else json.dumps(request)
    result = project.interlock("hook", host, input=text, status=None, **options)
    reply = json.loads(result.out or "{}")
    reply = reply.get("hookSpecificOutput", reply)
    said = reply.get("permissionDecision") or reply.get("permission")
    if result.status == 2:
        assert result.err.strip() and said in (None, "deny"), result
        said = "deny"
    else:
        assert result.status == 0, result
    reason = reply.get("permissionDecisionReason") or result.err
    id = re.search(r"interlock approve (\w+)", reason)
    result.report = {"verdict": said, "reason": reason, "id": id and id[1]}
    return result


def call(project, host, tool, given, *, after=False, **options):
    return send(project, host, payload(host, project.path, tool, given, after=after), **options)


def shell(project, host, command, **options):
    return call(project, host, SHELL[host], {"command": command}, **options)


def passes(result, host):
    return result.verdict == ("allow" if host == "cursor" else None)
