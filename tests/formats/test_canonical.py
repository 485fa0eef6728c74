import enum
import hashlib
from pathlib import Path

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.formats import canonical
from interlock.model.action import Action

VECTORS = Path(__file__).parents[3] / "shared/vectors/rfc8785"

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text("a\x7f\ufb33\U0001f602\n", max_size=2), inner),
    max_leaves=8,
)


def nested(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


@pytest.mark.skipif(not VECTORS.is_dir(), reason="the public RFC 8785 vectors are absent")
def test_public_vectors():
    inputs = sorted((VECTORS / "input").iterdir())
    assert inputs
    for path in inputs:
        expected = (VECTORS / "output" / path.name).read_bytes()
        assert canonical.encode(canonical.decode(path.read_bytes())) == expected, path.name


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(VALUES)
def test_agrees_with_the_reference_library(value):
    assert canonical.encode(value) == rfc8785.dumps(value)


def test_structs_tuples_and_enums_encode_as_their_json():
    colour = enum.StrEnum("Colour", ["red"]).red
    for number, text in ((1, b"1"), (2.0, b"2")):
        action = Action(workspace="w", agent="a", cwd="c", argv=("x",), args={"n": number, "c": colour})
        expected = b'{"agent":"a","args":{"c":"red","n":%s},"argv":["x"],"cwd":"c","workspace":"w"}' % text
        assert canonical.encode(action) == expected
        assert canonical.digest(action) == hashlib.sha256(expected).hexdigest()


@pytest.mark.parametrize(
    "value",
    [
        float("nan"),
        [float("inf")],
        2**53,
        b"x",
        {1: 2},
        {1},
        "\udcff",
        {"\udcff": 1.5},
        nested(129),
        nested(9999),
    ],
    ids=lambda _: "",
)
def test_values_without_a_canonical_form_are_refused(value):
    with pytest.raises(canonical.CanonicalError):
        canonical.encode(value)


@pytest.mark.parametrize(
    "data",
    [
        *(
            b'{"a":1,"a":2}',
            b'[{"a":1,"\\u0061":2}]',
            b"NaN",
            b"[1e400]",
            b'"\\udcff"',
            b'"\xff"',
            b"",
            b"1 2",
        ),
        b"[" * 129 + b"]" * 129,
        b"[" * 100_000,
    ],
    ids=lambda data: ascii(data[:20]),
)
def test_ambiguous_json_is_refused(data):
    with pytest.raises(canonical.CanonicalError):
        canonical.decode(data)


def test_limits(monkeypatch):
    assert canonical.decode(canonical.encode(nested(128))) == nested(128)
    monkeypatch.setattr(canonical, "MAX_BYTES", 4)
    with pytest.raises(canonical.CanonicalError, match="larger"):
        canonical.decode(b"12345")
