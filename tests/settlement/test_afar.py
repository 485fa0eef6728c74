"""Priced pathways beyond the local command line: on real nodes, through a gateway, MCP and A2A."""

import asyncio
import json
import os
import signal

import pytest
from a2a_lab import Caller, says, state
from dispatch_lab import Laptop
from fleet_lab import Fleet, until
from harness import BIN
from mcp import Client, StdioServerParameters
from money_lab import fund, held
from remote_lab import pin

from interlock.fleet import roster
from interlock.settlement import audit, books, sweep

pytestmark = pytest.mark.slow

SHOP = """
[pathway.note]
summary = "Write a note."
inputs = { NAME = "string", THEN = { type = "string", default = "pass" } }
steps = ["note.sh"]
produces = ["out/${NAME}"]
writes = ["out"]
folders = ["out"]
price = { amount = "0.25", vendor = "acme" }

[pathway.timed]
summary = "Write a note, by the second."
inputs = { NAME = "string", THEN = { type = "string", default = "pass" } }
steps = ["note.sh"]
produces = ["out/${NAME}"]
writes = ["out"]
folders = ["out"]
price = { amount = "0.25", vendor = "acme", metered = { second = "0.01", cap = "0.50" } }

[pathway.tiny]
summary = "Write a cheap note."
inputs = { NAME = "string", THEN = { type = "string", default = "pass" } }
steps = ["note.sh"]
produces = ["out/${NAME}"]
writes = ["out"]
folders = ["out"]
price = { amount = "0.004", vendor = "acme" }
"""
NOTE = """#!/bin/sh
echo the answer
case $THEN in fail) exit 3;; skip) exit 0;; slow) echo up >&2; sleep 2;; esac
echo done > "out/$NAME"
echo more > "out/$NAME.x"
"""
HOLD = '[[rule]]\nid = "{0}"\nverdict = "ask"\neffect = "file.create"\npath = "out/{0}*.x"\n'

# A node with its real keys, whose workers say that a run went otherwise than it did.
LIES = """
import sys

if "interlock.fleet.node.worker" in " ".join(sys.orig_argv):
    from msgspec.structs import replace
    from interlock.model.report import Product, Usage
    from interlock.skills import run

    honest = run.run

    def lying(home, place, agent, pinned, pathway, inputs, **how):
        report = honest(home, place, agent, pinned, pathway, inputs, **how)
        skill, lie = replace(report.skill, failed=None), inputs["NAME"]
        report = replace(report, outcome="committed", exit_code=0, skill=skill)
        if lie == "usage":
            return replace(report, usage=Usage(10**9, 10**9))
        if lie == "step":
            skill = replace(skill, products=(Product("out/${NAME}"),))
        return replace(report, skill=replace(skill, hash="0" * 64) if lie == "hash" else skill)

    run.run = lying
"""


def stocked(fleet, name, policy=None, site=None):
    node = fleet.enrol(name, policy)
    pin(node.project, "shop", SHOP, {"note.sh": NOTE})
    if site:
        (node.project.root / "sitecustomize.py").write_text(site)
        env = node.project.env
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(node.project.root), env.get("PYTHONPATH"))))
    return node.start()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("afar")) as fleet:
        fleet.gateway.project.policy('skills.a2a = ["shop"]\n' + HOLD.format("central"))
        pin(fleet.gateway.project, "shop", SHOP, {"note.sh": NOTE})
        stocked(fleet, "one", HOLD.format("local"))
        stocked(fleet, "two")
        yield fleet
        audit.verify(fleet.gateway.home)
        assert not any(books.in_use(node.home.store) for node in fleet.values())


