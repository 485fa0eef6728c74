import base64
import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.formats.personal import may_hold_personal, scrub_personal, scrub_personal_words
from interlock.formats.secret_forms import forms_of


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("mail -s hi jo.doe+x@example.co.uk.", "mail -s hi [redacted]@example.co.uk."),
        ("--author='Jo <jo@example.com>'", "--author='Jo <[redacted]@example.com>'"),
        ("ssh a@h.example.com; mail b@example.com", "ssh a@h.example.com; mail [redacted]@example.com"),
        ("call +44 20 7946 0958 or +14155550132", "call [redacted] or [redacted]"),
        ("(415) 555-0132, 415-555-0132", "[redacted], [redacted]"),
        ("card=4111 1111 1111 1111\n378282246310005", "card=[redacted]\n[redacted]"),
        ("to GB82 WEST 1234 5698 7654 32.", "to [redacted]."),
        ("ssn 078-05-1120", "ssn [redacted]"),
    ],
)
def test_personal_data_goes(text, scrubbed):
    assert scrub_personal(text) == scrubbed
    assert may_hold_personal(json.dumps(text))


@pytest.mark.parametrize(
    "text",
    [
        "git clone git@github.com:x/y",
        "ssh -p 22 deploy@host.example.com uptime",
        "rsync -a . deploy@host.example.com:/srv",
        "git push me@example.com:repo.git",
        "curl https://me@example.com",
        "npm i pkg@1.2.3 @scope/pkg@latest a@1.0.0-beta.rc b@2.x",
        "cp icon@2x.png /home/jo@example.com/x",
        "systemctl status getty@tty1.service",
        "echo 4111111111111112 1700000000000 2027-01-02T10:00:00+01:00",
        "truncate -s +1073741824 f; find . -size +10000000000c",
        "550e8400-e29b-41d4-a716-446655440000 10.200.100.1000",
    ],
)
def test_ordinary_commands_stay(text):
    assert scrub_personal(text) == text
    assert scrub_personal_words(text.split()) == text.split()


@settings(derandomize=True, database=None, deadline=None)
@given(st.binary(min_size=8, max_size=200), st.binary(max_size=9), st.binary(max_size=9))
def test_a_value_is_found_within_encoded_data(value, before, after):
    data, forms = before + value + after, forms_of(value)
    for encoded in (data, base64.b64encode(data), base64.urlsafe_b64encode(data), quote(data).encode()):
        assert any(form in encoded for form in forms)
