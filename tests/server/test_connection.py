"""Answers as they cross the socket."""

import socket

import pytest

HEALTH = b"%b /health HTTP/1.1\r\nHost: localhost\r\n%b\r\n"
BODY = b'{"status":"ok"}'


@pytest.fixture
def connection(gateway):
    host, port = gateway.url.removeprefix("http://").split(":")
    with socket.create_connection((host, port), timeout=20) as connection:
        yield connection


def test_an_answer_arrives_in_one_piece(connection):
    for _ in range(200):
        connection.sendall(HEALTH % (b"GET", b""))
        assert connection.recv(4096).endswith(BODY)


@pytest.mark.parametrize("last", [b"GET", b"HEAD"])
def test_answers_without_a_body_keep_their_place_and_outlast_the_close(connection, last):
    requests = [HEALTH % (method, b"") for method in (b"HEAD", b"GET", b"HEAD")]
    connection.sendall(b"".join(requests) + HEALTH % (last, b"Connection: close\r\n"))
    with connection.makefile("rb") as stream:
        _, *answers = stream.read().split(b"HTTP/1.1 200")
    assert [answer.endswith(BODY) for answer in answers] == [False, True, False, last == b"GET"]


def test_a_caller_that_waits_for_leave_to_send_its_body_gets_it(gateway, connection):
    head = "POST /v1/checks HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n"
    connection.sendall(f"{head}Authorization: Bearer {gateway.token('patient')}\r\n\r\n".encode())
    assert connection.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
