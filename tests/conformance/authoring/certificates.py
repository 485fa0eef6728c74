"""From docs/certificates.md: "The format"."""

import json

from conformance.authoring.by_hand import (
    KEY,
    NEXT,
    STRANGER,
    TIME,
    chain,
    checkpoint,
    compact,
    receipt,
    record,
    refused,
    rotated,
    rotation,
    sha,
    valid,
)

HEADER = "interlock-certificate/v1\n"
ISSUED, EXPIRES = TIME + 1000, TIME + 86_400_000
FIRST, SECOND, THIRD = (sha(f"try {n}").hex() for n in range(3))


def _history(agent="bot", rule="deploy", by="ann", outcome="committed"):
    """A question, its yes, and the later try that uses it."""
    return [
        record("decision", FIRST, {"agent": agent, "verdict": "ask", "rules": [rule]}),
        record("approval", FIRST, {"by": by, "of": "action"}),
        record("decision", SECOND, {"agent": agent, "verdict": "allow", "rules": [], "approval": FIRST}),
        record("outcome", SECOND, {"outcome": outcome, "isolation": "staged", "exit_code": 0}),
    ]


def _item(records, key=KEY):
    lines = chain(records)
    return {
        "action": SECOND,
        "by": "ann",
        "receipts": [receipt(lines, n, checkpoint(lines, key)) for n in range(len(lines))],
    }


def _assessment(records=None, **changes):
    records = records or _history()
    usual = {"agent": "bot", "rule": "deploy", "rule_hash": sha("rule").hex(), "level": "known-interface"}
    return (
        usual
        | {"checkpoint": checkpoint(chain(records)), "scope": {}, "evidence": [_item(records)]}
        | changes
    )


def _digest(value):
    return sha(compact(value)).hex()


def _line(of, **changes):
    body = {name: of[name] for name in ("agent", "rule", "rule_hash", "level", "checkpoint")}
    body |= {
        "assessment": changes.pop("assessment", None) or _digest(of),
        "scope": _digest(of["scope"]),
        "workspace": "/srv/demo/app",
    }
    body |= {
        "by": "operator:demo",
        "issued": ISSUED,
        "expires": EXPIRES,
        "nonce": "0123456789abcdef",
    } | changes
    return json.dumps(
        {key: value for key, value in body.items() if value is not ...}, sort_keys=True, separators=(",", ":")
    )


def _note(of, **changes):
    return KEY.note(f"{HEADER}{_line(of, **changes)}\n")


ASSESSMENT = _assessment()
NOTE = _note(ASSESSMENT)


def _given(assessment=ASSESSMENT, note=None, time=ISSUED + 1, key=KEY, **more):
    document = {"note": note or _note(assessment), "assessment": assessment, **more}
    return {"key": key.vkey, "time": time, "document": json.dumps(document)}


def _good(name, assessment=ASSESSMENT, note=None, **more):
    note = note or _note(assessment)
    shown = {key: assessment[key] for key in ("agent", "rule", "level")}
    return valid(name, _given(assessment, note, **more), id=sha(note).hex(), expires=EXPIRES, **shown)


