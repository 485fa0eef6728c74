"""The proxy by itself, with real clients. Every name leads to this test's own servers."""

import base64
import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from network_lab import CREDENTIAL, no_names

from interlock.formats.hosts import plain_host
from interlock.sandbox.proxy.destination import Destination, ProxyError, is_public
from interlock.sandbox.proxy.relay import relay
from interlock.sandbox.proxy.upstream import upstream_for
from interlock.sandbox.proxy.variables import variables

BASIC = "Basic " + base64.b64encode(CREDENTIAL.encode()).decode()
WAYS = {"forward": ("http",), "connect": ("http", "-p"), "socks": ("socks5h",)}
each_way = pytest.mark.parametrize("way", WAYS)


def curl(port, way, *words, credential=CREDENTIAL, input=b"", **env):
    scheme, *flags = WAYS[way]
    proxy = f"{scheme}://{credential}{'@' * bool(credential)}127.0.0.1:{port}"
    argv = ["curl", "-qsS", "-m", "60", "-x", proxy, *flags, *words]
    return subprocess.run(
        argv, env={"PATH": os.defpath, **env}, input=input, capture_output=True, check=False
    )


def exchange(port, data):
    with socket.create_connection(("127.0.0.1", port), 20) as client:
        client.sendall(data)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


@pytest.fixture
def tls(tmp_path):
    """A server's context, and the file that makes a client trust it."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=DNS:a.test,IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context, str(certificate)


@each_way
def test_a_request_arrives_without_the_credential(lab, way):
    web, (port, asked) = lab.web(), lab.proxy()
    told = json.loads(curl(port, way, f"http://A.Test.:{web.port}/x?y=1").stdout)
    assert (told["path"], asked) == ("/x?y=1", [f"a.test:{web.port}"])
    assert not any("proxy" in name.lower() for name in told["headers"])


@each_way
@pytest.mark.parametrize("credential", ["", "user:wrong"])
def test_another_command_is_turned_away(lab, way, credential):
    web, (port, asked) = lab.web(), lab.proxy()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"RIGHTFUL": CREDENTIAL}):
        assert curl(port, way, "-f", f"http://a.test:{web.port}/", credential=credential).returncode
    assert asked == web.seen == []


@each_way
def test_a_client_that_sends_no_password_is_known_by_its_environment(lab, way):
    web, (port, _) = lab.web(), lab.proxy()
    curl(port, way, f"http://a.test:{web.port}/", credential="", INHERITED=CREDENTIAL)
    assert web.seen == ["/"]


@each_way
def test_a_refused_name_is_not_resolved(lab, way):
    resolved = []
    port, _ = lab.proxy(resolver=resolved.append)
    done = curl(port, way, "http://no.test/")
    expected = {"forward": b"interlock: no.test is not allowed", "connect": b"403", "socks": b"(2)"}
    assert expected[way] in done.stdout + done.stderr
    assert resolved == []


@pytest.mark.parametrize("way", ["connect", "socks"])
def test_tls_is_not_opened(lab, tls, way):
    web, (port, _) = lab.web(tls=tls[0]), lab.proxy()
    assert (
        json.loads(curl(port, way, "--cacert", tls[1], f"https://a.test:{web.port}/").stdout)["path"] == "/"
    )
    assert curl(port, way, f"https://a.test:{web.port}/").returncode == 60


def test_each_request_of_a_connection_is_judged(lab):
    web, (port, asked) = lab.web(), lab.proxy()
    client, sockets, answers = HTTPConnection("127.0.0.1", port), set(), []
    for method, host in (("HEAD", "a.test"), ("PUT", "b.test"), ("GET", "b.test"), ("GET", "no.test")):
        client.request(
            method, f"http://{host}:{web.port}/", headers={"Proxy-Authorization": BASIC, "Host": "x.test"}
        )
        sockets.add(client.sock)
        answers.append(((answer := client.getresponse()).status, answer.read()))
    assert [status for status, _ in answers] == [200, 200, 200, 403]
    assert json.loads(answers[2][1])["headers"]["Host"] == f"b.test:{web.port}"
    assert (len(sockets), len(asked), len(web.seen)) == (1, 4, 3)


@pytest.mark.parametrize("flags", [("--data-binary", "@-"), ("-T", "-")], ids=["counted", "chunked"])
def test_an_upload_arrives_whole(lab, flags):
    web, (port, _), body = lab.web(), lab.proxy(), os.urandom(5 << 20)
    told = json.loads(curl(port, "forward", *flags, f"http://a.test:{web.port}/up", input=body).stdout)
    assert told["sha256"] == hashlib.sha256(body).hexdigest()


def test_an_answer_that_is_cut_short_shows(lab):
    def cut_short(client):
        client.recv(1 << 16)
        client.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n")

    done = curl(lab.proxy()[0], "forward", f"http://a.test:{lab.tcp(cut_short)}/")
    assert (done.returncode, done.stdout) == (18, b"abc")


def shout(client):
    client.sendall(b"hello ")
    client.sendall(client.makefile("rb").read().upper())


def test_early_bytes_and_a_half_close_get_through(lab):
    head = f"CONNECT a.test:{lab.tcp(shout)} HTTP/1.1\r\nHost: a\r\nProxy-Authorization: {BASIC}\r\n\r\n"
    assert exchange(lab.proxy()[0], head.encode() + b"x" * 900_000).endswith(b"\r\nhello " + b"X" * 900_000)


@each_way
def test_many_large_downloads_take_little_memory(lab, way):
    web, (port, _) = lab.web(), lab.proxy()
    words = ("-o", os.devnull, "-w", "%{size_download}", f"http://a.test:{web.port}/zeros/{40 << 20}")
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(8) as pool:
            sizes = set(pool.map(lambda _: int(curl(port, way, *words).stdout), range(8)))
        assert (sizes, tracemalloc.get_traced_memory()[1] < 32 << 20) == ({40 << 20}, True)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "line",
    ["GET / HTTP/1.1", "GET ftp://a.test/ HTTP/1.1", "CONNECT a.test HTTP/1.1", "CONNECT a.test:99999 HTTP/1.1", "GET http://a..b/ HTTP/1.1", "GET http://[::1%25lo]/ HTTP/1.1", "GET http://1.2.3.4.5/ HTTP/1.1", "\x16\x03\x01"],
)  # fmt: skip
def test_a_bad_request_is_refused(lab, line):
    port, asked = lab.proxy()
    answer = exchange(port, f"{line}\r\nHost: a\r\nProxy-Authorization: {BASIC}\r\n\r\n".encode())
    assert (answer[:12], asked) == (b"HTTP/1.1 400", [])


def test_a_name_that_leads_nowhere_is_explained(lab):
    assert (
        b"cannot resolve a.test" in curl(lab.proxy(resolver=no_names)[0], "forward", "http://a.test/").stdout
    )


@each_way
@pytest.mark.parametrize("scheme", ["http", "https", "socks5h"])
def test_the_upstream_proxy_is_used(lab, tls, way, scheme):
    web, (far, asked) = lab.web(), lab.proxy(credential="me:p@ss")
    if scheme == "https":
        plain, not_yet = far, (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
        far = lab.tcp(
            lambda client: relay(
                tls[0].wrap_socket(client, server_side=True),
                socket.create_connection(("127.0.0.1", plain)),
                b"",
                not_yet,
            )
        )

    def fetch(password):
        environment = {"ALL_PROXY": f"{scheme}://me:{password}@127.0.0.1:{far}", "SSL_CERT_FILE": tls[1]}
        return curl(lab.proxy(environment, no_names)[0], way, f"http://a.test:{web.port}/zeros/3000000")

    assert (len(fetch("p%40ss").stdout), asked) == (3_000_000, [f"a.test:{web.port}"])
    wrong = fetch("hunter2")
    assert b"hunter2" not in wrong.stdout + wrong.stderr
    assert len(web.seen) == 1


def test_the_upstream_proxy_cannot_pick_a_refused_address(lab):
    web, (far, asked) = lab.web(), lab.proxy()
    port, _ = lab.proxy({"http_proxy": f"{CREDENTIAL}@127.0.0.1:{far}"}, lambda _: ["127.0.0.2", "127.0.0.1"])
    curl(port, "forward", f"http://a.test:{web.port}/")
    assert asked == [f"127.0.0.1:{web.port}"]


@pytest.mark.parametrize(
    ("host", "entries", "direct"),
    [("a.test", "*", True), ("x.a.test", "b.test, .A.test", True), ("xa.test", "a.test", False), ("a.test", "a.test:443", True), ("a.test", "a.test:80", False), ("10.1.2.3", "10.0.0.0/8", True), ("10.1.2.3", "2.3", False), ("fd00::1", "[fd00::1]", True), ("localhost", "", True)],
)  # fmt: skip
def test_no_proxy(host, entries, direct):
    environment = {"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": entries}
    assert (upstream_for(Destination(host, 443), environment, plain_http=False) is None) == direct


SPELLINGS = {
    "127.0.0.1": ["127.1", "2130706433", "0x7F.0.0.1", "0177.0.0.01", "127.0.0.1.", "[::FFFF:7f00:1]", "\uff11\uff12\uff17.0.0\u30021"],
    "::1": ["0:0:0:0:0:0:0:1", "[::0001]"],
    "xn--bcher-kva.test": ["BÜCHER.test.", "XN--BCHER-KVA.test"],
}  # fmt: skip


@pytest.mark.parametrize("plain", SPELLINGS)
def test_a_host_has_one_spelling(plain):
    assert {Destination.of(host, 1).host for host in SPELLINGS[plain]} == {plain}


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.text("0179xaf.:[]%_ ü\u3002\0\n\udc80", max_size=12))
def test_an_accepted_host_needs_no_more_normalising(text):
    try:
        host = Destination.of(text, 1).host
    except ProxyError:
        return
    assert plain_host(host) == host
    assert not host.strip("abcdefghijklmnopqrstuvwxyz0123456789.:_-")


def test_which_addresses_are_public():
    local = "127.8.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 169.254.169.254 224.0.0.1 :: ::1 fe80::1 fd00::1 fec0::1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert [address for address in local.split() if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"]))


def test_no_variable_keeps_the_users_proxy():
    theirs = dict.fromkeys(
        ["HTTPS_PROXY", "ftp_proxy", "npm_config_proxy", "PIP_PROXY", "CARGO_HTTP_PROXY"],
        "http://me:hunter2@p",
    )
    assert "hunter2" not in str(theirs | variables(1, CREDENTIAL, theirs))


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs ssh")
def test_git_takes_ssh_through_the_proxy(lab, tmp_path):
    greetings = []

    def greet(client):
        greetings.append(client.recv(7))

    (port, _), sshd = lab.proxy(), lab.tcp(greet)
    env = {"PATH": os.defpath, "HOME": str(tmp_path)} | variables(
        port, CREDENTIAL, {"GIT_SSH_COMMAND": "ssh -F none"}
    )
    errors = [
        subprocess.run(
            ["git", "ls-remote", f"ssh://{host}:{sshd}/x"], env=env, capture_output=True, check=False
        ).stderr
        for host in ("a.test", "127.0.0.1", "no.test")
    ]
    assert greetings == [b"SSH-2.0"] * 2
    assert b"interlock: no.test is not allowed" in errors[2]
