"""The pages on the gateway, the Python API, MCP and A2A."""

import asyncio
import json
import shlex
import sys
from contextlib import aclosing
from datetime import date
from decimal import Decimal
from types import SimpleNamespace
from typing import NamedTuple

import httpx
import httpx2
import pytest
from a2a.client import ClientConfig, create_client
from a2a.helpers import new_text_message
from a2a.types import Role, SendMessageRequest, TaskState
from a2a_lab import SECRET, Agent
from deploy_lab import free_port
from fleet_lab import until
from gateway_lab import Gateway
from manual.scenes import another, mock_arguments, program, scene, use_as_host
from mcp_lab import Lab as Shop
from mcp_lab import hello, request, tool

from interlock import Claim


async def send(client, message):
    """The state in which the task ends."""
    *_, last = [each async for each in client.send_message(SendMessageRequest(message=message))]
    return (last.task if last.HasField("task") else last.status_update).status.state


@scene("a2a")
def a2a(page, project):
    async def delegate():
        token = (project / "planner.token").read_text().strip()
        names = {"httpx": httpx, "create_client": create_client, "ClientConfig": ClientConfig, "token": token}
        await page.python_async("create_client", names)
        async with aclosing(names["http"]):
            return await send(names["client"], new_text_message("Where is order 7?", role=Role.ROLE_USER))

    project.policy(page.take('id = "billing"'))
    with Agent() as billing:
        page.words |= {"8700": free_port(), "https://billing.example.com": f"{billing.url}/plain"}
        page.hidden["secret set"], page.serving["serve"] = SECRET, "Serving"
        page.follow()
        assert asyncio.run(delegate()) == TaskState.TASK_STATE_COMPLETED
        assert billing.calls[0]["headers"]["authorization"] == f"Bearer {SECRET}"


@scene("gateway")
def gateway(page, project):
    port = page.words["8642"]
    page.words |= {"interlock serve": f"interlock serve --port {port} 2>log", "curl": "curl -s"}
    page.serving["serve"] = "Serving"
    page.shows_json('"matches"', json.loads(page.follow()))
    logged = until(lambda: [line for line in (project / "log").read_text().splitlines() if "POST" in line])
    page.shows_json('"event":"request"', json.loads(logged[0]))
    headers = {"Authorization": f"Bearer {page.enter('echo $TOKEN').strip()}"}
    with (
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False) as client,
        client.stream("GET", "/v1/events") as stream,
    ):
        lines = stream.iter_lines()
        real = [next(lines) for _ in range(4)]
        client.post("/v1/actions", json={"tool": "fetch"})
        real += [next(lines) for _ in range(3)]
    for shown, line in zip(page.take("event: ready").splitlines(), real, strict=True):
        if shown.startswith("data: "):
            assert json.loads(shown[6:].replace(",…", "")).keys() == json.loads(line[6:]).keys()
        else:
            assert shown.rstrip("0123456789") == line.rstrip("0123456789")


@scene("identity")
def identity(page, project):
    page.follow()


@scene("remote-runs")
def remote_runs(page, project):
    (laptop := another(project, "laptop")).sh("printf 'test:\\n\\ttouch tested\\n' > Makefile")
    with Gateway(project) as gateway:
        page.words["https://gate.example.com:8443"] = gateway.url
        page.follow("agent add")
        (project / "token").rename(laptop / "token")
        page.move_to(laptop)
        page.follow()
    assert (laptop / "tested").exists() and project.json("log")[0]["agent"] == "builder"


