"""What must hold for any bytes. A target raises only if it does not. No script is ever run."""

import hashlib
import json
import re
from contextlib import suppress
from fractions import Fraction
from functools import cache

import click
import msgspec
import rfc8785
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from fuzz import made_up

from interlock.cli import amounts as typed
from interlock.effects.shell import limits, scanner, syntax
from interlock.fleet import envelope as envelopes
from interlock.formats import canonical, checkpoint, sshsig
from interlock.formats.money import Amount, AmountError
from interlock.formats.note import NoteError, Signer, Verifier
from interlock.formats.secrets import scrub, scrub_script, scrub_words
from interlock.formats.succession import Succession
from interlock.mcp import framing, http_terms
from interlock.model.effect import KINDS, TRAITS, Effect
from interlock.model.errors import LimitError, PolicyError
from interlock.policy import Source

KEY, NEXT_KEY, STRANGER = (Signer("example.com/log", bytes([n]) * 32) for n in range(3))
SSH_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
ROOT = hashlib.sha256().digest()
_ROTATED = Succession(KEY.verifier).then(5, ROOT, KEY, NEXT_KEY.verifier).lines
CHECKPOINTS = [checkpoint.sign(3, ROOT, KEY), checkpoint.sign(7, ROOT, NEXT_KEY, _ROTATED)]
COSIGNED = STRANGER.cosign(CHECKPOINTS[0], 1000)
ENVELOPES = [
    envelopes.Envelope(
        order=envelopes.Order(node="web", agent="coder", nonce="0" * 32, expires=2000, **what),
        run="1" * 64,
        issued=1000,
        expires=2000,
        **more,
    )
    for what, more in (
        ({"script": "ls", "streams": True, "expects": {"a": "absent"}}, {"signature": "x"}),
        ({"argv": ("ls", "é"), "stdin": "2" * 64}, {"approvals": ({"by": [1, 0.5, None]},)}),
        (
            {"pathway": envelopes.Pathway(skill="a", pathway="b", hash="3" * 64, inputs={"c": "d"})},
            {"terms": envelopes.Terms(milliseconds=5, grants=[[("/a",)]], circle="/a")},
        ),
    )
]
_TOKEN = "ghp_" + "a1B2c3D4e" * 4
_PROBES = [
    Effect("unknown"),
    Effect("tool.call", tool="send"),
    Effect("net.connect", host="example.com"),
    Effect("git.rewrite_remote", argv=("git", "push", "-f"), target="main"),
    Effect("process.exec", argv=("rm", "-rf", "src")),
    Effect("file.delete", made_up.HOME, frozenset({"folder", "outside", "vital"})),
    Effect("file.modify", f"{made_up.WORKSPACE}/interlock.toml"),
]
_default_policy = cache(made_up.policy)


def _text(data):
    return data.decode(errors="surrogateescape")


def shell(data):
    """What cannot be read is not allowed, and no later text hides an earlier command."""
    script = _text(data)
    with suppress(LimitError):
        effects = made_up.effects(script)
        for effect in effects:
            assert effect.kind in KINDS and effect.traits <= TRAITS.keys()
            assert effect.path is None or effect.path.startswith("/")
        verdict = _default_policy().decide(made_up.action(script), effects).verdict
        is_unknown = any(effect.kind == "unknown" for effect in effects)
        assert is_unknown or not isinstance(scanner.parse(script, limits.Work()), syntax.Unreadable)
        assert not (is_unknown and verdict == "allow")
        after = made_up.effects(f"rm -rf /home/dev\n{script}")
        assert any(effect.kind == "file.delete" and "vital" in effect.traits for effect in after)


def notes(data):
    """Only what a key has signed verifies, and whatever it signs comes back the same."""
    with suppress(NoteError):
        assert checkpoint.verify(data, KEY.verifier) in [("example.com/log", size, ROOT) for size in (3, 7)]
    with suppress(NoteError):
        assert checkpoint.verify(data, NEXT_KEY.verifier) == ("example.com/log", 7, ROOT)
    with suppress(NoteError):
        assert checkpoint.verify_cosigned(data, STRANGER.verifier) == (("example.com/log", 3, ROOT), 1000)
    with suppress(NoteError):
        assert Verifier.parse(_text(data)).vkey.lower() == _text(data).lower()
    with suppress(NoteError):
        assert Signer.parse(_text(data)).private_text().lower() == _text(data).lower()
    with suppress(ValueError):
        sshsig.verify(sshsig.blob_of(SSH_KEY.public_key()), data, b"other", "test")
        raise AssertionError("an SSH signature covers another message")
    text = data.decode(errors="replace")
    try:
        signed = STRANGER.sign(text)
    except NoteError:
        return
    assert STRANGER.verifier.open(signed) == text
    with suppress(NoteError):
        checkpoint.verify(signed, KEY.verifier)
        raise AssertionError("a stranger's checkpoint verifies")
    with suppress(NoteError):
        assert checkpoint.verify(signed, STRANGER.verifier).size == int(text.split("\n")[1])


