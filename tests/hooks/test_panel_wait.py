import pytest
from hooks.calls import call
from model_lab import ModelServer
from panel_lab import YES, Lab, rule, slowly

from interlock import client


@pytest.mark.slow
def test_a_slow_panel_leaves_the_hook_time_to_say_what_to_approve(project):
    with ModelServer() as server:
        Lab(project, server).policy(rule())
        server.play(slowly(YES, client.HOOK_SECONDS + 2))
        asked = call(project.warm(), "codex", "mcp__shop__deploy", {})
    assert asked.status == 2 and asked.id, asked.reason
