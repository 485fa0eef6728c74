import shlex

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.effects.shell import limits, syntax
from interlock.effects.shell.scanner import parse
from interlock.formats.secret_marks import warnings_in
from interlock.formats.secrets import scrub, scrub_script, scrub_words
from interlock.ledger.details import seal, unseal

LINE = "a1B2c3D4" * 8
LIVE = [
    """echo 'password="'; rm -rf data; echo '"'""",
    "echo '-----BEGIN PRIVATE KEY-----'; rm -rf data",
    "curl http://a:x;rm${IFS}data;@b",
    "curl http://a:x`rm${IFS}data`@b",
    """echo "token='$(rm -rf data)'" """,
    "echo 'login'; rmdir -p data; echo ''",
    "cat <<E\ntoken='$(rm -rf data)'\nE",
    "echo cookie: a=b;PATH=data rm",
]


def warned(count):
    return f"[redacted][{count}-hidden-characters-may-be-code]"


@pytest.mark.parametrize("script", LIVE)
def test_a_live_command_stays_on_record(script):
    nested = f"sudo bash -lc {shlex.quote(script)}"
    for details in ({"script": script}, {"script": nested}, {"argv": ["sh", "-c", nested]}):
        recorded = unseal(seal(details))
        assert "data" in str(recorded)
        assert "rm" in str(recorded)
        assert unseal(seal(recorded)) == recorded


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("TOKEN=abc make; tool --password abc", "TOKEN=[redacted] make; tool --password [redacted]"),
        ("curl http://a:x;reboot;@b", "curl http://a:[redacted];reboot;@b"),
        ("curl 'http://a:x;reboot;@b'", f"curl 'http://a:{warned(9)}@b'"),
        ('TOKEN="x; reboot"; eval $TOKEN', f'TOKEN="{warned(9)}"; eval $TOKEN'),
        ("""sh -c "TOKEN='a;b' make; ls" """, f"""sh -c "TOKEN='{warned(3)}' make; ls" """),
        ("cat <<'E'\nit's\nurl=x://a:b;c@d\nE\nls", f"cat <<'E'\nit's\nurl=x://a:{warned(3)}@d\nE\nls"),
        ("ls # it's x://a:b;c@d", f"ls # it's x://a:{warned(3)}@d"),
        ("rm -- --password data", f"rm -- --password {warned(4)}"),
        ("rm token: data", f"rm token: {warned(4)}"),
        ("mysql $(cat host) -pabc", "mysql $(cat host) -p[redacted]"),
        (f"echo 'PRIVATE KEY-----\n{LINE}\n{LINE}\n'", "echo 'PRIVATE KEY-----\n[redacted]\n'"),
        (f"echo 'PRIVATE KEY-----'\n{LINE}\nls -l", f"echo 'PRIVATE KEY-----'\n{warned(64)}\nls -l"),
    ],
)
def test_a_secret_is_hidden_and_a_doubtful_one_says_so(script, expected):
    assert scrub_script(script) == expected
    assert scrub_script(expected) == expected


def test_other_text_says_how_much_may_be_code():
    assert scrub('TOKEN="x; curl y"; eval $TOKEN') == f'TOKEN="{warned(9)}"; eval $TOKEN'
    assert scrub(LIVE[1]).endswith(f"rm -rf {warned(4)}")
    once = unseal(seal({"args": {"token": "x; reboot"}, "argv": ["env", "TOKEN=a b"]}))
    assert once == {"args": {"token": warned(9)}, "argv": ["env", f"TOKEN={warned(3)}"]}
    assert unseal(seal(once)) == once


def shape(node):
    """The scanner's tree without the text of its words."""
    if isinstance(node, (syntax.Chars, syntax.Parameter)):
        return None
    if isinstance(node, msgspec.Struct):
        return type(node).__name__, [shape(each) for each in msgspec.structs.astuple(node)]
    if isinstance(node, (list, tuple)):
        return [each for each in map(shape, node) if each is not None]
    return node


BAITS = st.sampled_from(
    [
        *("""'password="'""", """'"'""", '''"token='"''', '''"'"''', r"token=\"", r"\"", "http://a:x", "@b"),
        *("'PRIVATE KEY-----'", "'login'", "''", "--token", "cookie: a=b", "c=d", "-p", "token=a", "token:"),
        *("$(rm -p data)", '"`rm -p data`"', '''"token='$(rm -p data)'"''', ">out", LINE),
    ]
)
COMMANDS = st.just("rm -p data") | st.lists(BAITS, max_size=4).map(lambda words: " ".join(["echo", *words]))
JOINED = st.tuples(COMMANDS, st.sampled_from([";", "\n", " && ", "|", " & "])).map("".join)
SCRIPTS = st.lists(JOINED, max_size=5).map(lambda commands: "".join(commands) + "rm -p data")


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(SCRIPTS)
def test_the_scanner_reads_the_same_commands_after_scrubbing(script):
    wrapped = shlex.split(scrub_script(f"sh -c {shlex.quote(script)}"))[2]
    for shown in (scrub_script(script), scrub_words(["sh", "-c", script])[2], wrapped):
        assert shape(parse(shown, limits.Work())) == shape(parse(script, limits.Work()))
        assert shown.count("rm -p data") == script.count("rm -p data")


@settings(derandomize=True, database=None, deadline=None)
@given(SCRIPTS, st.text("Z;&|'`$() ", max_size=8).map("Z{}Z".format))
def test_a_quoted_secret_never_survives(script, secret):
    quoted = '"' + secret.replace("`", "\\`").replace("$", "\\$") + '"'
    script += f"; tool --password {quoted}; {script}"
    for shown in (scrub_script(script), scrub_script(f"bash -c {shlex.quote(script)}")):
        assert "Z" not in shown
        assert warnings_in(shown) or secret.isalpha()
