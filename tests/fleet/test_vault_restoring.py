"""A later command gets the values back as data, and the gate watches where they go."""

import http.server
import os
import threading

import pytest

from interlock.fleet.vault import Vault, retention
from interlock.fleet.vault.values import PLACEHOLDER, Values
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.running import run as gate
from interlock.model.errors import InterlockError

VALUES = ["alice@example.com", "4111 1111 1111 1111", "a'b\"c $(touch x) `touch y` \\n * ;&\n\udcff$HOME\\"]
CONTEXTS = [
    "printf %s @",
    "printf %s '@'",
    'printf %s "@"',
    "printf %s $'@'",
    "printf %s ''@\"\"",
    'v=@; printf %s "$v"',
    'printf %s "${unset:-@}"',
    "printf %s ${unset:-@}",
    'printf %s "$(printf %s @)"',
    "printf %s \"$(printf %s '@')\"",
    'printf %s "`printf %s @`"',
    "head -c -1 <<END\n@\nEND",
    "head -c -1 <<'END'\n@\nEND",
    "head -c -1 <<<@",
    'f() { printf %s "$1"; }; for each in @; do f "$each"; done # it\'s @',
    "sh -c 'printf %s \"$1\"' sh @",
]


class Node:
    def __init__(self, project):
        self.project, self.place = project, Place.of(str(project.path), project.env)
        self.home = Home.of(self.place)

    def hide(self, value, task="t"):
        values = Values(self.home, "ada", task, "aa")
        placeholder = values.name(os.fsencode(value), "SECRET")
        values.save()
        return placeholder

    def restore(self, agent="ada", task="t", **order):
        self.vault = Vault(self.home, agent, task, os.urandom(32).hex())
        return self.vault.restore(self.place, **order)

    def run(self, script, **options):
        restored = self.restore(script=script)
        with restored.entrusted():
            return gate.run(self.home, self.place, "ada", script=restored.script, **options)


@pytest.fixture
def node(folder):
    return Node(folder)


@pytest.mark.parametrize("value", VALUES)
def test_a_value_is_data_in_any_quotes(node, value):
    placeholder = node.hide(value)
    for context in CONTEXTS:
        script = node.restore(script=context.replace("@", placeholder)).script
        assert node.project.sh(script) == value, context
    assert not os.listdir(node.project.path)
    restored = node.restore(argv=["echo", f"-{placeholder}"], inputs={"who": placeholder, "count": 2})
    assert (restored.argv, restored.inputs) == (("echo", f"-{value}"), {"who": value, "count": 2})


@pytest.mark.parametrize(
    "command",
    [
        "eval echo @",
        "bash -c 'echo @'",
        ("sh", "-c", "echo @"),
        "echo $((@))",
        "((@))",
        "echo $@",
        "echo \\@",
        "bash <<'E'\necho @\nE",
    ],
)
def test_a_value_never_becomes_code(node, command):
    placeholder = node.hide("one; touch two")
    order = (
        {"script": command.replace("@", placeholder)}
        if isinstance(command, str)
        else {"argv": [word.replace("@", placeholder) for word in command]}
    )
    with pytest.raises(InterlockError, match="read as code"):
        node.restore(**order)


def test_only_the_same_agent_and_task_get_a_value(node, monkeypatch):
    of_task, of_none = node.hide("alice@example.com"), node.hide("alice@example.com", task=None)
    assert node.restore(task=None, argv=[of_none]).argv == ("alice@example.com",)
    for agent, task, placeholder in [
        ("ada", "other", of_task),
        ("ada", None, of_task),
        ("bob", "t", of_task),
        ("bob", None, of_none),
        ("ada", "t", of_none),
        ("ada", "t", "__SECRET_aaaaaaaaaaaa__"),
    ]:
        with pytest.raises(InterlockError, match=f"{placeholder} is not a placeholder that this node holds"):
            node.restore(agent, task, argv=[placeholder])
    now = retention.expiry(2)
    monkeypatch.setattr(retention, "expiry", lambda days=0: now + days * 86400)
    assert node.restore(argv=[of_task]).argv == ("alice@example.com",)
    with pytest.raises(InterlockError, match="not a placeholder"):
        node.restore(task=None, argv=[of_none])


@pytest.mark.parametrize("filter", ["cat", "base64", "rev", "tr a-z A-Z", "od -An -v -w99 -tx1", "base32"])
def test_a_value_that_is_printed_in_another_form_is_hidden_again(node, filter):
    restored = node.restore(script=f"printf %s {node.hide('opensesame')} | {filter}")
    printed = node.project.sh(restored.script)
    for vault in (node.vault, Vault(node.home, "ada", "t", "bb")):
        assert PLACEHOLDER.fullmatch(vault.text(printed).strip())


def test_the_command_is_judged_with_the_value_in_it(node):
    node.project.policy(
        'extends = "default"\n[[rule]]\nid = "no"\nverdict = "deny"\nreason = "No."\ncommand = "ls payroll*"\n'
    )
    assert node.run(f"ls {node.hide('payroll 2027')}").rules == ["no"]


@pytest.mark.parametrize("script", ["echo @ > out", "echo @ | base64 > out", "touch @"])
def test_a_file_that_gets_a_value_is_held_and_the_ledger_never_has_it(node, script):
    value = "it's opensesame"
    report = node.run(script.replace("@", node.hide(value)))
    assert (report.outcome, report.rules) == ("held", ["secret-in-stage"])
    assert not os.listdir(node.project.path)
    node.project.interlock("approve", report.id)
    assert os.listdir(node.project.path)
    assert "opensesame" not in repr([record.details for record in node.home.ledger.of_action(report.id)])


def test_a_value_stays_neither_in_tmp_nor_outside_the_sandbox(node):
    placeholder = node.hide("opensesame")
    assert node.run(f"echo {placeholder} > /tmp/vault-copy").exit_code == 0
    assert node.run("test -e /tmp/vault-copy").exit_code == 1
    assert node.run(f"echo {placeholder}", unconfined=True).rules == ["placeholder-needs-stage"]


@pytest.fixture
def site():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("url", ["http://127.0.0.1:{}", "$(rev url)"])
def test_an_allowed_host_gets_a_value_only_after_a_yes(node, site, url):
    node.project.policy(
        'extends = "default"\n[[rule]]\nid = "site"\nverdict = "allow"\neffect = "net.connect"\nhost = "127.0.0.1"\n'
    )
    (node.project / "url").write_text(f"http://127.0.0.1:{site.server_port}"[::-1])
    curl = f"curl -sf --noproxy '' {url.format(site.server_port)}/"
    assert node.run(curl + "plain").exit_code == 0
    node.run(script := curl + node.hide("opensesame"))
    assert site.paths == ["/plain"]
    (question,) = node.project.json("pending")
    assert question["rules"] == ["sending-secrets"]
    node.project.interlock("approve", question["id"])
    assert node.run(script).exit_code == 0
    assert site.paths == ["/plain", "/opensesame"]


def test_the_id_of_the_action_confirms_no_guess(node):
    """A gateway learns the id and the nonce of what it is asked to approve."""
    node.run(f"echo {node.hide('opensesame')}")
    salt = next(node.home.ledger.newest("decision")).details["action"]["args"]["placeholders"]
    assert salt == Values(node.home, "ada", "t", "bb").salt != Values(node.home, "bob", "t", "bb").salt
