"""A second implementation with the usual mistakes: it sorts keys its own way, and believes any checkpoint."""

import base64
import hashlib
import json
import sys


def canonical(given):
    text = json.dumps(json.loads(given["json"]), sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return {"canonical": text, "sha256": hashlib.sha256(text.encode()).hexdigest()}


def climb(leaf, index, size, proof):
    if size == 1:
        assert (index, proof) == (0, [])
        return hashlib.sha256(b"\0" + leaf).digest()
    half, sibling = 1 << (size - 1).bit_length() - 1, base64.b64decode(proof.pop(), validate=True)
    if index < half:
        return hashlib.sha256(b"\1" + climb(leaf, index, half, proof) + sibling).digest()
    return hashlib.sha256(b"\1" + sibling + climb(leaf, index - half, size - half, proof)).digest()


def receipts(given):
    receipt = given["receipt"]
    _, size, root, *_ = receipt["checkpoint"].split("\n")
    assert climb(
        receipt["record"].encode(), receipt["index"], int(size), receipt["proof"]
    ) == base64.b64decode(root)
    record = json.loads(receipt["record"])
    return {key: record[key] for key in ("index", "kind", "action")}


for request in map(json.loads, sys.stdin):
    try:
        output = {
            "valid": True,
            **{"canonical": canonical, "receipts": receipts}[request["suite"]](request["input"]),
        }
    except (ValueError, LookupError, AssertionError):
        output = {"valid": False}
    print(json.dumps({"id": request["id"], "output": output}))
