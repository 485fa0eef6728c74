import pytest

from interlock.formats import checkpoint
from interlock.formats.note import NoteError, Signer, Verifier, to_base64

SIGNER = Signer("example.com/log", bytes(range(32)))
ROOT = bytes(32)


def test_the_example_of_the_c2sp_specification():
    vkey = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    signature = "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM="
    note = f"This is an example message.\n\n— example.com/foo {signature}\n".encode()
    assert Verifier.parse(vkey).open(note) == "This is an example message.\n"
    assert Verifier.parse(vkey).vkey == vkey


def test_no_bit_of_a_checkpoint_can_change():
    note = checkpoint.sign(7, ROOT, SIGNER)
    assert checkpoint.verify(note, SIGNER.verifier) == ("example.com/log", 7, ROOT)
    for place in range(len(note)):
        for bit in range(8):
            with pytest.raises(NoteError):
                checkpoint.verify(
                    note[:place] + bytes([note[place] ^ 1 << bit]) + note[place + 1 :], SIGNER.verifier
                )


def test_signatures_of_other_keys_are_ignored_but_never_enough():
    other = Signer.generate("example.com/log").sign("a\n\nb\n")
    cosigned = other + SIGNER.sign("a\n\nb\n").rpartition(b"\n\n")[2]
    assert SIGNER.verifier.open(cosigned) == "a\n\nb\n"
    with pytest.raises(NoteError, match="not signed by"):
        SIGNER.verifier.open(other)


@pytest.mark.parametrize(
    "text",
    ["example.com/log\n07\n{}\n", "example.com/log\n7\nAAAA\n", "other\n7\n{}\n", "example.com/log\n7\n"],
)
def test_a_signed_text_that_is_not_our_checkpoint_is_refused(text):
    with pytest.raises(NoteError):
        checkpoint.verify(SIGNER.sign(text.format(to_base64(ROOT))), SIGNER.verifier)


def test_keys_as_text():
    assert Signer.parse(SIGNER.private_text()).verifier.vkey == SIGNER.verifier.vkey
    for bad in ("", "x" + SIGNER.verifier.vkey, SIGNER.verifier.vkey[:-4], SIGNER.private_text()):
        with pytest.raises(NoteError):
            Verifier.parse(bad)
