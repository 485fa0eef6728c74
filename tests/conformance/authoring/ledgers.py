"""From docs/ledger-format.md: "Verifying an export" and "Rotations"."""

from conformance.authoring.by_hand import (
    KEY,
    NAME,
    NEXT,
    STRANGER,
    TIME,
    Key,
    b64,
    chain,
    checkpoint,
    export,
    record,
    refused,
    root,
    rotated,
    rotation,
    sha,
    valid,
)


def decisions(count, agent="coder"):
    return [
        record("decision", sha(f"action {n}").hex(), {"agent": agent, "verdict": "ask"}) for n in range(count)
    ]


LINES = chain(decisions(5))
TURNED = chain([*decisions(2), rotated(), *decisions(1, "tester")])
TURN = rotation(TURNED[:3])


def _good(name, lines, *rest, **more):
    return valid(name, export(lines, *rest, **more), size=len(lines), root=b64(root(lines)))


def _signed_with(**members):
    return export(chain([*decisions(1), decisions(2)[1] | members]))


def vectors():
    note, fork = checkpoint(LINES), chain(decisions(5, "forger"))
    text = note.rpartition("\n\n")[0] + "\n"
    yield _good("no records", [])
    yield _good("one record", LINES[:1])
    yield _good("a full tree", LINES[:4])
    yield _good("an uneven tree", LINES)
    yield _good("text beyond ASCII", chain(decisions(2, "pr\xfcfer\u2028\U0001f512")))
    yield _good("a clock that goes back", chain([*decisions(1), decisions(2)[1] | {"time": TIME - 9}]))
    yield _good("a kind that is not known", chain([record("weather", "", {})]))
    yield _good("another key's signature is ignored", LINES, f"{text}\n{STRANGER.line('x')}{KEY.line(text)}")
    yield _good("it extends an earlier checkpoint", LINES, since=checkpoint(LINES[:3]))

    edited = [line.replace('"ask"', '"allow"') for line in LINES]
    yield refused(
        "a record is edited", export([LINES[0], edited[1], *LINES[2:]], note), "record 1 was changed"
    )
    yield refused("the last record is edited", export([*LINES[:4], edited[4]], note), "signed root")
    yield refused(
        "a record is respaced", export([*LINES[:4], LINES[4].replace(",", ", ")], note), "signed root"
    )
    yield refused("a record is dropped", export(LINES[:2] + LINES[3:], note), "record 2 is missing")
    yield refused("two records are swapped", export([LINES[1], LINES[0], *LINES[2:]], note), "out of place")
    yield refused("the end is cut off", export(LINES[:4], note), "record 4 is missing")
    yield refused("a record is added", export(LINES, checkpoint(LINES[:4])), "added unsigned")
    yield refused("no final newline", export(LINES) | {"records": "\n".join(LINES)}, "cut short")
    yield refused("CRLF line ends", export([f"{line}\r" for line in LINES], note), "CRLF")
    yield refused("signed, with a wrong index", _signed_with(index=2), "out of place")
    yield refused("signed, with a wrong link", _signed_with(previous="0" * 16), "link")
    yield refused("signed, with an unknown version", _signed_with(version=2), "format 2")
    yield refused("signed, with one member more", _signed_with(extra=1), "well-formed")
    yield refused("signed, with one member less", _signed_with(details=...), "well-formed")

    yield refused("another key signed", export(LINES, checkpoint(LINES, STRANGER)), "not signed by")
    yield refused(
        "the signature is of another text", export(LINES, f"{text}\n{KEY.line('x')}"), "does not match"
    )
    yield refused("no signature", export(LINES, text), "signature lines")
    yield refused(
        "the origin is not the key's name", export(LINES, checkpoint(LINES, origin="other")), "origin"
    )
    padded = KEY.note(f"{NAME}\n05\n{b64(root(LINES))}\n")
    yield refused("a size with a leading zero", export(LINES, padded), "a size")
    misnamed = KEY.vkey.replace(KEY.id.hex(), "00000000")
    yield refused("a key with a wrong ID", export(LINES) | {"key": misnamed}, "its ID")
    yield refused("an older copy", export(LINES[:3], since=note), "earlier checkpoint covers")
    yield refused("history is rewritten", export(fork, since=checkpoint(LINES[:3])), "not those of")
    unsigned = checkpoint(LINES[:3], STRANGER)
    yield refused("another key signed the earlier checkpoint", export(LINES, since=unsigned), "not signed by")
    yield from _rotations()


def _rotations():
    note, third = checkpoint(TURNED, NEXT, TURN), Key("third ledger")
    twice = chain([*decisions(2), rotated(), rotated(NEXT, third)])
    yield _good("a rotation, from the old key", TURNED, note)
    yield _good("a rotation, from the new key", TURNED, note, NEXT)
    yield _good("two rotations", twice, checkpoint(twice, third, rotation(twice, NEXT, third, TURN)))
    yield _good("a retired key's earlier checkpoint", TURNED, note, since=checkpoint(TURNED[:2]))

    def turned(rotations, signer=NEXT, **more):
        return export(TURNED, checkpoint(TURNED, signer, rotations), **more)

    yield refused(
        "the new key signed the rotation", turned(rotation(TURNED[:3], signer=NEXT)), "does not match"
    )
    yield refused("a retired key signed the checkpoint", turned(TURN, KEY), "not signed by")
    yield refused("the rotations lack the pinned key", turned(TURN, key=STRANGER), "not signed by")
    yield refused("a rotation has another root", turned(rotation(LINES[:3])), "not those of")
    yield refused("a key comes back", turned(rotation(TURNED, NEXT, KEY, TURN), KEY), "retired key")
    yield refused(
        "a gap in the rotations", turned(rotation(TURNED, STRANGER, third, TURN), third), "not follow"
    )
    yield refused(
        "the sizes do not rise", turned(rotation(TURNED[:3], NEXT, third, TURN), third), "not follow"
    )
    late = checkpoint(TURNED[:3])
    yield refused("a retired key's checkpoint is too late", turned(TURN, since=late), "not signed by")
