"""The dashboard's static files, and the headers that keep a browser from misusing any answer."""

import http.client
import re
import socket
from pathlib import Path

import pytest

import interlock.server

TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def test_the_page_needs_three_files_and_a_browser_can_keep_them(gateway):
    stranger = gateway.client(None)
    links = re.findall(r'(?:href|src)="([^"]*)"', stranger.get("/").text)
    answers = {Path(link).suffix: stranger.get(link) for link in links}
    assert len(links) == 3
    assert {
        suffix: each.headers["content-type"].partition(";")[0] for suffix, each in answers.items()
    } == TYPES
    assert all("immutable" in each.headers["cache-control"] for each in answers.values())
    for file in Path(interlock.server.__file__).with_name("web").glob("*.css"):
        assert file.read_bytes() in answers[".css"].content
    assert stranger.get(f"/static/{'0' * 32}/dashboard.js").status_code == 401


def test_the_page_is_revalidated_by_its_tag(gateway):
    stranger = gateway.client(None)
    first = stranger.get("/")
    assert (first.headers["content-type"], first.headers["cache-control"]) == (
        "text/html; charset=utf-8",
        "no-cache",
    )
    tag = first.headers["etag"]
    for given, status in {tag: 304, f'"x", W/{tag}': 304, '"x"': 200}.items():
        assert stranger.get("/", headers={"If-None-Match": given}).status_code == status
    head = stranger.head("/")
    assert (head.content, int(head.headers["content-length"])) == (b"", len(first.content))


def test_the_page_has_a_strict_policy(gateway):
    headers = gateway.client(None).get("/").headers
    policy = dict(each.split(" ", 1) for each in headers["content-security-policy"].split("; "))
    assert policy.pop("require-trusted-types-for") == "'script'"
    assert set(policy.values()) == {"'self'", "'none'"}
    closed = {name for name, value in policy.items() if value == "'none'"}
    assert closed == {"default-src", "base-uri", "form-action", "frame-ancestors", "trusted-types"}
    assert (headers["x-content-type-options"], headers["referrer-policy"]) == ("nosniff", "no-referrer")


@pytest.mark.parametrize("path", ["/v1/actions", "/metrics", "/v1/events?follow=false", "/nothing"])
def test_data_is_not_cached_sniffed_or_framed(auditor, path):
    headers = auditor.get(path).headers
    assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert "access-control-allow-origin" not in headers


@pytest.mark.parametrize(
    "path", ["/../app.py", "/%2e%2e/app.py", "/pages/../../app.py", "/..%5capp.py", "/pages/", "/main.js%00"]
)
def test_no_path_leads_out_of_the_folder(gateway, path):
    for headers, status in (({}, 401), ({"Authorization": f"Bearer {gateway.token()}"}, 404)):
        connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
        connection.request("GET", path, headers=headers)
        assert connection.getresponse().status == status
        connection.close()


@pytest.mark.parametrize("host", ["rebound.example", "localhost.example:80", "127.0.0.1.example", "[", ""])
def test_another_name_gets_no_dashboard_but_still_serves_tokens(gateway, bot, host):
    named = {"Host": host}
    secret = {"Authorization": f"Bearer {gateway.link().partition('=')[2]}"}
    assert gateway.client(None).get("/", headers=named).status_code == 421
    assert gateway.client(None).post("/v1/session", headers=named | secret).status_code == 421
    assert gateway.session().get("/v1/actions", headers=named).status_code == 421
    assert bot.post("/v1/actions", json={"tool": "search"}, headers=named).json()["verdict"] == "allow"


def test_a_visit_by_address_is_led_to_localhost(gateway):
    visit = {"Sec-Fetch-Mode": "navigate"}
    assert gateway.client(None).get("/", headers=visit).headers["location"] == f"{gateway.origin}/"
    assert gateway.client(None).get("/", headers=visit | {"Host": "localhost"}).status_code == 200


def test_nobody_else_can_have_the_other_address_of_localhost(gateway, governed):
    try:
        other = socket.create_server(("::1", 0), family=socket.AF_INET6)
    except OSError:
        pytest.skip("this machine has no IPv6")
    with other:
        with pytest.raises(OSError, match="in use"):
            socket.create_server(("::1", int(gateway.url.rpartition(":")[2])), family=socket.AF_INET6).close()
        assert "in use" in governed.interlock("serve", "--port", other.getsockname()[1], status=1).err
