"""Where fuzzing starts: the texts of the other tests, and messages that are really signed."""

import ast
import json
import re
from pathlib import Path

from fuzz import targets

import interlock
from interlock.fleet.envelope import seal
from interlock.formats import sshsig
from interlock.mcp import framing

_TESTS = Path(__file__).parent.parent
_SOURCE = Path(interlock.__file__).parent
_PARSERS = {
    "shell": "effects/shell/*.py",
    "notes": "formats/note.py",
    "policy": "policy/*.py",
    "envelope": "fleet/envelope.py",
    "mcp": "mcp/framing.py",
    "amounts": "cli/amounts.py",
    "scrubbing": "formats/secret*.py",
}


def _literals(folder, pattern):
    for path in sorted(folder.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(value := node.value, str | bytes):
                yield value if isinstance(value, bytes) else value.encode(errors="replace")


def words(name):
    """The short texts in a parser's source, which random changes would seldom hit."""
    found = {text for text in _literals(_SOURCE, _PARSERS[name]) if 1 < len(text) < 20}
    return sorted(found | {b"1e999", b"\\ud800", b"\\u0000", b"\xef\xbb\xbf", "²".encode(), b"9" * 30})


def shell():
    yield from _literals(_TESTS, "effects/test_*.py")
    for path in sorted(_TESTS.glob("effects/cases/*.jsonl")):
        yield from (json.loads(line)["command"].encode() for line in path.read_bytes().splitlines())


def notes():
    yield from (*targets.CHECKPOINTS, targets.COSIGNED, sshsig.sign(targets.SSH_KEY, b"this", "test"))
    yield from (note.rpartition(b"\n\n")[0] + b"\n" for note in targets.CHECKPOINTS)
    yield from (targets.KEY.verifier.vkey.encode(), targets.KEY.private_text().encode())
    yield from _literals(_TESTS, "formats/test_note.py")


def policy():
    yield from (text for text in _literals(_TESTS, "*/test_*.py") if re.search(rb"(?m)^\[+[a-z.]+\]+$", text))
    for path in sorted(_SOURCE.glob("policy/builtin/*.toml")):
        yield from path.read_bytes().replace(b'\nid = "', b'\nid = "my-').split(b"\n\n")
    for path in sorted(_TESTS.parent.glob("docs/*.md")):
        yield from re.findall(rb"(?s)```toml\n(.*?)```", path.read_bytes())


def envelope():
    for sealed in (seal(each, targets.KEY.sign) for each in targets.ENVELOPES):
        yield from (sealed.body.encode(), f"{sealed.body}\n{sealed.note}".encode())
    yield from _literals(_TESTS, "formats/test_canonical.py")


def mcp():
    params = {"name": "a", "arguments": {"b": [1.5e300, "é"]}, "_meta": {framing.VERSION_KEY: "2026-07-28"}}
    call = framing.request(1, "tools/call", params)
    for raw in (call.raw, framing.text_result(call, "c").raw, framing.error("d", 1, "e").raw):
        yield from (raw, b"[%s,%s]\r\n" % (raw, call.raw), b"id: 1\r\nretry: 5\ndata: %s\n\n" % raw)
    yield from (text for text in _literals(_TESTS, "mcp/test_*.py") if b"{" in text)


def amounts():
    yield from (text for text in _literals(_TESTS, "settlement/test_*.py") if re.match(rb"[0-9.]", text))
    yield from (b"1h 30m", b"1,000", b"1.5 GiB")


def scrubbing():
    yield from _literals(_TESTS, "formats/test_secret*.py")


SEEDS = {each.__name__: each for each in (shell, notes, policy, envelope, mcp, amounts, scrubbing)}
