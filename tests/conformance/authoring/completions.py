"""From docs/completion-receipts.md."""

import json

from conformance.authoring.by_hand import (
    KEY,
    NEXT,
    STRANGER,
    TIME,
    Key,
    chain,
    checkpoint,
    compact,
    path,
    record,
    refused,
    rotated,
    rotation,
    sha,
    valid,
)

FORMAT = "interlock-completion/v1"
RUN, OTHER, HASH = sha("run").hex(), sha("other run").hex(), sha("skill").hex()
VALIDATOR = Key("validator", "validator/8899aabbccddeeff")
SHOWN = {"action": RUN, "payer": "bot", "vendor": "acme", "skill": "counter/count", "currency": "USD"}
RAN = {
    "name": "counter/count",
    "hash": HASH,
    "steps": [{"name": "count.sh", "exit_code": 0}],
    "products": [{"name": "count.txt", "salted": sha("product").hex()}],
    "failed": None,
}
MEASURED = {"milliseconds": 1001, "written": 2, "requests": 0, "input_tokens": 0, "output_tokens": 0}
SHARES = {"vendor:acme": 171, f"holdback:{RUN}": 19, "platform:tax": 10}


def _usd(units):
    return {"units": units, "currency": "USD"}


QUOTE = {
    **{name: SHOWN[name] for name in ("action", "payer", "vendor", "skill")},
    "hash": HASH,
    "steps": ["count.sh"],
    "products": ["count.txt"],
    "fee": _usd(200),
    "metered": None,
    "tokens": None,
    "most": _usd(200),
    "ancestors": [],
    "tax": "5%",
    "royalty": "10%",
    "holdback": "10%",
    "dispute_seconds": 86400,
    "expires": TIME + 3_600_000,
    "task": False,
    "node": "",
}


def _note(key, header, value):
    return key.note(f"{header}\n{compact(value)}\n")


def _money(key, why, postings):
    return {
        "money": {
            "key": f"{key}:{RUN}",
            "why": why,
            "postings": [[*each, "USD"] for each in postings.items()],
        }
    }


def _records(
    quote=QUOTE, ran=RAN, charge=200, shares=SHARES, quoter=KEY, validator=VALIDATOR, executor=KEY, **changes
):
    """`changes` has fields for a record, by its kind."""
    most = quote["most"]["units"]
    quoted = {"quote": _note(quoter, "interlock quote v1", quote), "key": quoter.vkey}
    affidavit = _note(
        executor, "interlock run v1", {"action": quote["action"], "skill": ran, "measured": MEASURED}
    )
    found = {
        "quote": sha(quoted["quote"]).hex(),
        "affidavit": sha(affidavit).hex(),
        "charge": _usd(charge),
        "examined": True,
    }
    evidence = {
        "affidavit": affidavit,
        "executor": executor.vkey,
        "validation": _note(validator, "interlock validation v1", found),
        "validator": validator.vkey,
    }
    fields = {
        "escrow": quoted | _money("escrow", "escrow", {"agent:bot": -most, f"escrow:{RUN}": most}),
        "outcome": {"outcome": "committed", "passed": True, "skill": ran},
        "payout": quoted | evidence | _money("settle", "payout", {f"escrow:{RUN}": -most, **shares}),
    }
    return [record(kind, RUN, each | changes.get(kind, {})) for kind, each in fields.items()]


def _given(records, places=(0, 1, 2), sealer=KEY, is_turned=False, before=dict, after=dict):
    """`before` changes the file before it is sealed, and `after` afterwards."""
    lines = chain([*records, *[rotated()] * is_turned])
    turn = rotation(lines) if is_turned else ""
    parts = {
        kind: {"record": lines[at], "index": at, "proof": path(lines, at)}
        for kind, at in zip(("escrow", "outcome", "payout"), places, strict=True)
    }
    signed = checkpoint(lines, NEXT if is_turned else KEY, turn)
    file = before({"format": FORMAT, "checkpoint": signed, **parts, "stamp": None})
    file["seal"] = (NEXT if is_turned else sealer).note(f"{FORMAT}\n{sha(compact(file)).hex()}\n{turn}")
    return {"key": KEY.vkey, "document": json.dumps(after(file))}


def vectors():
    good = _records()
    yield valid("a fee", _given(good), charged="2.00", **SHOWN)
    yield valid("after a rotation, from the old key", _given(good, is_turned=True), charged="2.00", **SHOWN)
    on_node = _records(QUOTE | {"node": "edge"}, executor=Key("node", "interlock/ffeeddccbbaa9988"))
    yield valid("a run on a node", _given(on_node), charged="2.00", **SHOWN)
    rates = {"cap": "5.00", "second": "0.99", "megabyte": "0", "request": "0"}
    shares = {"vendor:acme": 285, "platform:tax": 15, "agent:bot": 400}
    metered = QUOTE | {"metered": rates, "most": _usd(700), "dispute_seconds": 0}
    yield valid(
        "metered use, rounded up", _given(_records(metered, RAN, 300, shares)), charged="3.00", **SHOWN
    )

    def redirected(file):
        return file | {
            "payout": file["payout"] | {"record": file["payout"]["record"].replace("acme", "evil")}
        }

    stray = [good[0], good[1] | {"action": OTHER}, good[2]]
    for name, (given, because) in {
        "another key has sealed it": (_given(good, sealer=STRANGER), "not signed by"),
        "a record is edited": (_given(good, after=redirected), "seal is over other content"),
        "a record is edited and sealed": (_given(good, before=redirected), "not shown to be in the ledger"),
        "an unknown member": (_given(good, before=lambda file: file | {"paid": True}), "unknown field"),
        "an unknown format": (_given(good, before=lambda file: file | {"format": "v2"}), "$.format"),
        "two records are swapped": (_given(good, (2, 1, 0)), "kind 'payout' as its escrow"),
        "the outcome of another run": (_given(stray), "different runs"),
        "funded last": (_given(good[::-1], (2, 1, 0)), "before it was funded"),
    }.items():
        yield refused(name, given, because)

    failed = RAN | {"steps": [{"name": "count.sh", "exit_code": 1}]}
    dearer = _note(KEY, "interlock quote v1", QUOTE | {"tax": "50%"})
    short = _money("escrow", "escrow", {"agent:bot": -1, f"escrow:{RUN}": 1})
    for name, (records, because) in {
        "a stranger's quote": (_records(quoter=STRANGER), "its ledger did not sign"),
        "a stranger as executor": (_records(executor=STRANGER), "neither its ledger nor a node"),
        "the quote of another run": (_records(QUOTE | {"action": OTHER}), "another quote"),
        "another quote was funded": (_records(escrow={"quote": dearer}), "another quote"),
        "one key under two names": (_records(validator=Key("ledger", "validator/0")), "one key"),
        "another validator is named": (_records(payout={"validator": STRANGER.vkey}), "sound signature"),
        "the validator signed another amount": (_records(charge=199), "another run or amount"),
        "a step failed": (_records(ran=failed), "not every quoted step"),
        "the outcome did not pass": (_records(outcome={"passed": False}), "did not pass"),
        "the outcome has other products": (
            _records(outcome={"skill": RAN | {"products": []}}),
            "another outcome",
        ),
        "too little was funded": (_records(escrow=short), "not funded as quoted"),
        "the tax is kept": (
            _records(shares={"vendor:acme": 181, f"holdback:{RUN}": 19}),
            "not divided as quoted",
        ),
    }.items():
        yield refused(name, _given(records), because)
