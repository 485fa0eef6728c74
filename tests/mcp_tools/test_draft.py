"""Drafts are judged by what the gate does with them."""

import json
import sys
import tomllib

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from interlock import policy
from interlock.gate.calls.door import Door
from interlock.gate.place import Place
from interlock.mcp.draft import draft, is_nameable
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.proposal import Proposal

READ_ONLY = {"readOnlyHint": True}
SERVER = '''
from mcp.server import MCPServer

server = MCPServer("shop")

@server.tool()
def list_orders() -> str:
    """List the orders."""

@server.tool()
def refund_order(order: str) -> str:
    """Pay an order back."""

server.run()
'''


def tool(name, hints=None, *arguments, description=""):
    schema = {"type": "object", "properties": {each: {} for each in arguments}}
    return {"name": name, "description": description, "inputSchema": schema, "annotations": hints}


@pytest.mark.parametrize(
    ("definition", "verdict"),
    [
        (tool("list_orders"), "allow"),
        (tool("getOrder", None, "id"), "allow"),
        (tool("directory_tree", READ_ONLY, "path"), "allow"),
        (tool("get_workflow_run", READ_ONLY), "allow"),
        (tool("directory_tree"), "ask"),
        (tool("get_or_create_user"), "ask"),
        (tool("search_and_replace"), "ask"),
        (tool("deleteAll", READ_ONLY), "ask"),
        (tool("tidy", READ_ONLY, description="Removes old rows."), "ask"),
        (tool("get_ticket", {"readOnlyHint": False}), "ask"),
        (tool("get_ticket", {"destructiveHint": True}), "ask"),
        (tool("tidy", {"readOnlyHint": "true"}), "ask"),
        (tool("list_secrets", READ_ONLY), "ask"),
        (tool("query", READ_ONLY, "sql"), "ask"),
        (tool("fetch", READ_ONLY, "url"), "ask"),
        (tool("get_picture", READ_ONLY, "imageUrl"), "ask"),
        (tool("get_rows", READ_ONLY, "sql_query"), "ask"),
        (tool("get_rate", None, "country_code"), "allow"),
        (tool("resources/read", READ_ONLY), "ask"),
        ({"name": "odd", "description": 1, "inputSchema": [], "annotations": "x"}, "ask"),
    ],
    ids=lambda each: each if isinstance(each, str) else each["name"],
)
def test_only_what_clearly_reads_is_allowed(definition, verdict):
    text = draft("shop", [definition]).text
    assert [rule["verdict"] for rule in tomllib.loads(text)["rule"]] == [verdict]
    assert f"# {verdict.capitalize()}: " in text


def test_paths_and_addresses_are_found_however_they_are_named():
    text = {"type": "string"}
    properties = {
        "absolute_path": text,
        "outputDir": {"anyOf": [text, {"type": "null"}]},
        "files": {"type": "array", "items": {"properties": {"path": text, "encoding": text}}},
        "max_files": {"type": "integer"},
        "URL": text,
        "target": text | {"format": "uri"},
        "include_urls": {"type": "boolean"},
    }
    drafted = draft("shop", [{"name": "read_all", "inputSchema": {"properties": properties}}])
    (table,) = tomllib.loads(drafted.text)["tool"]
    assert table["reads"] == ["absolute_path", "outputDir", "files.path"]
    assert table["connects"] == ["URL", "target"]


NAMES = st.text(
    st.one_of(st.sampled_from("get_*?[]!^\"'\\\n#=, "), st.characters(exclude_categories=())), max_size=6
)


@given(NAMES.filter(is_nameable), NAMES, NAMES)
@example("shop", "get_*", 'x\n[[rule]]\nid = "all"\nverdict = "allow"\neffect = "*"\r\x7f\ud800')
@example("*", "!get", "")
@example("s[h]op", "[!a]\U0001f600", "")
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
def test_a_servers_text_stays_text(server, name, description):
    text = draft(server, [tool(name, READ_ONLY, "path", f"{description} dir", description=description)]).text
    assert all(line.isprintable() for line in text.split("\n"))
    source = policy.Source("mine", text.encode())
    loaded = policy.load(source, None, trusted=False, workspace="/w", home="/h", predict=lambda _: ())
    assert sum(rule.source == "mine" for rule in loaded.rules) == is_nameable(name)

    def matched(server, name):
        action = Action(agent="a", workspace="/w", cwd="/w", tool=name, server=server)
        return loaded.decide(action, [Effect("tool.call", tool=name)]).rules != ["unmatched"]

    assert matched(server, name) == is_nameable(name)
    assert not any([matched(server, f"{name}x"), matched(server, "get_all"), matched("other shop", name)])


def test_descriptions_bring_in_the_rules_about_files_and_history(project):
    tools = [tool("read_file", None, "path"), tool("get_customer"), tool("send_mail")]
    project.policy(draft("shop", tools).text.replace('"ask"', '"allow"'))
    door = Door(Place.of(str(project.path), project.env), "bot")

    def propose(name, **args):
        answer = door.propose(Proposal(tool=name, args=args, server="shop"))
        return answer.verdict if answer.verdict == "allow" else answer.rules

    assert propose("read_file", path="~/.ssh/id_rsa") == ["reading-secrets"]
    assert (
        propose("read_file", path="README.md") == propose("send_mail") == propose("get_customer") == "allow"
    )
    assert propose("send_mail") == ["private-data-out"]


def test_a_person_adopts_the_draft_once(folder):
    server = ["--", sys.executable, "-c", SERVER]
    mine = '# Mine.\r\n[[rule]]\r\nid = "refunds"\r\nverdict = "allow"\r\ntool = "refund_*"'
    folder.policy(mine)
    path = folder.state / "policy.toml"
    assert "seen no tools" in folder.interlock("mcp", "policy", "shop", status=1).err
    shown = folder.interlock("mcp", "policy", "shop", *server).out
    assert [rule["tool"] for rule in tomllib.loads(shown)["rule"]] == ["list_orders"]
    assert path.read_bytes() == mine.encode()

    relay = folder.start("mcp", "--name", "shop", *server)
    meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
    params = {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": params}
    print(json.dumps(request), file=relay.stdin, flush=True)
    assert "list_orders" in relay.stdout.readline()
    relay.communicate()
    for said in ("Added", "no rule to add"):
        assert said in folder.interlock("mcp", "policy", "shop", "--add").err
        assert path.read_bytes() == mine.encode() + f"\n\n{shown}".replace("\n", "\r\n").encode()

    folder.policy("rule = []\n")
    assert "would not load" in folder.interlock("mcp", "policy", "shop", "--add", status=1).err
    assert path.read_text() == "rule = []\n"