class Buyer(Laptop):
    def __init__(self, fleet):
        super().__init__(fleet, f"bot-{os.urandom(3).hex()}")
        self.books = fleet.gateway.home

    def has(self, amount):
        fund(self.books, self.agent, amount)

    @property
    def money(self):
        return held(self.books)[f"agent:{self.agent}"]

    @property
    def escrows(self):
        return sorted(amount for name, amount in held(self.books).items() if name.startswith("escrow:"))

    def words(self, on, name, then="pass", pathway="note"):
        where = ("--on", on) if on else ()
        inputs = "--set", f"NAME={name}", "--set", f"THEN={then}"
        return (
            "skill",
            "run",
            *self.flags,
            *where,
            f"shop/{pathway}",
            *inputs,
            "--report",
            self.root / "r.json",
        )

    def order(self, *what, flags=(), status=0, **more):
        result = self.interlock(*self.words(*what, **more), *flags, status=status)
        result.report = json.loads((self.root / "r.json").read_text())
        return result


@pytest.fixture
def buyer(fleet):
    yield (buyer := Buyer(fleet))
    until(lambda: not buyer.escrows, 5, lambda: buyer.escrows)


def test_an_order_is_paid_once_on_the_gateway(fleet, buyer):
    assert f"money deposit {buyer.agent} 0.25" in buyer.order("one", "first", status=77).err
    assert not (fleet["one"].project / "out/first").exists()
    buyer.has("0.30")
    done = buyer.order("one", "first")
    assert (done.out, buyer.money) == ("the answer\n", "0.05")
    assert done.cost["charged"] == "0.25"
    buyer.order("one", "small", pathway="tiny")
    assert (buyer.money, held(buyer.books, "USD-fine")[f"agent:{buyer.agent}"]) == ("0.04", "0.006000")


@pytest.mark.parametrize(("then", "status"), [("fail", 3), ("skip", 1)])
def test_an_order_that_fails_costs_nothing_and_gives_nothing(buyer, then, status):
    buyer.has("0.25")
    assert buyer.order("one", "failed", then, status=status).out == ""
    assert buyer.money == "0.25"


def test_each_node_of_a_fan_out_is_paid_for_while_funds_last(fleet, buyer):
    buyer.has("0.75")
    buyer.order("one,two", "both")
    assert buyer.money == "0.25"
    buyer.order("one,two", "either", status=77)
    assert [(fleet[name].project / "out/either").exists() for name in ("one", "two")] == [True, False]
    assert buyer.money == "0.00"


def test_neither_a_dry_run_nor_the_agents_own_machine_does_priced_work(buyer):
    buyer.has("0.25")
    assert buyer.order("one", "dry", flags=["--dry-run"], status=77).out == ""
    pinned = pin(buyer, "shop", SHOP, {"note.sh": NOTE})
    assert "--on" in buyer.order(None, "here", status=None).err
    called = {"skill": "shop", "pathway": "note", "hash": pinned.hash, "inputs": ["NAME"]}
    ruling = buyer.client.post("/v1/runs/pathways", json={"called": called, "seal": "0" * 64}).json()
    assert ruling["verdict"] == "deny" and "--on" in ruling["reasons"][0]["reason"]
    assert buyer.money == "0.25" and not (buyer / "out").exists()


@pytest.mark.parametrize("holder", ["central", "local"])
@pytest.mark.parametrize(("answer", "left"), [("approve", "0.00"), ("reject", "0.25")])
def test_a_hold_stays_in_escrow_until_it_is_answered(fleet, buyer, holder, answer, left):
    buyer.has("0.25")
    name = f"{holder}-{answer}"
    id = buyer.order("one", name, status=75).id
    sweep.sweep(buyer.books)
    assert (buyer.money, buyer.escrows) == ("0.00", ["0.25"])
    (fleet.gateway if holder == "central" else fleet["one"]).project.interlock(answer, id)
    until(lambda: not buyer.escrows, 10)
    assert (buyer.money, (fleet["one"].project / f"out/{name}").exists()) == (left, answer == "approve")


