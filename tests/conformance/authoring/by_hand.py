"""The formats, built from their pages under docs/. Nothing in this folder imports Interlock."""

import base64
import hashlib
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

TIME = 1_700_000_000_000
NAME = "interlock/00112233445566ff"


def valid(name, given, **output):
    return {"name": name, "input": given, "output": {"valid": True, **output}}


def refused(name, given, because):
    """`because` is part of what Interlock says. It is not published: it shows that the named fault is the only one."""
    return {"name": name, "input": given, "output": {"valid": False}, "because": because}


def sha(data):
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).digest()


def b64(data):
    return base64.b64encode(data).decode()


def compact(value):
    """Canonical as long as keys are ASCII and numbers are integers."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


class Key:
    def __init__(self, seed, name=NAME):
        self.name = name
        self.sign = (private := Ed25519PrivateKey.from_private_bytes(sha(seed))).sign
        self.public = private.public_key().public_bytes_raw()
        self.id = sha(name.encode() + b"\n\x01" + self.public)[:4]
        self.vkey = "+".join([name, self.id.hex(), b64(b"\x01" + self.public)])

    def line(self, text):
        return f"\u2014 {self.name} {b64(self.id + self.sign(text.encode()))}\n"

    def note(self, text):
        return f"{text}\n{self.line(text)}"


KEY, NEXT, STRANGER = Key("ledger"), Key("next ledger"), Key("stranger")


def leaf_hash(line):
    return sha(b"\0" + line.encode())


def _split(lines):
    return 1 << (len(lines) - 1).bit_length() - 1


def root(lines):
    if len(lines) < 2:
        return leaf_hash(lines[0]) if lines else sha(b"")
    return sha(b"\1" + root(lines[: _split(lines)]) + root(lines[_split(lines) :]))


def path(lines, index):
    if len(lines) == 1:
        return []
    left, right = lines[: _split(lines)], lines[_split(lines) :]
    if index < len(left):
        return [*path(left, index), b64(root(right))]
    return [*path(right, index - len(left)), b64(root(left))]


def record(kind, action, fields, **members):
    return {"kind": kind, "action": action, "fields": fields, **members}


def chain(records):
    """A member that is `...` is left out."""
    lines = []
    for index, each in enumerate(records):
        previous = leaf_hash(lines[-1])[:8].hex() if lines else ""
        whole = {
            "details": None,
            "index": index,
            "previous": previous,
            "time": TIME + index,
            "version": 1,
        } | each
        lines.append(compact({key: value for key, value in whole.items() if value is not ...}))
    return lines


def checkpoint(lines, key=KEY, rotations="", origin=NAME):
    return key.note(f"{origin}\n{len(lines)}\n{b64(root(lines))}\n{rotations}")


def rotation(lines, old=KEY, new=NEXT, earlier="", signer=None):
    line = f"rotation {len(lines)} {b64(root(lines))} {old.vkey} {new.vkey}"
    signature = (signer or old).sign(f"interlock-rotation/v1\n{earlier}{line}\n".encode())
    return f"{earlier}{line} {b64(signature)}\n"


def rotated(old=KEY, new=NEXT):
    return record("rotation", "", {"by": "operator:demo", "old": old.vkey, "new": new.vkey})


def export(lines, note=None, key=KEY, **more):
    text = "".join(f"{line}\n" for line in lines)
    return {"key": key.vkey, "records": text, "checkpoint": note or checkpoint(lines), **more}


def receipt(lines, at, note=None, **changes):
    whole = {
        "record": lines[at],
        "index": at,
        "proof": path(lines, at),
        "checkpoint": note or checkpoint(lines),
    }
    return whole | changes
