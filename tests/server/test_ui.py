"""`interlock ui`: finding or starting a gateway, and handing over the link."""

import http.server
import socket
import stat
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import click
import httpx2
import pytest
from gateway_lab import Gateway
from msgspec.structs import replace

from interlock.cli.serve import serve
from interlock.gate.identity import gateways


def follow(link):
    origin, _, secret = link.strip().partition("/#signin=")
    headers = {"Authorization": f"Bearer {secret}"}
    return httpx2.post(f"{origin}/v1/session", headers=headers, trust_env=False, verify=False).json()


@pytest.fixture
def alone(governed):
    yield governed
    governed.interlock("ui", "--stop")


@contextmanager
def impostor(gateway):
    """Passes each challenge on to the real gateway."""
    heard = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(f"{self.path} {self.headers}")
            real = gateway.client(None).get(self.path, headers=dict(self.headers))
            self.send_response_only(200)
            self.send_header(gateways.PROOF, real.headers[gateways.PROOF])
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port, heard
        finally:
            server.shutdown()


def test_an_impostor_is_not_trusted_and_is_told_nothing(gateway, alone):
    (real,), mine = gateways.listed(gateway.home), Gateway(alone)
    mine.token("eve", "auditor")
    with impostor(gateway) as (port, heard):
        # As if that very gateway had been listed at the impostor's port.
        gateways.add(mine.home, replace(real, port=port, origin=gateways.local_origin(port)))
        link = alone.interlock("ui", "--for", "eve", "--port", "0").out
    assert urlsplit(link).port != port
    assert follow(link)["name"] == "eve"
    assert heard
    assert not any("ilk_" in each or real.secret.hex() in each for each in heard)


def test_the_browser_is_given_a_private_file_and_no_secret(gateway):
    project = gateway.project
    browser = project.root / "browser"
    browser.write_text('#!/bin/sh\necho "$@" > "$0.arguments"; env > "$0.environment"')
    browser.chmod(0o755)
    link = project.interlock("ui", env={"BROWSER": str(browser)}).out.strip()
    assert link.startswith(gateway.origin)
    arguments = Path(f"{browser}.arguments").read_text()
    assert "ilk_" not in arguments + Path(f"{browser}.environment").read_text()
    page = Path(arguments.strip().removeprefix("file://"))
    assert (stat.S_IMODE(page.stat().st_mode), f"url={link}" in page.read_text()) == (0o600, True)
    assert follow(link)["operator"]


def test_an_agent_is_given_no_link(gateway):
    gateway.token("bot")
    assert "not a registered approver" in gateway.project.interlock("ui", "--for", "bot", status=1).err


def test_one_person_is_signed_out_everywhere(gateway, new_agent):
    name = new_agent("approver").name
    theirs, link, other = gateway.session(name), gateway.link(name), gateway.session()
    gateway.project.interlock("ui", "--sign-out", "--for", name)
    assert [each.get("/v1/me").status_code for each in (theirs, other)] == [401, 200]
    assert "token" not in follow(link)


def test_it_starts_a_gateway_for_people_only_whose_port_serve_takes_over(alone):
    link = alone.interlock("ui", "--print", "--port", "0").out
    assert follow(link)["operator"]
    port, later = urlsplit(link).port, Gateway(alone)
    later.url = f"http://127.0.0.1:{port}"
    refused = later.client().post("/v1/actions", json={"tool": "search"})
    assert (refused.status_code, "interlock serve" in refused.json()["hint"]) == (503, True)
    later.flags = ("--port", port)
    with later:
        assert later.client().post("/v1/actions", json={"tool": "search"}).json()["verdict"] == "allow"


@pytest.mark.slow
def test_the_port_stays_the_same_even_after_another_program_has_had_it(alone):
    def start(*flags):
        result = alone.interlock("ui", "--print", *flags)
        assert "Stopped" in alone.interlock("ui", "--stop").out
        return urlsplit(result.out).port, result.err

    port, _ = start("--port", "0")
    with socket.create_server(("127.0.0.1", port)):
        stopgap, warning = start()
    assert (stopgap != port, "Passkeys" in warning) == (True, True)
    assert start() == (port, "")


@pytest.mark.slow
def test_a_gateway_on_demand_leaves_when_nobody_comes(governed):
    program = "from interlock.server import serving; serving._LINGER_SECONDS = 0; import interlock.__main__"
    done = governed.call(
        "timeout", "30", sys.executable, "-c", program, "serve", "--on-demand", "--port", "0"
    )
    assert (done.returncode, done.stdout.split()[0]) == (0, "Serving")


@pytest.mark.slow
def test_it_says_why_a_gateway_does_not_start(alone):
    alone.policy("[[rule]")
    assert "policy.toml" in alone.interlock("ui", "--port", "0", status=1).err


def test_an_agent_gets_nothing_from_these_commands(gateway):
    project = gateway.project
    for command in ("interlock ui --print", "python3 -m interlock review", "interlock key invite ann"):
        assert gateway.client().post("/v1/checks", json={"command": command}).json()["rules"] == [
            "guard-tampering"
        ]
    (project / "hidden.py").write_text(
        "import os\nos.execvp('interlock', ['interlock', 'ui', '--print', '--port', '0'])"
    )
    inside = project.run("python3 hidden.py")
    assert ("out of reach" in inside.err, inside.out) == (True, "")


@pytest.mark.parametrize(
    "url",
    ["gate.example", "http://gate.example", "https://gate.example/ui", "https://a@b", "https://a:99999"],
)
def test_a_public_url_is_a_safe_origin(url):
    with pytest.raises(click.BadParameter):
        serve.make_context("serve", ["--public-url", url])


def test_the_link_is_printed_before_a_browser_that_does_not_return(gateway):
    browser = gateway.project.root / "slow-browser"
    browser.write_text("#!/bin/sh\necho started")
    browser.chmod(0o755)
    link, last = gateway.project.interlock("ui", env={"BROWSER": str(browser)}).out.split()
    assert (link.startswith(gateway.origin), last) == (True, "started")


@pytest.mark.slow
def test_a_serve_that_cannot_start_leaves_the_dashboard_running(alone):
    port = urlsplit(alone.interlock("ui", "--print", "--port", "0").out).port
    alone.policy("[[rule]")
    alone.interlock("serve", "--port", str(port), status=1)
    assert "Stopped" in alone.interlock("ui", "--stop").out
