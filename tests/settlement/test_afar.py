"""Priced pathways beyond the local command line: on real nodes, through a gateway, MCP and A2A."""

import asyncio
import json
import os
import re
import signal

import pytest
from a2a_lab import Caller, says, state
from dispatch_lab import Laptop
from fleet_lab import Fleet, until
from harness import BIN
from mcp import Client, StdioServerParameters
from money_lab import fund, held
from msgspec.structs import replace
from remote_lab import pin

from interlock.fleet import roster
from interlock.fleet.dispatch import choosing, intake, queue, steps
from interlock.fleet.dispatch.wire import Submission
from interlock.fleet.envelope import Pathway, new_order
from interlock.fleet.messages import check_receipt
from interlock.fleet.node import outcomes, register
from interlock.fleet.questions import arrival
from interlock.gate.on_node import copies
from interlock.ledger import open_signed
from interlock.model.errors import VerificationError
from interlock.settlement import audit, books, sweep
from interlock.settlement.runs import escrow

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
price = { amount = "0.25", vendor = "acme", metered = { second = "0.01", megabyte = "0.01", cap = "0.50" } }

[pathway.grave]
summary = "Write a note, if a person agrees."
inputs = { NAME = "string", THEN = "string" }
steps = ["note.sh"]
destructive = true
price = { amount = "0.25", vendor = "acme" }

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
    from interlock.model.report import Product
    from interlock.settlement.runs import commission
    from interlock.skills.running.steps import Execution

    carry_out, measured, lies = Execution.carry_out, commission.measured, []

    def passing(self, *given):
        exit, skill = carry_out(self, *given)
        lies.append(lie := self._values["NAME"])
        told = {"step": {"products": (Product("out/${NAME}"),)}, "hash": {"hash": "0" * 64}}
        return replace(exit, status=0), replace(skill, failed=None, **told.get(lie, {}))

    def inflated(*given):
        told = {"time": {"milliseconds": 60_000}, "bytes": {"written": 10**12}}
        return replace(measured(*given), **told.get(lies[-1], {}))

    Execution.carry_out, commission.measured = passing, inflated
"""

ROTATES = """
import sys

if "interlock.fleet.node.worker" in " ".join(sys.orig_argv):
    from interlock.settlement.runs.commission import Commission

    def cost(self, report):
        self._home.ledger.rotate("operator:test")

    Commission.cost = cost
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


def assert_receipt(fleet, id):
    site, key = fleet.gateway.project, fleet.gateway.home.ledger.vkey()
    site.interlock("money", "receipt", id, "-o", file := fleet.root / f"{id}.json")
    assert "paid 0.25 USD" in site.interlock("money", "verify-receipt", file, "--key", key).out


def test_an_order_is_paid_once_on_the_gateway(fleet, buyer):
    assert f"money deposit {buyer.agent} 0.25" in buyer.order("one", "first", status=77).err
    assert not (fleet["one"].project / "out/first").exists()
    buyer.has("0.30")
    done = buyer.order("one", "first")
    assert (done.out, buyer.money) == ("the answer\n", "0.05")
    assert done.cost["charged"] == "0.25"
    assert_receipt(fleet, done.id)
    buyer.order("one", "small", pathway="tiny")
    assert (buyer.money, held(buyer.books, "USD-fine")[f"agent:{buyer.agent}"]) == ("0.04", "0.006000")


@pytest.mark.parametrize(("then", "status"), [("fail", 3), ("skip", 1)])
@pytest.mark.slow
def test_an_order_that_fails_costs_nothing_and_gives_nothing(buyer, then, status):
    buyer.has("0.25")
    assert buyer.order("one", "failed", then, status=status).out == ""
    assert buyer.money == "0.25"


@pytest.mark.slow
def test_each_node_of_a_fan_out_is_paid_for_while_funds_last(fleet, buyer):
    buyer.has("0.75")
    buyer.order("one,two", "both")
    assert buyer.money == "0.25"
    buyer.order("one,two", "either", status=77)
    assert [(fleet[name].project / "out/either").exists() for name in ("one", "two")] == [True, False]
    assert buyer.money == "0.00"


