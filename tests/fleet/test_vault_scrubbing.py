"""What the vault takes out of output, however the output arrives."""

import base64
import os
import random
import re
import time
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.fleet.vault import Vault, finding, recording, retention, values
from interlock.fleet.vault.values import PLACEHOLDER
from interlock.gate.home import Home
from interlock.model.decision import Match
from interlock.model.effect import Effect
from interlock.model.errors import InterlockError
from interlock.model.report import Changes, Report

TOKEN = "ghp_" + "a1B2c3D4e5" * 4
BODY = base64.encodebytes(random.Random(1).randbytes(300)).decode().strip()
KEY = "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----"
HIDDEN = [
    ("pushed with {} today", TOKEN),
    ("DB_PASSWORD={}", "p&ss;w0rd|x"),
    (".env:3:DB_PASSWORD={}", "p&ss;w0rd|x"),
    ("aws_secret_access_key = {}", "wJalr/K7MDENG+bPxRfiCY0000"),
    ("password = {}\r", "letmein"),
    ("machine example.com login ada password {}", "n3trc-pw"),
    ('{{"password": "{}", "user": "app"}}', "correct horse 9"),
    ("postgres://app:{}@db.example.com/shop", "s3cr3t-pw"),
    ("postgres://app:{}@db/shop", "k9/Xq+2mZ/r7w="),
    ("call {} now", "415.555.2671"),
    ("Authorization: Bearer {}", "abcdefghij0123456789xyz"),
    ("mysql -u root -p{} shop", "hunter2hunter2"),
    ("app --api-key {} serve", "k3y-0123456789"),
    ("to <{}> queued", "alice@example.com"),
    ("café, für {}: ✓", "josé@example.org"),
    ("exports/{}/2024.csv", "bob@example.net"),
    ("exports/{}.csv", "bob@example.net"),
    (r'"Hello\n{}"', "carol@example.com"),
    ("\x1b[32m{}\x1b[0m", TOKEN),
    ("paid with {} ok", "4111 1111 1111 1111"),
    ("card={}", "378282246310005"),
    ("iban {} ok", "DE89 3704 0044 0532 0130 00"),
    ("call {} now", "+44 20 7946 0958"),
    ("call {} now", "(415) 555-2671"),
    ("ssn {}", "078-05-1120"),
    (KEY, BODY),
]
AS_PRINTED = [
    "DB_PASSWORD=one @ two",
    "DB_PASSWORD=a&@ # live",
    "A=1\0DB_PASSWORD=a&@\0KEPT=2\0",
    "\ufeffDB_PASSWORD=a;@\r",
    '"Env": ["DB_PASSWORD=a&@"]',
    '{"name": "DB_PASSWORD", "value": "@"}',
    '{"password":"$@"}',
    "- name: DB_PASSWORD\n  value: @",
    "  password: a&@",
    "  password: correct @ horse",
    "password: |\n  @",
    "<password>@</password>",
    '<add key="ApiKey" value="@"/>',
    'id,password,note\r\n1,a1,x\r\n2,b2,y\r\n3,c3,"p,q"\r\n4,"a,@",KEPT\r',
    " id | api_key\n----+--------\n  1 | a1\n  2 | @\n(2 rows)\nKEPT | KEPT",
    'id,note,password\n1,"a\nb\nc\nd",@\n2,x,@\n3,KEPT,@',
    "7,Ada Lovelace,@,KEPT",
    '7;"a&@";KEPT\r',
    "@\tKEPT",
    "Server=db;Uid=sa;Pwd=@;",
    "define('DB_PASSWORD', '@');",
    "requirepass @",
    "db:5432:shop:app:@",
    "root:$6$salt$@abcdefghijklmnop:19000:0:::",
    '{"auth":"@@"}',
    "CREATE USER ada WITH PASSWORD '@';",
    "machine db\n  login ada\n  password @",
    "client-key-data: LS0tLS1CRUdJTiBSU0EgUFJJVkFURSBLRVktLS0tLQpN@",
    "\x1b[2K\x1b[1Gghp_@@",
    "\x1b(B\x1b[mghp_@@",
    "-ghp_@@",
    "GET /?next=token%3Dghp_@@",
    "GET /?email=@%40example.com&KEPT",
]
ORDINARY = """\
GET http://localhost:4873/packages/left-pad@latest
Jan  2 10:00:01 web sshd[812]: Failed password for root from 203.0.113.9 port 52814 ssh2
Jan  2 10:00:02 web sshd[812]: pam_unix(sshd:auth): authentication failure; logname= uid=0 euid=0
Jan  2 10:00:03 web systemd[1]: Started getty@tty1.service and user@1000.service.
debug1: kex: cipher: chacha20-poly1305@openssh.com MAC: <implicit>
203.0.113.9 - - [02/Jan/2027:10:00:04 +0000] "GET /login?next=/keys HTTP/1.1" 200 5123 "-" "curl/8.5.0"
{"ts":1798884004123456,"level":"info","cache_key":"user:42","tokens":512,"auth":true}
origin  git@github.com:acme/shop.git (fetch)
+ lodash@4.17.21 @types/node@20.1.0 actions/checkout@v4.1.1 logo@2x.png golang.org/x/net@v0.17.0
commit 9fceb02d0ae598e95dc970b74767f19372d61af8 550e8400-e29b-41d4-a716-446655440000
===== 212 passed, 3 skipped in 4.51s =====
sudo: a password is required
tests/test_token.py:12: AssertionError
    at parseToken (token.js:10:5)
/etc/passwd:root:x:0:0:root:/root:/bin/bash
passwd:         files systemd
PASS: test-suite.sh
    "jsonwebtoken": "^9.0.2",
    password: str = None
TOKEN_FILE=/run/token
PASSWORD=${PASSWORD}
    token = make_token(user)
    self.password = password
    if token == other:
7,iPhone13Pro,Windows10,cus_Nf9rF3UfNV2Hib,02-Jan-2027,Q3Report2026v2.pdf,x86_64-Linux-6.1,HTTP2Server
-rw-r--r-- 1 root root 2147483648 2027-01-02 10:00:05.123456789 +0100 /etc/passwd
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return Home(str(tmp_path_factory.mktemp("vault") / "home"))


def fresh(home, agent="ada", task=None):
    return Vault(home, agent, task or os.urandom(8).hex(), os.urandom(32).hex())


def streamed(vault, *chunks):
    output = vault.output("stdout")
    return b"".join([*map(output.feed, chunks), output.close()])


@pytest.mark.parametrize(("line", "value"), HIDDEN)
def test_a_value_becomes_one_placeholder_whole_or_byte_by_byte(home, line, value):
    text = line.format(value) + "\n"
    whole = fresh(home).text(text)
    (placeholder,) = PLACEHOLDER.findall(whole)
    assert whole == line.format(placeholder) + "\n"
    assert fresh(home).text(whole) == whole
    slowly = streamed(fresh(home), *(bytes([byte]) for byte in text.encode())).decode()
    assert PLACEHOLDER.sub(placeholder, slowly) == whole


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.permutations(HIDDEN), st.lists(st.integers(0, 1500), max_size=30))
def test_where_the_chunks_end_changes_nothing(home, cases, cuts):
    data = "".join(line.format(value) + "\nok 1\n" for line, value in cases).encode()
    places = [0, *sorted(cuts), len(data)]
    got = streamed(fresh(home), *(data[a:b] for a, b in pairwise(places))).decode()
    assert PLACEHOLDER.sub("X", got) == "".join(line.format("X") + "\nok 1\n" for line, _ in cases)


@pytest.mark.parametrize("shape", AS_PRINTED)
def test_a_value_is_hidden_as_files_and_tools_print_it(home, shape):
    data = shape.replace("@", "Zq7hunter9Xw").encode() + b"\n"
    for chunks in ([data], [bytes([byte]) for byte in data]):
        got = streamed(fresh(home), *chunks)
        assert b"hunter" not in got and got.count(b"KEPT") == data.count(b"KEPT")
    hidden = finding.without_secrets(data.decode())
    assert ("hunter" not in hidden or "%40" in hidden) and hidden.count("\n") == data.count(b"\n")


@pytest.mark.parametrize("sign", "+-")
def test_a_number_is_hidden_after_the_sign_of_a_diff(home, sign):
    assert PLACEHOLDER.sub("X", fresh(home).text(f"{sign}078-05-1120,a\n")) == f"{sign}X,a\n"


WIDE = {
    "ascii": "mail to {alice@example.com}\r\nDB_PASSWORD={tr0ub4dor}\r\n",
    "latin": "café, für {josé@example.org}: ✓\r\npassword = {Größe-42}\r\n",
    "cyrillic": "Привет\r\nDB_PASSWORD={пароль-Ж7}\r\n{иван@пример.com} пишет\r\n",
    # These have the bytes of a line's end, a space and a zero in them.
    "chinese": "# 设置\nDB_PASSWORD={上上一张三😀密码}\n完\n",
    "table": "id,name,password\r\n" + "".join(f"{n},Пётр,{{ключ{n}}}\r\n" for n in range(4)),
}


def wide_text(name):
    """With its values, and with X in their places."""
    return re.sub("[{}]", "", WIDE[name]), re.sub("{.*?}", "X", WIDE[name])


@pytest.mark.parametrize("name", WIDE)
@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_utf16_is_scrubbed_and_stays_utf16(home, name, codec, size):
    vault, (text, hidden) = fresh(home), wide_text(name)
    data = f"\ufeff{text}".encode(codec)
    got = streamed(vault, *(data[at : at + size] for at in range(0, len(data), size))).decode("utf-16")
    assert PLACEHOLDER.sub("X", got) == hidden
    assert got == vault.text(text)


@pytest.mark.parametrize("before", [b"", b"\0", b"==> a <==\n", b"==> ab <==\n"])
def test_utf16_without_its_mark_and_among_other_output(home, before):
    text, hidden = wide_text("cyrillic")
    output = fresh(home).output("stdout")
    got = output.feed(before + text.encode("utf-16-le")) + output.feed(f"use {TOKEN} now\n".encode())
    wide, _, rest = got.removeprefix(before).partition(b"use ")
    assert PLACEHOLDER.sub("X", wide.decode("utf-16-le") + rest.decode()) == f"{hidden}X now\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rows_are_read_under_the_heading_of_their_file(home, tmp_path, encoding):
    (table := tmp_path / "users.csv").write_text("id,password,note\r\n1,x,y\r\n", encoding)
    os.mkfifo(pipe := tmp_path / "pipe")
    vault = fresh(home)
    vault.expect_rows_of(map(str, (pipe, tmp_path, tmp_path / "none", table)))
    rows = 'id,password,note\n9:8,{},"a,b"\none, two\n10,{},c\n'
    data = rows.format("letmein", "open sesame").encode()
    got = streamed(vault, *(bytes([byte]) for byte in data.replace(b"one, two\n", b"")))
    assert PLACEHOLDER.sub("X", got.decode()) == rows.format("X", "X").replace("one, two\n", "")
    assert PLACEHOLDER.sub("X", vault.text(data.decode())) == rows.format("X", "X")


def test_a_first_cell_waits_for_the_rest_of_its_row(home, tmp_path):
    (table := tmp_path / "users.csv").write_text("password,id\n")
    vault = fresh(home)
    vault.expect_rows_of([str(table)])
    got = streamed(vault, b"open ", b"sesame,1\nall ", b"done\nno ", b"end")
    assert PLACEHOLDER.sub("X", got.decode()) == "X,1\nall done\nno end"


def test_ordinary_lines_come_out_at_once_and_unchanged(home):
    output = fresh(home).output("stdout")
    for piece in (*ORDINARY.splitlines(keepends=True), "Continue? [y/N] ", "...", " 50%\r"):
        assert output.feed(piece.encode()) == piece.encode()


def test_a_line_that_only_mentions_a_key_holds_nothing_up(home):
    output = fresh(home).output("stdout")
    for line in (b"a.pem:-----BEGIN RSA PRIVATE KEY-----\n", b"done\n", b"next\n"):
        assert output.feed(line) == line


def test_the_end_of_a_key_and_a_coloured_match_are_hidden(home):
    vault = fresh(home)
    assert BODY[-90:-50] not in vault.text(KEY.format(BODY).split("\n", 3)[3])
    assert vault.text("\x1b[01;31m\x1b[Kalice\x1b[m\x1b[K@example.com") == "\x1b[01;31m\x1b[K" + vault.text(
        "alice@example.com"
    )


def test_placeholders_are_stable_in_a_task_and_unrelated_elsewhere(home, tmp_path):
    def of(home, agent, task):
        return Vault(home, agent, task, "ab").text("alice@example.com")

    others = [of(home, "ada", "t2"), of(home, "ada", None), of(home, "bob", "t1")]
    others.append(of(Home(str(tmp_path / "other")), "ada", "t1"))
    assert of(home, "ada", "t1") == of(home, "ada", "t1")
    assert len({of(home, "ada", "t1"), *others}) == 5


def test_a_password_is_known_later_without_its_name(home):
    placeholder = fresh(home, task="t").text("PASSWORD=tr0ub4dor").partition("=")[2]
    assert streamed(fresh(home, task="t"), b"it is tr0u", b"b4dor!") == f"it is {placeholder}!".encode()


def test_every_string_of_a_report_is_scrubbed(home):
    vault, path = fresh(home), "out/alice@example.com.txt"

    def report(path):
        match = Match("rule", "ask", f"see {path}", (Effect("file.create", path, argv=("touch", path)),))
        return Report(
            id="ab", outcome="held", matches=(match,), changes=Changes([path]), notes=(path, "\ud800")
        )

    assert vault.value(report(path)) == report(f"out/{vault.text('alice@example.com')}.txt")


def test_binary_output_is_exact_unless_it_holds_a_value_and_then_says_so(home):
    vault, noise = fresh(home), random.Random(2).randbytes(2 << 20)
    assert streamed(vault, noise[:70000], noise[70000:]) == noise
    assert not vault.notes()
    got = streamed(vault, b"\xff\0" + TOKEN[:9].encode(), TOKEN[9:].encode() + b"\0\xfe")
    assert got == b"\xff\0" + vault.text(TOKEN).encode() + b"\0\xfe"
    assert "no exact copy" in vault.notes()[0]


@pytest.mark.parametrize("filler", [ORDINARY.replace("\n", " ")[:150], "x", "\0"])
def test_an_endless_line_takes_flat_memory(home, filler):
    output, chunk = fresh(home).output("stdout"), (filler.encode() * 65536)[:65536]
    output.feed(b"warm\n")
    tracemalloc.start()
    size = sum(len(output.feed(chunk)) for _ in range(24))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rest = output.feed(f" {TOKEN[:20]}".encode()) + output.feed(TOKEN[20:].encode()) + output.close()
    assert peak < 3 << 20 and size > 1 << 20
    assert PLACEHOLDER.fullmatch(rest.split(b" ")[-1].decode())


def test_values_past_the_limit_are_still_hidden(home, monkeypatch):
    monkeypatch.setattr(values, "MOST_PER_RUN", 2)
    vault = fresh(home)
    assert b"@" not in streamed(vault, b"a@example.com b@example.com c@example.com\n")
    assert "too many values" in vault.notes()[0]


def test_raw_output_is_encrypted_limited_and_checked(home, monkeypatch):
    monkeypatch.setattr(retention, "MOST_RUN_BYTES", 300)
    vault = Vault(home, "ada", None, run := "c0ffee" * 10)
    vault.output("stdout").feed(b"alice@example.com\n")
    vault.output("stderr").feed(b"x" * 1000)
    first, second, cut = recording.read(home, recording.find(home, " C0FFEE"))
    assert (first, second[0], cut) == ((1, b"alice@example.com\n"), 2, (recording.CUT, b""))
    with open(f"{home.path}/vault/{run}", "r+b") as file:
        data = file.read()
        assert b"alice" not in data and len(data) < 400
        file.seek(30)
        file.write(bytes([data[30] ^ 1]))
    with pytest.raises(InterlockError, match="damaged"):
        list(recording.read(home, run))


def test_old_output_goes_and_then_the_oldest_until_the_rest_fits(tmp_path, monkeypatch):
    home = Home(str(tmp_path / "home"))
    for run, days in (("aa", 8), ("bb", 3), ("cc", 2), ("dd", 1)):
        streamed(Vault(home, "ada", None, run), b"x\n")
        os.utime(f"{home.path}/vault/{run}", (time.time() - days * 86400,) * 2)
    with pytest.raises(InterlockError, match="no output is kept"):
        recording.find(home, "aa")
    retention.sweep(home)
    assert sorted(os.listdir(f"{home.path}/vault")) == ["bb", "cc", "dd"]
    monkeypatch.setattr(retention, "MOST_BYTES", 9000)
    retention.sweep(home)
    assert sorted(os.listdir(f"{home.path}/vault")) == ["cc", "dd"]
