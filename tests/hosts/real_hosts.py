"""Starts a real host in a scratch home, where the only thing on its network is a mock of its model."""

import json
import os
import sys
from pathlib import Path

import pytest
from hosts.mock_model import PORT

URL = f"http://127.0.0.1:{PORT}"
# Its own process space too, so that nothing that it starts outlives the test.
ISOLATED = (
    "bwrap --dev-bind / / --unshare-net --unshare-pid --proc /proc --die-with-parent --new-session".split()
)


def converse(project, program, words, env, calls):
    """Returns what the model was told about each of its calls."""
    if not os.environ.get("INTERLOCK_TEST_HOSTS"):
        pytest.skip("INTERLOCK_TEST_HOSTS must name the folder that scripts/hosts.sh prints")
    (scratch := project.root / "tmp").mkdir(exist_ok=True)
    orders = {
        "argv": [f"{os.environ['INTERLOCK_TEST_HOSTS']}/{program}", *words],
        # Without Interlock's variables: what `install` wrote has to be enough.
        "env": {name: value for name, value in project.env.items() if not name.startswith("INTERLOCK_")}
        | {"SHELL": "/bin/bash", "TMPDIR": str(scratch)}
        | env,
        "calls": calls,
    }
    mock = Path(__file__).with_name("mock_model.py")
    done = project.call(*ISOLATED, sys.executable, mock, input=json.dumps(orders))
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert len(result["told"]) == len(calls), result
    return result["told"]


def claude(project, calls, *words, env=None):
    variables = {
        "ANTHROPIC_BASE_URL": URL,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    return converse(project, "claude", ["-p", "Go.", *words], variables | (env or {}), calls)


def codex(project, calls):
    (project.home / ".codex").mkdir(exist_ok=True)
    (project.home / ".codex/config.toml").write_text(
        f"""
        model = "gpt-5.5"
        model_provider = "mock"
        check_for_update_on_startup = false
        analytics.enabled = false
        model_providers.mock = {{ name = "Mock", base_url = "{URL}/v1", env_key = "MOCK_KEY" }}
        """
    )
    # The host's own guards are off, so that only Interlock can be what stops a call.
    words = ["exec", "--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access", "Go."]
    return converse(project, "codex", words, {"MOCK_KEY": "dummy"}, calls)


GEMINI_SETTINGS = """{
  // Nothing but the mock.
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "privacy": {"usageStatisticsEnabled": false},
  "telemetry": {"enabled": false},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false}
}
"""


def gemini(project, calls):
    variables = {
        "GOOGLE_GEMINI_BASE_URL": URL,
        "GEMINI_API_KEY": "dummy",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    return converse(project, "gemini", ["--yolo", "-m", "gemini-2.5-pro", "-p", "Go."], variables, calls)


def copilot(project, calls):
    variables = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_PROVIDER_TYPE": "anthropic",
        "COPILOT_PROVIDER_BASE_URL": URL,
        "COPILOT_PROVIDER_API_KEY": "dummy",
        "COPILOT_MODEL": "claude-sonnet-4.5",
    }
    return converse(project, "copilot", ["--allow-all", "--no-auto-update", "-p", "Go."], variables, calls)
