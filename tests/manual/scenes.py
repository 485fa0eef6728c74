"""What each reference page takes for granted, and which of its blocks are not run.

A *scene* sets a page's world up, has a `Reader` follow the page, and checks what the prose says of the result.
"""

import json
import threading
from contextlib import contextmanager
from subprocess import PIPE, Popen

from harness import Project
from mcp_lab import HERE, Client, hello, request, tool

SCENES = {}

_ENGINE = "needs a container engine"
_ROOT = "needs root and systemd; tests/deploy runs the units' commands without them"
_NOTATION = "is a formula or a diagram"
_SUITE = "is a command of the test suite's own, or what starts it"
NOT_RUN = {
    "docs/architecture.md": {"propose → predict": _NOTATION},
    "docs/commands.md": {"interlock run [--agent": "is a synopsis, whose options test_pages.py looks up"},
    "docs/conformance.md": {
        "authoring.write": "writes to the checkout; tests/conformance compares its files"
    },
    "docs/ledger-format.md": dict.fromkeys(("root of no leaves", "vkey    =", "rotation SIZE"), _NOTATION),
    "docs/market.md": {"score = 100": _NOTATION},
    "docs/mcp.md": {"scripts/conformance.sh": _SUITE},
    "docs/models.md": {"pipx install": "changes the environment of the tests", "scripts/model.sh": _SUITE},
    "docs/operations.md": {
        "docker compose": _ENGINE,
        **dict.fromkeys(("systemctl daemon-reload", "systemctl enable"), _ROOT),
        "cosign verify": "needs a published release",
    },
    "docs/postgresql.md": {"-p postgres_lab": _SUITE},
}
"""By page, a part of each such block, and the reason."""


def scene(page):
    def register(function):
        assert SCENES.setdefault(page if "/" in page else f"docs/{page}.md", function) is function
        return function

    return register


def program(reader, project, name, script):
    """Stands in for one of the reader's own programs. The sandbox can see it."""
    path = project.home / "bin" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    reader.enter(f"PATH={path.parent}:$PATH")


def ssh_key(project, name=None, file="~/.ssh/id_ed25519"):
    """With a name, it is enrolled for that approver."""
    project.sh(f"mkdir -p ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f {file}")
    if name:
        project.sh(f"interlock key add {name} {file}.pub")


def vkey(project):
    project.interlock("ledger", "export", project.root / "export")
    return (project.root / "export/vkey").read_text().strip()


def another(project, name):
    return Project(project.root / name)


@contextmanager
def running(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def mock_arguments(project, *tools):
    """Python's, for an MCP server with these tools."""
    (project.root / "tools.json").write_text(json.dumps(tools or [tool("get_file")]))
    return ["-S", str(HERE / "mock_server.py"), str(project.root)]


def use_as_host(project, entry):
    """Starts an MCP server from its entry in a host's settings, and returns the names of its tools."""
    argv, env = [entry["command"], *entry["args"]], project.env | entry.get("env", {})
    with Popen(argv, cwd=project.path, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE) as process:
        client = Client(process)
        try:
            client.ask(hello())
            client.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            return [each["name"] for each in client.ask(request("tools/list"))["result"]["tools"]]
        finally:
            client.close()