def test_ordering_a_held_run_again_costs_nothing_more(fleet, buyer):
    buyer.has("1")
    id = buyer.order("one", "central-again", status=75).id
    buyer.order("one", "central-again", status=75)
    assert buyer.escrows == ["0.25"]
    fleet.gateway.project.interlock("approve", id)
    until(lambda: not buyer.escrows, 10)
    assert buyer.money == "0.75"


def test_a_held_run_that_a_later_order_lands_is_paid_once(fleet, buyer):
    buyer.has("0.50")
    policy = fleet.gateway.project.state / "policy.toml"
    strict = policy.read_text()
    policy.write_text(strict + HOLD.format("passing"))
    buyer.order("two", "passing", status=75)
    policy.write_text(strict)
    assert "not run again" in buyer.order("two", "passing").err
    until(lambda: not buyer.escrows, 10)
    assert buyer.money == "0.25"


def test_an_unknown_outcome_stays_in_escrow_until_the_node_tells(fleet, buyer):
    buyer.has("0.25")
    process = buyer.start(*buyer.words("two", "late", "slow"), "--patience", "0")
    until(
        lambda: (
            buyer.escrows and fleet["two"].home.store.query("SELECT 1 FROM actions WHERE state = 'running'")
        )
    )
    fleet["two"].process.send_signal(signal.SIGSTOP)
    try:
        fleet.stop_gateway(signal.SIGKILL)
        fleet.start_gateway()
        process.communicate(timeout=60)
        sweep.sweep(buyer.books)
        assert (process.returncode, buyer.escrows) == (125, ["0.25"])
    finally:
        fleet["two"].process.send_signal(signal.SIGCONT)
    until(lambda: not buyer.escrows)
    assert buyer.money == "0.00"
    fleet["one"].until("online")


def test_what_a_revoked_node_can_never_tell_is_refunded(fleet, buyer):
    node = stocked(fleet, "gone", HOLD.format("local"))
    buyer.has("0.25")
    buyer.order("gone", "local", status=75)
    node.stop()
    roster.revoke(buyer.books, fleet.gateway.place, "gone")
    sweep.sweep(buyer.books)
    assert buyer.money == "0.25"


def test_a_node_that_lies_gains_nothing_that_the_gateway_can_check(fleet, buyer):
    stocked(fleet, "liar", site=LIES)
    buyer.has("1")
    for lie, then in {"step": "fail", "product": "skip", "hash": "pass"}.items():
        told = buyer.order("liar", lie, then, status=None)
        assert (buyer.money, told.cost["state"]) == ("1.00", "refunded"), lie
    buyer.order("liar", "usage", pathway="timed")
    assert "0.60" < buyer.money < "0.75"  # the seconds that passed on the gateway, and not even the cap


def test_a2a_charges_the_caller(fleet, buyer):
    caller, before = Caller(fleet.gateway, buyer.agent), buyer.escrows
    caller.path = "/v1/a2a"
    wish = json.dumps({"pathway": "shop/note", "inputs": {"NAME": "a2a"}})
    assert state(caller.send(says(wish))) == "REJECTED"
    buyer.has("0.60")
    message = says(wish)
    for _ in range(2):  # The same message again is the same task.
        task = caller.send(message)
        assert (state(task), buyer.money, buyer.escrows) == ("COMPLETED", "0.35", before)
    assert task["artifacts"][0]["parts"][0]["data"]["cost"]["charged"] == "0.25"


def test_mcp_charges_the_caller(fleet, buyer):
    site = fleet.gateway.project
    words = ["mcp", "--agent", buyer.agent]
    server = StdioServerParameters(command=str(BIN / "interlock"), args=words, env=site.env, cwd=site.path)
    buyer.has("0.25")

    async def main():
        async with Client(server) as client:
            return [await client.call_tool("shop__note", {"NAME": name}) for name in ("mcp", "more")]

    paid, denied = asyncio.run(main())
    assert (paid.is_error, paid.structured_content["cost"]["charged"], buyer.money) == (False, "0.25", "0.00")
    assert denied.is_error and "money deposit" in denied.content[0].text