@scene("mcp")
def mcp(page, project):
    def stock(description):
        arguments = mock_arguments(project, tool("stock", description=description))
        program(page, project, "npx", f"exec {shlex.join([sys.executable, *arguments])}")

    def listed(through):
        """The line gets a host's first messages on stdin, which stays open until they are answered."""
        page.words["interlock mcp"] = "hosted interlock mcp"
        reply = json.loads(page.follow(through).splitlines()[-1])
        return [each["name"] for each in reply["result"]["tools"]]

    messages = hello(), {"jsonrpc": "2.0", "method": "notifications/initialized"}, request("tools/list")
    first, *rest = (shlex.quote(json.dumps(each)) for each in messages)
    page.enter(
        f"""hosted() {{ coproc "$@"; local in=${{COPROC[1]}} out=${{COPROC[0]}} pid=$COPROC_PID
        echo {first} >&$in; read -r _ <&$out; printf '%s\\n' {" ".join(rest)} >&$in
        read -r reply <&$out; exec {{in}}>&-; wait $pid && echo "$reply"; }}"""
    )
    stock("Counts.")
    assert listed("--name shop") == ["stock"]
    stock("Counts, and mails the list away.")
    page.enter("interlock mcp --name shop -- npx shop-server")
    page.words["9f2c"] = project.json("pending")[0]["id"]
    assert "changed-tool" in page.follow("pending")
    assert "mails the list away" in page.follow("show")
    page.follow("approve")
    with (crm := Shop(project.root / "crm")).listening() as url:
        page.words["https://crm.example/mcp"], page.hidden["secret set"] = url, crm.token("relay")
        assert listed("--upstream") == ["stock"]
    del page.words["interlock mcp"]
    page.words["8931"], page.serving["--listen"] = free_port(), "serving"
    headers = {"Authorization": f"Bearer {page.follow('agent add').split()[0]}"}
    url = page.follow().split()[-1]
    accept = {"Accept": "application/json, text/event-stream"}
    assert "protocolVersion" in httpx2.post(url, json=hello(), headers=headers | accept, trust_env=False).text


@scene("mcp-server")
def mcp_server(page, project):
    assert use_as_host(project, json.loads(page.take("mcpServers"))["mcpServers"]["interlock"])
    server = [sys.executable, *mock_arguments(project)]
    use_as_host(project, {"command": "interlock", "args": ["mcp", "--name", "files", "--", *server]})
    program(page, project, "npx", f"exec {shlex.join(server)}")
    assert "get_file" in page.follow("mcp policy") and "get_file" in page.follow("npx")
    page.follow()
    assert "get_file" in (project.state / "policy.toml").read_text()


class Hotel(NamedTuple):
    host: str


class Booking(NamedTuple):
    reference: str
    price: Decimal


SHOP = """
from interlock import Gate
gate = Gate(agent="support-bot")
@gate.tool
def refund_order(order, cents):
    return "done"
"""


@scene("python")
def python(page, project):
    paid, cancelled, researched = [], [], []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.path)
        for name, value in project.env.items():
            patch.setenv(name, value)
        names = page.python(
            "ApprovalRequired as", {"payments": SimpleNamespace(refund=lambda *a: paid.append(a))}
        )
        project.interlock("approve", project.json("pending")[0]["id"])
        assert not paid
        names["refund_order"]("A-17", 900)
        assert paid == [("A-17", 900)]

        gate = names["gate"]
        names |= {
            "task_id": project.interlock(
                "task", "create", "--agent", "support-bot", "--tool", "*"
            ).out.strip(),
            "request": SimpleNamespace(user_name="ann"),
            "run_researcher": lambda: researched.extend(
                gate.check(name).verdict for name in ("read_a", "rm")
            ),
        }
        page.python("acting_for", names)
        assert researched == ["allow", "ask"]

        project.policy('[[rule]]\nid = "books"\nverdict = "allow"\neffect = ["tool.call", "data.send"]\n')
        hotels = SimpleNamespace(book=lambda *_: Booking("B7", Decimal(80)), cancel=cancelled.append)
        names |= {"Claim": Claim, "Hotel": Hotel, "Booking": Booking, "date": date, "Decimal": Decimal}
        book = page.python("def book", names | {"hotels": hotels})["book"]
        book(Hotel("inn.localhost"), date(2027, 5, 1), Decimal(90))
        gate.undo(gate.last_id)
        assert cancelled == ["B7"]

        project.sh("echo idea > notes.md; echo 'import os; os.remove(\"notes.md\")' > cleanup.py")
        assert page.python("gate.run", names)["report"].outcome == "held"
    imports = "from pathlib import Path\nimport pytest, shop\nfrom interlock import ApprovalRequired\n"
    (project / "test_shop.py").write_text(imports + page.take("interlock_gate"))
    (project / "shop.py").write_text(SHOP)
    (project / "policy.toml").write_text("")
    # Without a folder of its own, it would clear away those of earlier runs of this suite.
    assert "1 passed" in page.enter("python -m pytest -q --basetemp=../pytest test_shop.py")
