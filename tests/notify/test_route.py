"""Only the operator chooses the way to a receiver, and hears when it is blocked."""

import json
import os
import ssl
import subprocess

import pytest


@pytest.fixture
def certificate(listener, tmp_path):
    """Turns the listener to HTTPS."""
    path, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *names, "-keyout", key, "-out", path], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path, key)
    listener.socket = context.wrap_socket(listener.socket, server_side=True)
    listener.url = listener.url.replace("http:", "https:")
    return path


def problems(lab):
    return [each.problem for each in lab.messages("waiting") if each.problem]


def test_the_process_that_asks_cannot_choose_whom_to_trust(live, listener, certificate, monkeypatch):
    live.policy(live.webhook())
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    live.ask()
    live.eventually(lambda: problems(live) or listener.heard)
    tried = live.project.interlock("notify", "test", env={"SSL_CERT_FILE": str(certificate)}, status=1)
    assert ("notify-ca.pem" in tried.out, listener.heard) == (True, [])
    (live.project.state / "notify-ca.pem").write_bytes(certificate.read_bytes())
    live.project.interlock("notify", "retry")
    listener.wait(1)


def test_a_proxy_is_a_stored_secret(lab, listener, certificate):
    lab.policy(lab.webhook())
    (lab.project.state / "notify-ca.pem").write_bytes(certificate.read_bytes())
    lab.secret("notify-hook-proxy", listener.url.replace("https://", "http://me:private@"))
    lab.ask()
    lab.round()
    (problem,) = problems(lab)
    assert ("private" in problem, listener.heard) == (False, [])
    lab.secret("notify-hook-proxy", "private nonsense")
    lab.round(after=10)
    assert problems(lab) == ["the secret notify-hook-proxy is not an http or https URL"]


def test_a_bad_file_of_authorities_is_named(lab, certificate):
    lab.policy(lab.webhook())
    (lab.project.state / "notify-ca.pem").write_text("nonsense")
    lab.ask()
    lab.round()
    assert problems(lab) == ["notify-ca.pem in Interlock's home holds no certificate in PEM"]


def test_a_retry_replaces_a_deliverer_that_may_be_shut_in(live, listener):
    live.policy(live.webhook())
    listener.answers["/hook"] = 500
    live.ask()
    listener.wait(1)
    with open(live.post.lease) as lease:
        live.project.interlock("notify", "retry")
        assert os.fstat(lease.fileno()).st_nlink == 0
    listener.wait(2)


def test_doctor_shows_a_receiver_that_fails_until_it_works_again(lab, listener):
    def check():
        checks = json.loads(lab.project.interlock("doctor", "--json", status=None).out)["checks"]
        return [(each["ok"], each["detail"]) for each in checks if each["name"] == "notify hook"]

    lab.policy(lab.webhook())
    listener.answers["/hook"] = 500
    lab.ask()
    lab.round()
    assert check() == [(False, "1 message not delivered: it answered 500")]
    del listener.answers["/hook"]
    lab.round(after=10)
    assert check() == [(True, "no message has failed")]