def vectors():
    yield _good("known-interface")
    yield _good("complete", _assessment(level="complete"))
    yield _good("in its first millisecond", time=ISSUED)
    yield _good("in its last millisecond", time=EXPIRES - 1)
    yield _good(
        "text beyond ASCII", _assessment(_history(rule="pr\xfcfen\U0001f512"), rule="pr\xfcfen\U0001f512")
    )
    yield _good("DEL and a line break in the workspace", note=_note(ASSESSMENT, workspace="/srv/a\x7f\nb"))
    odd = _assessment(unknowns=["caf\udce9"])
    yield _good(
        "a name that is not UTF-8", odd, _note(odd, assessment=_digest(json.dumps(odd, sort_keys=True)))
    )
    hold = [
        record("decision", SECOND, {"agent": "bot", "verdict": "allow", "rules": []}),
        record("outcome", SECOND, {"outcome": "held", "rules": ["deploy"]}),
        record("approval", SECOND, {"by": "ann", "of": "stage"}),
        _history()[3],
    ]
    yield _good("an approved hold", _assessment(hold))
    turned = chain([*_history(), rotated()])
    text = f"{HEADER}{_line(ASSESSMENT)}\n"
    later = NEXT.note(text + rotation(turned))
    yield _good("by a successor of the pinned key", note=later)

    yield refused("expired", _given(time=EXPIRES), "has expired")
    yield refused("not valid yet", _given(time=ISSUED - 1), "not valid yet")
    yield refused("another key signed", _given(note=STRANGER.note(text)), "not signed by")
    yield refused("a key older than the pinned one", _given(key=NEXT), "not signed by")
    yield refused("a retired key signed", _given(note=KEY.note(text + rotation(turned))), "not signed by")
    yield refused("no signature", _given(note=text), "signature lines")
    yield refused(
        "the expiry is edited", _given(note=NOTE.replace(str(EXPIRES), str(EXPIRES * 2))), "does not match"
    )
    yield refused("a checkpoint as the note", _given(note=ASSESSMENT["checkpoint"]), "another kind")
    yield refused(
        "another version", _given(note=KEY.note(text.replace("/v1", "/v2"))), "another kind or version"
    )
    yield refused("the line has spaces", _given(note=KEY.note(text.replace('":', '": '))), "canonical form")
    twice = KEY.note(text.replace('{"agent"', '{"agent":"admin","agent"'))
    yield refused("the line repeats a member", _given(note=twice), "canonical form")
    yield refused("the line has one member more", _given(note=_note(ASSESSMENT, admin=True)), "unknown field")
    yield refused(
        "the line has no expiry", _given(note=_note(ASSESSMENT, expires=...)), "missing required field"
    )
    yield refused("the document has one member more", _given(trusted=True), "unknown field")
    repeated = _given()["document"].replace('{"note"', '{"assessment": {}, "note"')
    yield refused("the document repeats a member", _given() | {"document": repeated}, "repeated")
    for level in "blocked", "provisional", "partial", "supreme":
        yield refused(f"the level {level}", _given(_assessment(level=level)), "authorizes nothing")

    yield refused(
        "the assessment's scope is edited",
        _given(_assessment(scope={"all": True}), NOTE),
        "another assessment",
    )
    yield refused(
        "the assessment has one member more", _given(_assessment(unknowns=[]), NOTE), "another assessment"
    )
    others = {"agent": "admin", "rule": "push", "rule_hash": "0" * 64, "level": "complete", "scope": "0" * 64}
    for name, other in (others | {"checkpoint": checkpoint([])}).items():
        yield refused(
            f"the note has another {name}", _given(note=_note(ASSESSMENT, **{name: other})), f"their {name}"
        )

    def evidence(name, items, because):
        return refused(f"evidence: {name}", _given(_assessment(evidence=items)), because)

    asked, yes, used, ended = _history()
    edited = _item(_history(by="bob"))
    edited["receipts"][1]["record"] = chain(_history())[1]
    yield evidence("none", [], "no evidence")
    yield evidence("no receipts", [_item([])], "no successful action")
    yield evidence("a record is edited", [edited], "not shown to be in the ledger")
    yield evidence("of another ledger", [_item(_history(), STRANGER)], "not signed by")
    yield evidence("of another agent", [_item(_history(agent="other"))], "no successful action")
    yield evidence("of another rule", [_item(_history(rule="push"))], "not of its rule")
    yield evidence("a failed action", [_item(_history(outcome="failed"))], "no successful action")
    yield evidence(
        "another action's outcome",
        [_item([asked, yes, used, ended | {"action": THIRD}])],
        "no successful action",
    )
    yield evidence("no approval", [_item([asked, used, ended])], "person's approval")
    yield evidence("only a vote", [_item([asked, yes | {"kind": "vote"}, used, ended])], "person's approval")
    yield evidence("a panel's approval", [_item(_history(by="panel:review:safety"))], "person's approval")
    yield evidence(
        "one bad item of two", [_item(_history()), _item(_history(rule="push"))], "not of its rule"
    )
