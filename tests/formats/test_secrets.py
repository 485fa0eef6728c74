import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.formats.secrets import is_secret_variable, may_hold_secret, scrub, scrub_words

# Made up, and assembled here so that secret scanners pass over this file.
RANDOM = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
GITHUB = "ghp_" + RANDOM
BEGIN, END = (f"-----{edge} RSA PRIVATE KEY-----" for edge in ("BEGIN", "END"))

WARNING = r"\[\d+-hidden-characters-may-be-code\]"

HITS = [
    ("echo §", GITHUB),
    ("echo §", "AKIA" + "A1B2C3D4E5F6G7H8"),
    ("use § here", "sk-ant-" + "api03-" + RANDOM),
    ("use § here", "sk-" + RANDOM),
    ("§", "xoxb-" + "1234-5678-abcdef"),
    ("§", "sk_live_" + RANDOM),
    ("jwt=§;", "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln"),
    (f"{BEGIN}\n§\n{END}\nls", f"{RANDOM * 2}\n{RANDOM * 2}"),
    (f"{BEGIN}\\n§\\n{END}", f"{RANDOM * 2}\\n{RANDOM * 2}"),
    (f"{BEGIN}\n§\n§\n{END}", (RANDOM * 2, "c2hvcnQ=")),
    (f"{BEGIN}\n§", RANDOM * 2),
    ("psql postgres://app:§@db/main", "p@ss:word"),
    ("redis://:§@cache", "hunter2"),
    ("curl -H 'Authorization: Bearer §' x", "abc.def"),
    ('{"Authorization": "Basic §"}', "dXNlcjpwdw=="),
    ("curl -H 'X-Api-Key: §' x", "abcdef"),
    ("curl -H 'Cookie: §' x", "a=b; session=c"),
    ("curl -su me:§ x", "hunter2"),
    ("curl 'https://x/?a=1&b=2' -u 'me:§'", "hunter2"),
    ("curl 'https://x/?access_token=§&b=2'", "abc"),
    ("tool --password § --verbose", "hunter2"),
    ("tool --password '§' next", "two words"),
    ("tool --api-key=§ next", "abc"),
    ("mysql -u root -p§ db", "hunter2"),
    ("sshpass -p § ssh -p 22 host", "hunter2"),
    ("docker login -u me -p § && mkdir -p out", "hunter2"),
    ("aws configure set aws_secret_access_key §", "abc/def"),
    ("PGPASSWORD=§ psql", "secret"),
    ("PASSWORD=§ psql", "my.dotted.phrase"),
    ('export STRIPE_KEY="§"; make', 'a \\" b'),
    ("DB_PASS='§'", "$2b$10$abc"),
    ('{"clientSecret": "§", "n": 1}', "abc"),
    ('curl -d "{\\"password\\": \\"§\\"}"', "abc"),
    ("password: §\nuser: me", "hunter"),
    ("aws_secret_access_key = §", "abc/def"),
    ("os.environ['API_TOKEN'] = '§'", "abc"),
    ("connect(password='§', port=1)", "abc"),
    ('TOKEN="§$(make clean)"', "abc"),
    ("\udcff TOKEN=§", "a\udcfeb"),
]

PLAIN = [
    "git commit -m 'fix token: expired ones were kept'",
    "git checkout 3f786850e387550fdab836ed7e6dc881de23001b",
    "git clone git@example.com:me/x.git ssh://git@example.com:22/x http://localhost:80/a@b",
    "TOKENIZERS_PARALLELISM=false MAX_TOKENS=100 pytest tests/test_token.py::test_password",
    'TOKEN=$GITHUB_TOKEN PASSWORD="${PASS}" SECRET=$(cat file) API_KEY= make',
    'curl -H "Authorization: Bearer $TOKEN" -u "me:$PASS" https://me:$PASS@example.com',
    "docker login --password-stdin --token-file path; mkdir -p out; mysql -p db",
    "psql --no-password db",
    'grep "token=" file; rm -r out; echo "done"',
    "token = lexer.next()\nsorted(x, key=len)\nlogin(password=password, token=args.token)",
    "def login(password: str, token: str | None = None): pass",
    "if token == 'abc': primary_key = 'id'",
    '{"max_tokens": 5, "token_type": "bearer", "key": "name", "password": null}',
    "pip install sk-learn-extras-for-everyone-2024 task-" + RANDOM,
    "cat ~/.ssh/id_rsa.pub src/secrets.py",
]