def _verdicts(policy):
    return [policy.decide(made_up.action(), [effect]).verdict for effect in _PROBES]


def _load(user=None, project=None):
    try:
        return _verdicts(made_up.policy(user, project))
    except PolicyError as error:
        assert error.hint and (user or project).name in str(error)
        return None


def policy(data):
    """An error names the file. Line ends change nothing, and an untrusted project only tightens."""
    verdicts = _load(Source("policy.toml", data))
    if verdicts and b"\r" not in data and data.isascii():
        assert _load(Source("policy.toml", b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))) == verdicts
    if theirs := _load(project=Source("interlock.toml", data)):
        strictness = ["allow", "ask", "deny"].index
        for usual, now in zip(_verdicts(_default_policy()), theirs, strict=True):
            assert strictness(now) >= strictness(usual)


def envelope(data):
    """Only what the gateway sealed opens, and what a lying gateway seals has one reading."""
    text = data.decode(errors="replace")
    body, _, note = text.partition("\n")
    with suppress(envelopes.EnvelopeError):
        assert envelopes.unseal(envelopes.Sealed(body, note), KEY.verifier.open) in ENVELOPES
    with suppress(envelopes.EnvelopeError):
        heading = f"interlock-envelope-v1\n{hashlib.sha256(body.encode()).hexdigest()}\n"
        opened = envelopes.unseal(envelopes.Sealed(body, ""), lambda note: heading)
        assert envelopes.seal(opened, str.encode) == envelopes.Sealed(body, heading)
        envelopes.check_fresh(opened, 1500)
        assert 1500 < opened.expires <= 1500 + envelopes.SKEW_MS + envelopes.ENVELOPE_MS
    try:
        value = canonical.decode(data)
        encoded = canonical.encode(value)
    except canonical.CanonicalError:
        return
    assert encoded == rfc8785.dumps(json.loads(data))


def _fed(reader, data, size):
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    return [found for piece in [*pieces, b""] for found in reader.feed(piece)]


def _check_message(message):
    """The bytes that are passed on are one line, and mean what was judged."""
    assert b"\n" not in message.raw and b"\r" not in message.raw
    assert json.loads(message.raw) == message.body
    assert framing.parse(message.raw) == message
    assert framing.parse(framing.Message.of(message.body).raw).body == message.body
    for value in http_terms.mirrored(message).values():
        assert re.fullmatch("[ -~]*", http_terms.encode(value))


def mcp(data):
    """How a stream is cut changes nothing, and each line is a message or gets a valid refusal."""
    size, whole = len(data) % 23 + 1, len(data) + 1
    lines, events = _fed(framing.Lines(), data, whole), _fed(http_terms.Events(), data, whole)
    assert _fed(framing.Lines(), data, size) == lines
    assert _fed(http_terms.Events(), data, size) == events
    for each in {data, *lines, *(event for event, _ in events)}:
        found = framing.parse(each)
        if isinstance(found, framing.ProtocolError):
            found = framing.parse(found.reply.raw)
            assert "error" in found.body
        for message in found if isinstance(found, list) else [found]:
            _check_message(message)


def amounts(data):
    """An amount is exact or refused."""
    text = _text(data)
    for currency in ("USD", "JPY", "KWD", "USD-fine"):
        try:
            amount = Amount.parse(text, currency)
        except AmountError as error:
            assert error.hint
        else:
            assert Fraction(amount.decimal) == Fraction(text) >= 0
            assert Amount.parse(amount.decimal, currency) == amount
    for kind in (typed.COUNT, typed.DURATION, typed.SIZE):
        with suppress(click.BadParameter):
            assert kind.convert(text, None, None) >= 0 and "-" not in text


def _commands(node):
    if isinstance(node, msgspec.Struct):
        return isinstance(node, syntax.Simple) + _commands(msgspec.structs.astuple(node))
    return sum(map(_commands, node)) if isinstance(node, list | tuple) else 0


def scrubbing(data):
    """No text around a token keeps it in sight, and scrubbing hides no command."""
    script = _text(data)
    planted = f"{script[: len(script) // 2]} {_TOKEN} {script[len(script) // 2 :]}"
    for shown in (scrub(planted), scrub_script(planted), *scrub_words(["sh", "-c", planted])):
        assert _TOKEN not in shown
    with suppress(LimitError):
        before = scanner.parse(script, limits.Work())
        if not isinstance(before, syntax.Unreadable):
            assert _commands(scanner.parse(scrub_script(script), limits.Work())) >= _commands(before)


TARGETS = {each.__name__: each for each in (shell, notes, policy, envelope, mcp, amounts, scrubbing)}