@pytest.mark.slow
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
@pytest.mark.slow
def test_a_hold_stays_in_escrow_until_it_is_answered(fleet, buyer, holder, answer, left):
    buyer.has("0.25")
    name = f"{holder}-{answer}"
    id = buyer.order("one", name, status=75).id
    sweep.sweep(buyer.books)
    assert (buyer.money, buyer.escrows) == ("0.00", ["0.25"])
    (fleet.gateway if holder == "central" else fleet["one"]).project.interlock(answer, id)
    until(lambda: not buyer.escrows, 10)
    assert (buyer.money, (fleet["one"].project / f"out/{name}").exists()) == (left, answer == "approve")


@pytest.mark.slow
def test_a_held_order_lands_with_its_products_or_not_at_all(fleet, buyer):
    buyer.has("0.25")
    node, id = fleet["one"].project, buyer.order("one", "local-part", status=75).id
    assert "no part of a product" in node.interlock("approve", id, "--except", "out/local-part", status=1).err
    assert "it printed" not in node.interlock("show", id).out
    node.interlock("approve", id, "--except", "out/local-part.x")
    until(lambda: not buyer.escrows, 10)
    assert buyer.money == "0.00" and "it printed" in node.interlock("show", id).out


@pytest.mark.slow
def test_a_landing_that_the_node_has_not_signed_is_not_paid(fleet, buyer):
    buyer.has("0.25")
    id = buyer.order("one", "local-word", status=75).id
    said = copies.of(buyer.books, buyer.books.find(id)).known()
    other = fleet["one"].home.ledger.receipt(0)
    arrival.update(buyer.books, "one", replace(said, serial=2**60, state="committed", landing=other))
    assert buyer.money == "0.25"


@pytest.mark.slow
def test_a_question_ties_up_nothing_and_a_task_gets_its_budget_back(fleet, buyer):
    buyer.has("1")
    operator = fleet.gateway.project
    id = buyer.order("two", "asks", pathway="grave", status=75).id
    assert (buyer.money, buyer.escrows) == ("1.00", [])
    operator.interlock("reject", id)
    words = "task", "create", "--agent", buyer.agent, "--money", "0.30"
    task = ["--task", operator.interlock(*words).out.strip()]
    buyer.order("two", "tasked", "fail", flags=task, status=3)
    buyer.order("two", "tasked", flags=task)
    buyer.order("two", "beyond", flags=task, status=77)
    assert buyer.money == "0.75"


@pytest.mark.slow
def test_ordering_a_held_run_again_costs_nothing_more(fleet, buyer):
    buyer.has("1")
    first = buyer.order("one", "central-again", status=75)
    buyer.order("one", "central-again", status=75)
    assert buyer.escrows == ["0.25"]
    fleet.gateway.project.interlock("approve", first.id)
    until(lambda: not buyer.escrows, 10)
    assert buyer.money == "0.75"
    assert_receipt(fleet, re.search(r"escrow under the order (\w+)", first.err)[1])


@pytest.mark.slow
def test_a_held_run_that_a_later_order_lands_is_paid_once(fleet, buyer):
    buyer.has("0.50")
    policy = fleet.gateway.project.state / "policy.toml"
    strict = policy.read_text()
    policy.write_text(strict + HOLD.format("passing"))
    buyer.order("two", "passing", status=75)
    policy.write_text(strict)
    landed = buyer.order("two", "passing")
    assert "not run again" in landed.err and landed.out == "the answer\n"
    until(lambda: not buyer.escrows, 10)
    assert buyer.money == "0.25"


@pytest.mark.slow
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


def test_a_nodes_receipt_covers_the_steps_and_products(fleet, buyer):
    buyer.has("0.25")
    id, node = buyer.order("two", "signed").id, fleet["two"].home
    [taken] = register.select(node.store, "run = ?", id)
    outcome, rest = outcomes.read(node, taken), (taken.envelope, node.ledger.vkey())
    check_receipt(outcome, *rest)
    with pytest.raises(VerificationError):
        check_receipt(replace(outcome, skill=replace(outcome.skill, products=())), *rest)


