"""Votes that are signed with a key, through the command line."""

import json

import pytest
from approvals.board import TWO_OF_THREE, Board, ask
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from interlock.gate import keys
from interlock.gate.approvals.review import NotPermittedError
from interlock.gate.keys.files import SigningKey


@pytest.fixture
def board(folder):
    board = Board(folder, ask(tool="*", signature=True, **TWO_OF_THREE))
    for name in TWO_OF_THREE["approvers"]:
        key = Ed25519PrivateKey.generate()
        (file := folder.root / name).touch(0o600)
        file.write_bytes(
            key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.OpenSSH, forms.NoEncryption())
        )
        keys.add(board.home, board.place, name, SigningKey(str(file)).blob)
    return board


def sign(board, id, name):
    evidence = keys.sign_here(board.home, id, board.ballot(id).subject, str(board.project.root / name))
    return board.yes(id, None, evidence=evidence)


def test_each_signed_vote_stands_in_an_export(board):
    project, id = board.project, board.call().id
    assert "--as NAME --key FILE --confirm send_invoice`" in project.interlock("show", id).out
    approve = "approve", id, "--confirm", "send_invoice", "--as", "ann"
    project.interlock(*approve, status=2)
    assert "key of ben" in project.interlock(*approve, "--key", project.root / "ben", status=1).err
    assert (
        "1 more must approve, of: ben, cy." in project.interlock(*approve, "--key", project.root / "ann").out
    )
    assert sign(board, id, "cy") and board.call().verdict == "allow"
    board.home.ledger.export(export := project.root / "export")
    project.interlock("ledger", "verify", export)
    records = map(json.loads, (export / "records.jsonl").read_text().splitlines())
    asked, *votes = (record["fields"] for record in records if record["action"] == id)
    assert asked["demands"] == {"money": TWO_OF_THREE | {"signature": True}}
    assert [(vote["by"], vote["evidence"]["kind"]) for vote in votes] == [
        ("ann", "signature"),
        ("cy", "signature"),
    ]


def test_the_vote_of_a_revoked_key_counts_for_nothing(board):
    partial, whole = board.call().id, board.call("set_quota").id
    assert [sign(board, partial, "ann"), sign(board, whole, "ann"), sign(board, whole, "ben")] == [
        False,
        False,
        True,
    ]
    keys.revoke(board.home, next(key.id for key in keys.listed(board.home) if key.owner == "ann"))
    assert not sign(board, partial, "ben") and board.call("set_quota").verdict == "ask"


def test_a_signing_key_is_no_passkey(board):
    board.project.policy(ask(tool="*", passkey=True))
    with pytest.raises(NotPermittedError, match="only with a passkey"):
        sign(board, board.call().id, "ann")
