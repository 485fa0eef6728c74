"""Holds what users were told, the files and the witness's count against the ledgers. Each check yields complaints."""

import json
import re
from collections import Counter, defaultdict
from itertools import islice, pairwise

import msgspec
from soak.world import FOLDERS, FUNDS, PRICE

from interlock.ledger import verify_receipt
from interlock.model.receipt import Receipt

TAG = re.compile(r"job\d{6}")


class Books:
    """One machine's ledger, as its commands give it."""

    def __init__(self, machine):
        export = machine.root / "export"
        machine.interlock("ledger", "verify")
        machine.interlock("ledger", "export", export)
        machine.interlock("ledger", "verify", export)
        self.key = (export / "vkey").read_text()
        self.records = [json.loads(line) for line in (export / "records.jsonl").read_text().splitlines()]
        self.fields, self.actions, self.of_tag = defaultdict(list), {}, defaultdict(list)
        for record in self.records:
            self.fields[record["action"], record["kind"]].append(record["fields"])
        for action in machine.json("log"):
            self.actions[action["id"]] = action
            if tag := TAG.search(action["command"]):
                self.of_tag[tag[0]].append(action)

    def says(self, id):
        records = self.fields[id, "decision"] + self.fields[id, "outcome"]
        return {fields.get("verdict") or fields["outcome"] for fields in records}

    def landings(self, tag):
        return [action["id"] for action in self.of_tag[tag] if action["state"] == "committed"]


def acknowledged_is_recorded(world, books):
    for deed in world.deeds:
        for machine, id, what in deed.told:
            ids = [id] if id else [action["id"] for action in books[machine].of_tag[deed.tag]]
            if not any(what in books[machine].says(each) for each in ids):
                yield f"{deed}: the {machine.name}'s ledger does not say {what}"


def effects_happen_once_and_on_record(world, books):
    calls = world.witness.calls + Counter(TAG.findall((world.desk.root / "got.jsonl").read_text()))
    for deed in world.deeds:
        if calls[deed.tag] > 1:
            yield f"{deed}: it ran {calls[deed.tag]} times"
        if not calls[deed.tag] and not deed.troubles and not deed.site and deed.kind != "background":
            yield f"{deed}: it never ran"
        for machine in deed.ledgers if calls[deed.tag] else ():
            if not any(
                "allow" in books[machine].says(each["id"]) for each in books[machine].of_tag[deed.tag]
            ):
                yield f"{deed}: it ran, and the {machine.name} has no record of the intent"


def landings_are_whole(world, books):
    for deed in world.deeds:
        site, line = deed.site or world.desk, f"{deed.tag}\n"
        paths = (site / folder / deed.tag for folder in (deed.folder, "edited", "gone"))
        files = [path.read_text() if path.exists() else None for path in paths]
        landings = books[site].landings(deed.tag)
        if deed.site is None:
            if files[0] not in (None, "", line) or (files[0] is not None and not landings):
                yield f"{deed}: its file is {files[0]!r} after {len(landings)} landings"
            continue
        if deed.has_landed not in (None, bool(landings)) or len(landings) > 1:
            yield f"{deed}: its user heard landed={deed.has_landed}, and the ledger has {len(landings)} landings"
        # A command that has failed lands as far as it got.
        if landings and books[site].fields[landings[0], "outcome"][-1]["exit_code"]:
            continue
        if files != ([line, line, None] if landings else [None, "", ""]):
            yield f"{deed}: its files are {files} after {len(landings)} landings"
        if site is world.node and bool(books[world.gateway].landings(deed.tag)) != bool(landings):
            yield f"{deed}: the gateway has {books[world.gateway].of_tag[deed.tag]}, unlike the node"


def nothing_is_left(world, books):
    for machine in world.machines:
        actions = books[machine].actions
        yield from (f"{path} is left" for path in machine.state.glob("journals/*"))
        for path in machine.state.glob("stages/*"):
            # What a landing has replaced is kept for undo, and a refused stage's manifest for `show`.
            state = actions.get(path.name, {}).get("state")
            if state not in ("committed", "undone") and (state is None or (path / "tree").exists()):
                yield f"{path} is left, and its action is {state}"
        for path in machine.path.rglob("*"):
            if path.name not in FOLDERS and not TAG.fullmatch(path.name):
                yield f"{path} is left"
        for action in actions.values():
            if action["state"] in ("running", "held", "unknown"):
                yield f"the {machine.name} has left open {action}"


def money_adds_up(world, books):
    desk = world.desk
    desk.interlock("money", "verify")
    paid = sum(len(books[desk].landings(deed.tag)) for deed in world.deeds if deed.kind == "priced")
    if float((balances := desk.json("money", "balances"))["local"]) != FUNDS - paid * PRICE:
        yield f"{paid} priced runs have landed, and the balances are {balances}"


def receipts_verify(world, books):
    for machine in world.machines:
        ids = [id for deed in world.deeds for where, id, _ in deed.told if where is machine and id]
        ids = ids or list(books[machine].actions)
        for id in ids[:: len(ids) // 3 + 1]:
            receipt = msgspec.convert(machine.json("show", id)["receipt"], Receipt)
            if verify_receipt(receipt, books[machine].key).action != id:
                yield f"the receipt of {id} is another action's"


def errors_are_clear(world, books):
    for deed in world.deeds:
        if "" in deed.troubles:
            yield f"{deed}: it failed without a word"
        for text in deed.troubles if world.witness.calls[deed.tag] else ():
            if "were not applied" in text and "cannot be taken back" not in text:
                yield f"{deed}: its user was not told what it had sent"
        yield from (f"{deed}: {text}" for text in deed.said if "Traceback" in text)
    for log in world.root.glob("*/*.log"):
        for found in re.findall(r'Traceback.*(?:\n .*)*\n.*|.*"event":"fault".*', log.read_text()):
            yield f"{log}: {found}"


def clocks_have_jumped(world, books):
    for machine in world.machines:
        steps = [after["time"] - before["time"] for before, after in pairwise(books[machine].records)]
        if min(steps) > -600_000 or max(steps) < 600_000:
            yield f"the {machine.name}'s ledger shows no jump of its clock"


CHECKS = (
    acknowledged_is_recorded,
    effects_happen_once_and_on_record,
    landings_are_whole,
    nothing_is_left,
    money_adds_up,
    receipts_verify,
    errors_are_clear,
    clocks_have_jumped,
)


def complaints(world):
    """The first few of each check."""
    books = {machine: Books(machine) for machine in world.machines}
    return [complaint for check in CHECKS for complaint in islice(check(world, books), 8)]
