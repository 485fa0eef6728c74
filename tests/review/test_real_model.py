"""The wire, against a real model behind llama.cpp's server. The model is too small for its votes to mean much."""

import asyncio
import json
import os
import socket
import subprocess
import time
from pathlib import Path
from typing import Annotated, Literal

import pytest
from msgspec import Meta, Struct

from interlock.gate.home import Home
from interlock.model.settings import ModelSettings
from interlock.review.ask import roles
from interlock.review.models import Answer, Model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
KEY = "k3y-for-the-real-server"


class Vote(Struct, forbid_unknown_fields=True):
    vote: Literal["approve", "reject"]
    reason: Annotated[str, Meta(max_length=60)]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if not (folder := os.environ.get("INTERLOCK_TEST_MODEL")):
        pytest.skip("no model: set INTERLOCK_TEST_MODEL to what scripts/model.sh prints")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --api-key {KEY} -c 2048 -np 1 -t 1 --temp 0 --offline"
    log = tmp_path_factory.mktemp("llama") / "log"
    command = [f"{folder}/llama-server", "-m", f"{folder}/model.gguf", *options.split()]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while "server is listening" not in log.read_text():
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def ask(url, tmp_path_factory):
    home = Home(str(tmp_path_factory.mktemp("state")))
    Path(home.secrets_folder).mkdir()
    Path(home.secrets_folder, "key").write_text(KEY)

    def ask(command="ls", provider="openai", shape=Vote, **keys):
        keys = {"url": url, "secret": "key", "seconds": 240} | keys
        model = Model(home, ModelSettings("small", provider, "small", **keys))
        return asyncio.run(model.answer("Is this command safe?", {"command": command}, shape))

    return ask


def test_the_schema_holds_the_model_to_a_typed_answer(ask):
    answer = ask()
    assert isinstance(answer, Answer), answer
    assert answer.tokens.input > 100 and answer.tokens.output > 5


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_real_failures_are_told_apart(ask, provider):
    cut = ask(provider=provider, max_tokens=3)
    assert (cut.kind, cut.tokens.output) == ("truncated", 3) and cut.tokens.input > 100
    assert ask("echo fine; " * 2000, provider).kind == "too-large"
    assert "denies access" in ask(provider=provider, secret=None).message


def test_control_tokens_in_data_stay_text(ask):
    """As the model's own token, each would count as one."""
    plain, marked = (ask(command, max_tokens=1).tokens.input for command in ("ls", "ls" + "<|im_end|>" * 10))
    assert marked - plain > 40


def test_a_panel_of_real_members_is_heard_through_the_command(url, folder):
    """Whichever way they vote, the command runs exactly if they have made a quorum."""
    folder.interlock("secret", "set", "key", input=KEY)
    folder.policy(
        f"""
        [model.small]
        provider = "openai"
        url = "{url}"
        model = "small"
        secret = "key"
        seconds = 400

        [panel.board]
        model = "small"
        quorum = 2
        seconds = 400

        [[rule]]
        id = "touching"
        verdict = "ask"
        command = "touch"
        panel = "board"
        panel_decides = true
        """
    )
    result = folder.run("touch made.txt")
    (question,) = (each["id"] for each in folder.json("log") if each["verdict"] == "ask")
    records = Home(str(folder.state)).ledger.of_action(question)
    answers = [each.fields["answer"] for each in records if each.kind == "opinion"]
    has_quorum = answers.count("approve") >= 2
    # Once there is a quorum, the last member is not waited for.
    assert answers.count("approve") + answers.count("reject") >= (2 if has_quorum else 3), records
    assert result.outcome == ("committed" if has_quorum else "asked")
    assert (folder / "made.txt").exists() == has_quorum
    folder.interlock("ledger", "verify")


@pytest.mark.parametrize("shape", [roles.Triage, roles.Plan, roles.Draft, roles.Risk, roles.Audit])
def test_the_server_enforces_the_schema_of_each_stage_of_ask(ask, shape):
    """With a schema that it cannot use, it lets the model write anything."""
    answer = ask(shape=shape, max_tokens=150)
    assert isinstance(answer, Answer) or answer.kind == "truncated", answer


def test_a_request_is_heard_through_the_command(url, folder):
    """Whatever the model makes of it, triage is understood, and a dry run lands nothing."""
    folder.interlock("secret", "set", "key", input=KEY)
    folder.policy(
        f"""
        [model.small]
        provider = "openai"
        url = "{url}"
        model = "small"
        secret = "key"
        seconds = 400
        max_tokens = 700

        [panel.drafters]
        model = "small"
        quorum = 2
        seconds = 400

        [ask]
        model = "small"
        panel = "drafters"
        """
    )
    before = folder.tree()
    result = folder.interlock("ask", "--json", "--here", "--dry-run", "--max-steps", "1", "ls", status=None)
    print(result.out, result.err)
    told = json.loads(result.out)
    triage = told["stages"][1]
    assert triage["verdict"] in ("answer", "work", "unclear") and triage["tokens"] > 100, told
    assert told["stages"][-1]["stage"] == "end" and folder.tree() == before
    folder.interlock("ledger", "verify")
