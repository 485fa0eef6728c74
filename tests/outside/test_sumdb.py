"""Go's sumdb packages, which share no code with ours, check what a real gateway and its witness sign and prove."""

import base64
import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from fleet_lab import Fleet, until

from interlock.ledger import attestations

GOPATH = "/usr/share/gocode"
SIZE, ROTATIONS = 35, (9, 20)
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("go") and os.path.isdir(f"{GOPATH}/src/golang.org/x/mod/sumdb")),
        reason="needs Debian's golang-go and golang-golang-x-mod-dev",
    ),
]


@pytest.fixture(scope="module")
def go(tmp_path_factory):
    """Gives the set of reasons for refusing the cases, in which "" stands for those that pass."""
    folder = tmp_path_factory.mktemp("go")
    variables = {"GO111MODULE": "off", "GOPATH": GOPATH, "GOCACHE": f"{folder}/cache", "CGO_ENABLED": "0"}
    source = Path(__file__).with_name("check.go")
    subprocess.run(["go", "build", "-o", folder / "check", source], env=os.environ | variables, check=True)

    def reasons(cases):
        assert cases
        return set(json.loads(subprocess.check_output([folder / "check"], input=json.dumps(cases).encode())))

    return reasons


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    """A checkpoint of each size under three keys in turn, with every proof that the gateway gives between them."""
    with Fleet(tmp_path_factory.mktemp("sumdb")) as fleet:
        gateway, heads = fleet.gateway, {}
        client = gateway.client("ann", "admin")

        def get(path, **query):
            return client.get(f"/v1/ledger/{path}", params=query).raise_for_status().json()

        while (head := get("checkpoint"))["size"] <= SIZE:
            heads[head["size"]] = {"note": head["checkpoint"], "key": get("key")["vkey"]}
            if head["size"] in ROTATIONS:
                gateway.project.interlock("ledger", "rotate")
            else:
                gateway.home.ledger.append("decision", "", {"agent": "bót — ✓\u2028"})
        witness = fleet.add("web").home.ledger.vkey()
        until(lambda: attestations.cosignatures(gateway.home.store))
        gateway.project.interlock("ledger", "export", export := fleet.root / "export")
        records = (export / "records.jsonl").read_text().split("\n")[:-1]
        receipts = [get(f"records/{index}") for index in range(SIZE)]
        key = (export / "vkey").read_text().strip()
        cosigned = json.loads((export / "attestations.jsonl").read_text())["note"]
        return SimpleNamespace(
            heads=heads,
            trees=[head | {"records": records[:size]} for size, head in heads.items()]
            + [{"note": (export / "checkpoint").read_text(), "key": key, "records": records}],
            cosigned={"note": cosigned, "key": key, "witness": witness},
            inclusions=[
                head
                | {
                    "record": records[at],
                    "index": at,
                    "proof": get("inclusion", index=at, size=size)["proof"],
                }
                for size, head in heads.items()
                for at in range(size)
            ]
            + [{"note": each.pop("checkpoint"), "key": key} | each for each in receipts],
            consistencies=[
                head | {"old": heads[old], "proof": get("consistency", old=old, size=size)["proof"]}
                for size, head in heads.items()
                for old in heads
                if old <= size
            ],
        )


def flipped(text, at=0):
    data = bytearray(base64.b64decode(text))
    data[at] ^= 1
    return base64.b64encode(data).decode()


def with_bad_proofs(cases):
    for case in cases:
        proof = case["proof"]
        yield case | {"proof": [*proof, base64.b64encode(bytes(32)).decode()]}
        for at, node in enumerate(proof):
            yield case | {"proof": [*proof[:at], flipped(node), *proof[at + 1 :]]}
            yield case | {"proof": proof[:at] + proof[at + 1 :]}


def test_checkpoints_verify_and_their_records_give_their_roots(go, ours):
    assert {each["note"].count("\nrotation ") for each in ours.trees} == {0, 1, 2}
    assert go(ours.trees) == {""}


def test_changed_checkpoints_and_records_are_refused(go, ours):
    keys = {head["key"] for head in ours.heads.values()}
    assert "" not in go([head | {"key": key} for head in ours.heads.values() for key in keys - {head["key"]}])
    edits = [
        head | {"note": head["note"].replace(f"{line}\n", f"{line}0\n", 1)}
        for head in ours.heads.values()
        for line in head["note"].partition("\n\n")[0].split("\n")
    ]
    assert all("invalid signature" in reason for reason in go(edits))
    assert "" not in go([each | {"records": ["{}", *each["records"][1:]]} for each in ours.trees])


def test_a_cosigned_checkpoint_verifies_under_both_keys(go, ours):
    case = ours.cosigned
    assert go([case]) == {""}
    before, signature = case["note"].rstrip().rsplit(" ", 1)
    # The key's id, the time and the signature.
    edits = [case | {"note": f"{before} {flipped(signature, at)}\n"} for at in (0, 11, 12)]
    assert "" not in go([*edits, case | {"witness": case["key"]}])


def test_inclusion_proofs_and_receipts_verify(go, ours):
    assert go(ours.inclusions) == {""}
    assert go(list(with_bad_proofs(ours.inclusions))) == {"invalid transparency proof"}
    assert "" not in go([each | {"record": each["record"] + " "} for each in ours.inclusions])
    assert "" not in go([each | {"index": each["index"] + 1} for each in ours.inclusions])


def test_consistency_proofs_verify_also_across_rotations(go, ours):
    assert go(ours.consistencies) == {""}
    assert go(list(with_bad_proofs(ours.consistencies))) == {"invalid transparency proof"}
    last = ours.heads[max(ours.heads)]
    assert "" not in go([each | {"old": last} for each in ours.consistencies if each["old"] != last])