@pytest.mark.slow
def test_what_a_revoked_node_can_never_tell_is_refunded(fleet, buyer):
    node = stocked(fleet, "gone", HOLD.format("local"))
    buyer.has("0.25")
    buyer.order("gone", "local", status=75)
    node.stop()
    roster.revoke(buyer.books, fleet.gateway.place, "gone")
    sweep.sweep(buyer.books)
    assert buyer.money == "0.25"


@pytest.mark.slow
def test_a_node_that_lies_gains_nothing_that_the_gateway_can_check(fleet, buyer):
    stocked(fleet, "liar", site=LIES)
    buyer.has("1")
    for lie, then in {"step": "fail", "product": "skip", "hash": "pass"}.items():
        told = buyer.order("liar", lie, then, status=None)
        assert (buyer.money, told.cost["state"]) == ("1.00", "refunded"), lie
        assert "does not show a pass" in told.err
    assert "more time than has passed" in buyer.order("liar", "time", pathway="timed", status=1).err
    assert buyer.money == "1.00"
    buyer.order("liar", "bytes", pathway="timed")
    assert buyer.money == "0.25"  # the fee and the cap


@pytest.mark.slow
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_node_that_changes_its_key_before_it_reports_is_paid(fleet, buyer):
    stocked(fleet, "rotor", site=ROTATES)
    buyer.has("0.25")
    done = buyer.order("rotor", "rotated")
    assert len(fleet["rotor"].home.ledger.latest().succession.vkeys) == 2
    assert (done.cost["state"], buyer.money) == ("paid", "0.00")
    [taken] = register.select(fleet["rotor"].home.store, "run = ?", done.id)
    ledger = fleet["rotor"].home.ledger
    # A gateway that has seen the new key believes the old one no more.
    open_signed(outcomes.read(fleet["rotor"].home, taken).affidavit.encode(), ledger.vkey())
    assert_receipt(fleet, done.id)


@pytest.mark.parametrize("holder", ["central", "local"])
@pytest.mark.slow
def test_a_task_gets_back_what_a_held_order_did_not_cost(fleet, buyer, holder):
    buyer.has("5")
    operator = fleet.gateway.project
    words = "task", "create", "--agent", buyer.agent, "--money", "1.10"
    task = ["--task", operator.interlock(*words).out.strip()]
    for answer in ("reject", "approve"):
        id = buyer.order("one", f"{holder}-task-{answer}", pathway="timed", flags=task, status=75).id
        buyer.order("one", "meanwhile", pathway="timed", flags=task, status=77)
        (operator if holder == "central" else fleet["one"].project).interlock(answer, id)
        until(lambda: not buyer.escrows, 10)
    buyer.order("one", f"after-{holder}", pathway="timed", flags=task)
    assert not buyer.books.store.query("SELECT 1 FROM task_reserves")


@pytest.mark.slow
def test_an_order_that_was_refunded_in_the_queue_is_not_sent(tmp_path, monkeypatch):
    """As when its node is revoked, and then invited again."""
    with Fleet(tmp_path) as fleet:
        home, place = fleet.gateway.home, fleet.gateway.place
        pinned = pin(fleet.gateway.project, "shop", SHOP, {"note.sh": NOTE})
        stocked(fleet, "one")
        fleet.stop_gateway()
        monkeypatch.setattr(choosing, "obstacle", lambda node: "")
        fund(home, "bot", "0.25")
        pathway = Pathway(skill="shop", pathway="note", hash=pinned.hash, inputs={"NAME": "free"})
        order = new_order("one", "bot", pathway=pathway)
        assert intake.submit(home, place, "bot", Submission(order=order)) is None
        [row] = queue.select(home.store, "id = ?", order.id)
        assert escrow.refund(home, row.run, "expired")
        assert steps.send(home, place, row) is None
        assert (home.find(row.run).state, held(home)["agent:bot"]) == ("failed", "0.25")
