"""Demands and rejections through the relay and A2A."""

import pytest
from a2a_lab import Agent, Caller, action, says, state, words
from approvals.board import TWO_OF_THREE, Board, ask
from gateway_lab import Gateway
from mcp_lab import Lab, call, question, text

from interlock.gate.approvals import review

POLICY = ask(tool=["stock", "desk"], **TWO_OF_THREE)
pytestmark = pytest.mark.slow


def test_the_relay_waits_for_the_quorum_and_passes_a_note_on(tmp_path):
    board = Board(lab := Lab(tmp_path), POLICY)
    with lab.relay() as client:
        review.reject(board.home, question(text(client.ask(call("stock")))), "Ask the shop.")
        assert "Ask the shop." in text(client.ask(call("stock")))
        board.yes(id := question(text(client.ask(call("stock")))), "ann")
        assert "approved so far by ann" in text(client.ask(call("stock")))
        board.yes(id, "ben")
        assert (text(client.ask(call("stock"))), lab.runs("stock")) == ("ran stock", 1)


def test_a_message_is_sent_only_after_the_last_vote(folder):
    board = Board(folder, POLICY)
    with Agent() as agent, Gateway(folder, f"--a2a=desk={agent.url}/plain") as gateway:
        bot = Caller(gateway, "bot")
        task = bot.send(message := says("refund 7"))
        board.yes(action(task), "ann")
        assert (state(bot.get(task)), agent.received(message)) == ("AUTH_REQUIRED", [])
        board.yes(action(task), "ben")
        bot.reaches(task, "COMPLETED")
        assert len(agent.received(message)) == 1
        review.reject(board.home, action(task := bot.send(says("refund 8"))), "Too late.")
        assert "Too late." in words(bot.get(task))


def test_a_request_that_is_sent_again_hears_the_note(folder):
    board = Board(folder, POLICY)
    with Gateway(folder) as gateway:
        request = {"json": {"tool": "stock"}, "headers": {"Idempotency-Key": "one"}}
        review.reject(board.home, gateway.client().post("/v1/actions", **request).json()["id"], "Not now.")
        again = gateway.client().post("/v1/actions", **request).json()
        assert again["verdict"] == "deny" and "Not now." in again["matches"][0]["reason"]