@pytest.mark.parametrize(("template", "secret"), HITS)
def test_a_secret_is_replaced_and_nothing_else(template, secret):
    text = template
    for part in (secret,) if isinstance(secret, str) else secret:
        text = text.replace("§", part, 1)
    expected = template.replace("§", "[redacted]")
    shown = scrub(text)
    assert re.sub(WARNING, "", shown) == expected
    assert scrub(shown) == shown


@pytest.mark.parametrize("text", PLAIN)
def test_ordinary_text_is_unchanged(text):
    assert scrub(text) == text


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["x", "--token", "$a b;c", "y"], ["x", "--token", "[redacted]", "y"]),
        (["x", "--token", "--verbose"], None),
        (["x", "--token", "", "y"], None),
        (["x", "--token-file", "path", "--token"], None),
        (["env", "DB_PASSWORD=a b", "make"], ["env", "DB_PASSWORD=[redacted]", "make"]),
        (["x", "--password=a&b c"], ["x", "--password=[redacted]"]),
        (["sh", "-c", "TOKEN=a make all"], ["sh", "-c", "TOKEN=[redacted] make all"]),
        (["curl", "-u", "me:a b", "url"], ["curl", "-u", "me:[redacted]", "url"]),
        (["mysql", "-pabc", GITHUB], ["mysql", "-p[redacted]", "[redacted]"]),
        ([], None),
    ],
)
def test_words(argv, expected):
    assert [re.sub(WARNING, "", word) for word in scrub_words(argv)] == (expected or argv)


@pytest.mark.parametrize(
    "entry",
    [
        *[
            "GITHUB_TOKEN",
            "AWS_SECRET_ACCESS_KEY",
            "OPENAI_API_KEY",
            "PGPASSWORD",
            "MYSQL_PWD",
            "DB_PASS",
            "GH_PAT",
        ],
        *[
            "npm_config__authToken",
            "SECRET_KEY_BASE",
            "STRIPE_KEY",
            "API_KEY_PROD",
            "SSHPASS",
            "SLACK_WEBHOOK_URL",
        ],
        "DATABASE_URL=postgres://me:pw@db/x",
        "ANYTHING=" + GITHUB,
        "AWS_SECRET_ACCESS_KEY=/starts+with/a/slash",
    ],
)
def test_secret_variables(entry):
    name, _, value = entry.partition("=")
    assert is_secret_variable(name, value or "abc123")


@pytest.mark.parametrize(
    "entry",
    [
        *[
            "TOKENIZERS_PARALLELISM",
            "GIT_AUTHOR_NAME",
            "PWD",
            "OLDPWD",
            "KEYTIMEOUT",
            "SSL_CERT_FILE",
            "SSH_AUTH_SOCK",
        ],
        *[
            "GIT_ASKPASS",
            "GIT_CONFIG_KEY_0",
            "MAX_THINKING_TOKENS",
            "PASSWORD_STORE_DIR",
            "XAUTHORITY",
            "TOKEN_FILE",
        ],
        *["PYTHON_KEYRING_BACKEND", "CACHE_KEY", "COMPASS_HOME", "AUTH_PROVIDER"],
        "DATABASE_URL=postgres://db/x",
        "GOOGLE_APPLICATION_CREDENTIALS=/etc/x.json",
        "REQUIRE_AUTH=true",
    ],
)
def test_plain_variables(entry):
    name, _, value = entry.partition("=")
    assert not is_secret_variable(name, value or "abc123")


PIECES = [
    *("token", "token=", "token=$", 'token="', 'token=\\"', "token: a(", "--token ", "set //", "a", " ", "-"),
    *(
        "eyJ",
        "eyJ-",
        "\\neyJ",
        "://",
        "://a:",
        "@",
        BEGIN,
        "curl ",
        " -u",
        "'",
        "authorization",
        "cookie: a=",
    ),
    *("bearer ", "\\n", "A" * 39 + " ", "\n", "=", "\udcff", "İ"),
]


@pytest.mark.parametrize("piece", PIECES, ids=ascii)
def test_repetitive_text_takes_no_quadratic_time(piece):
    text = f"@ token curl authorization {BEGIN}" + piece * (100_000 // len(piece)) + "!"
    started = time.process_time()
    scrub(text)
    assert time.process_time() - started < 3  # a quadratic scan of this much takes far longer


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=5).map("".join), max_size=6))
def test_a_token_never_survives_its_surroundings(words):
    argv = [*words, GITHUB, *words]
    assert may_hold_secret(" ".join(argv))
    assert RANDOM not in scrub(" ".join(argv))
    scrubbed = scrub_words(argv)
    assert len(scrubbed) == len(argv)
    assert RANDOM not in "".join(scrubbed)
