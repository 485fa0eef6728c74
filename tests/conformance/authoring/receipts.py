"""From docs/ledger-format.md: "Receipts"."""

from conformance.authoring.by_hand import (
    KEY,
    NEXT,
    STRANGER,
    b64,
    chain,
    checkpoint,
    path,
    receipt,
    refused,
    rotation,
    sha,
    valid,
)
from conformance.authoring.ledgers import TURN, TURNED, decisions

LINES = chain(decisions(7))


def _given(*args, key=KEY, **changes):
    return {"key": key.vkey, "receipt": receipt(*args, **changes)}


def _good(name, lines, at, *rest, **more):
    return valid(
        name, _given(lines, at, *rest, **more), index=at, kind="decision", action=sha(f"action {at}").hex()
    )


def vectors():
    yield _good("the only record", LINES[:1], 0)
    yield _good("the last of a full tree", LINES[:4], 3)
    yield _good("the odd one of five", LINES[:5], 4)
    for at in range(7):
        yield _good(f"record {at} of seven", LINES, at)
    yield _good("text beyond ASCII", chain(decisions(2, "pr\xfcfer")), 1)
    yield _good("after a rotation, from the old key", TURNED, 1, checkpoint(TURNED, NEXT, TURN))

    proof, unproved = path(LINES, 2), "not shown to be in the ledger"
    for name, changes in {
        "the record is edited": {"record": LINES[2].replace('"ask"', '"allow"')},
        "the record has a final newline": {"record": LINES[2] + "\n"},
        "another record": {"record": LINES[3]},
        "another index": {"index": 3},
        "an index past the tree": {"index": 10},
        "a negative index": {"index": -6},
        "no proof": {"proof": []},
        "a hash too few": {"proof": proof[:-1]},
        "a hash too many": {"proof": [*proof, proof[0]]},
        "the proof is reversed": {"proof": proof[::-1]},
        **{f"hash {n} is wrong": {"proof": [*proof[:n], b64(sha("x")), *proof[n + 1 :]]} for n in range(3)},
        "a hash is not base64": {"proof": [f"!{proof[0]}", *proof[1:]]},
        "the checkpoint of another size": {"checkpoint": checkpoint(LINES[:6])},
    }.items():
        yield refused(name, _given(LINES, 2, **changes), unproved)
    yield refused("another key signed", _given(LINES, 2, checkpoint(LINES, STRANGER)), "not signed by")
    resized = checkpoint(LINES).replace("\n7\n", "\n8\n")
    yield refused("the checkpoint's size is edited", _given(LINES, 2, resized), "does not match")
    yield refused(
        "the origin is not the key's name", _given(LINES, 2, checkpoint(LINES, origin="a")), "origin"
    )
    yield refused("a key older than the pinned one", _given(LINES, 2, key=NEXT), "not signed by")
    forged = checkpoint(TURNED, NEXT, rotation(TURNED[:3], signer=NEXT))
    yield refused("the new key signed the rotation", _given(TURNED, 1, forged), "does not match")
    early = checkpoint(TURNED[:2], NEXT, TURN)
    yield refused("a tree older than its key", _given(TURNED[:2], 1, early), "older than the key")
    yield refused("the record gives another index", _given([LINES[1], LINES[0]], 0), "out of place")
    yield refused("an unknown version", _given(chain([decisions(1)[0] | {"version": 2}]), 0), "format 2")
    yield refused("the leaf is no record", _given(["{}"], 0), "well-formed")
