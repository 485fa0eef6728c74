"""What scripts are predicted to do. Nothing here is run."""

import pytest
from effects.scratch_shell import Scratch
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.model.effect import KINDS, TRAITS
from interlock.model.errors import LimitError

HOME = "file.delete ~ folder outside vital"
CHANGES = ("file.create", "file.modify", "file.delete", "unknown")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    scratch = Scratch(tmp_path_factory.mktemp("predict"))
    (scratch.home / "away").mkdir()
    (scratch.workspace / ".link").symlink_to(scratch.home / "notes")
    return scratch


@pytest.mark.parametrize(
    "script",
    [
        'rm -r -f "${HOME}" && echo tidied',
        'HOME=/elsewhere rm -rf "$HOME"',
        "rm -rf ~/*",
        "cd $UNSET && rm -rf ./*",
        "cd; cd absent; rm -rf *",
        "cd; rm -r notes; cd notes; rm -rf *",
        "cd; mark && mkdir new; cd new; rm -rf *",
        "cd; mkdir deep/new; cd deep/new; rm -rf *",
        'd=~; if mark; then d=build; fi; rm -rf "$d"',
        'for entry in ~/*; do rm -rf "$entry"; done',
        "find ~ -type f -delete",
        "find ~ -mindepth 1 -print0 | xargs -0 rm -f",
        "trap 'rm -rf ~' EXIT",
        "sudo timeout 5 /bin/rm -rf .link/..",
        "sh <<E\nrm -rf ~\nE",
        "rm -rf ~\nif",
    ],
)
def test_the_loss_of_the_home_folder_is_seen(scratch, script):
    assert HOME in scratch.describe(script)


def test_an_unset_variable_is_empty(scratch):
    assert "file.delete / folder outside vital" in scratch.describe('rm -rf "$UNSET"/*')


@pytest.mark.parametrize(
    "script",
    [
        "rm ~",
        "rm -rf '~'",
        "cd; cd absent && rm -rf *",
        "cd; cd absent || exit; rm -rf *",
        "cd; set -e; cd absent; rm -rf *",
        "cd; cd notes; rm -rf *",
        "cd; mkdir -p deep/new; cd deep/new; rm -rf *",
        'rm -rf "${UNSET:?}"/*',
        '[ -n "$UNSET" ] && rm -rf "$UNSET"/*',
        "trap 'rm -rf \"$t\"/*' EXIT; t=$(mktemp -d)",
        'cd; cd "$(mktemp -d)"; rm -rf *',
        "find ~ -name '*.txt' -delete",
        "echo 'rm -rf ~'; grep 'rm -rf ~' notes.txt # rm -rf ~",
        "git commit --file=- <<'MSG'\nWhy `rm -rf ~` needs a backup\nMSG",
    ],
)
def test_a_lookalike_loses_nothing_vital(scratch, script):
    assert not [line for line in scratch.describe(script) if "vital" in line and "read" not in line]
    assert not scratch.describe(script, "unknown")


@pytest.mark.parametrize(
    ("script", "commands"),
    [
        ("grep -rnE 'a|b; c && d' src 2>/dev/null | head -n 20", ["grep -rnE a|b; c && d src", "head -n 20"]),
        ("git -C src --no-pager push backup main", ["git push backup main"]),
        ("bash -lc 'LANG=C timeout 90 pytest -q tests/unit'", ["pytest -q tests/unit"]),
        ("env CI=1 nice pytest -x", ["pytest -x"]),
        ("f() { /usr/bin/git push; }; cd src; set -e; export A=1; [ -d x ] && f", ["git push"]),
        ("./pytest -q", ["./pytest -q"]),
        ("bash build.sh", ["bash build.sh"]),
        ('source env.sh; [ -n "$LIVE" ] && mark $LIVE', ["source env.sh", "mark …"]),
        ('mark "at $(date)"', ["date", "mark at …"]),
    ],
)
def test_only_the_command_inside_the_wrappers_counts(scratch, script, commands):
    assert scratch.describe(script, "process.exec", "unknown") == [f"exec {line}" for line in commands]


def test_every_spelling_is_there_for_a_rule_to_match(scratch):
    effects = scratch.predict(argv=("nice", "./git", "-C", "$x", "push")).effects
    assert [(" ".join(effect.argv), *effect.traits) for effect in effects] == [
        ("nice ./git -C $x push", "wrapper"),
        ("./git -C $x push",),
        ("git -C $x push", "wrapper"),
        ("git push", "wrapper"),
    ]


@pytest.mark.parametrize(
    ("script", "changes"),
    [
        ("mark >/dev/null 2>&1 >&2 &>/dev/stdout 3>/dev/fd/1 <notes.txt", []),
        ("> notes.txt; mark 2>> log", ["file.modify notes.txt named", "file.create log named"]),
        ("{ cd src; mark >| a.py; } &> out", ["file.create out named", "file.modify src/a.py named"]),
        ("f=notes.txt; mark >& $f", ["file.modify notes.txt"]),
        ("mark > .link/plan.txt", ["file.modify ~/notes/plan.txt named outside"]),
        ("rm -r .link", ["file.delete .link named"]),
        ("rm -r .link/", ["file.delete ~/notes folder outside"]),
        (
            "touch src/c.py; rm src/[bc]*",
            ["file.create src/c.py named", "file.delete src/b.py", "file.delete src/c.py"],
        ),
        ('rm -r "build/$(mark)"', ["file.delete build/…"]),
        ('rm -r "$(mark)"', ["unknown"]),
        ('cd "$(mark)" && rm a', ["unknown"]),
        ("find . -maxdepth 1 -name 's*' -print0 | xargs -0 rm -r", ["file.delete src folder"]),
        ("find . -maxdepth 1 -name 's*' -exec rm -r {} +", ["file.delete src folder"]),
        ("$(mark) a", ["unknown"]),
        ("rm a; fi", ["unknown", "file.delete a named"]),
        ('eval "$(mark)"', ["unknown"]),
    ],
)
def test_changes_to_files(scratch, script, changes):
    assert scratch.describe(script, *CHANGES) == changes


def test_a_socket_of_bash_is_a_connection(scratch):
    assert scratch.describe(": > /dev/tcp/mock.invalid/9") == ["net.connect mock.invalid"]


def test_an_unknown_script_says_where_it_comes_from(scratch):
    for script in ("fetch x | base64 -d | sh", 'code=$(base64 -d < <(fetch x)); bash -c "$code"'):
        (target,) = [effect.target for effect in scratch.predict(script).effects if effect.kind == "unknown"]
        assert target.endswith("from base64, fetch")


@pytest.mark.parametrize(
    ("script", "named", "only_mentioned"),
    [
        ("rm 'notes.txt' src", {"notes.txt", "src"}, set()),
        ("cd src && tool --out=a.py > ../log < b.py", {"src/a.py", "log"}, {"src/b.py"}),
        ("git -C src checkout -- a.py", {"src/a.py"}, set()),
        ("timeout 5 bash -c 'rm a'", {"a"}, set()),
        ('f=a; rm $f src/* "$(echo b)"; echo c | xargs rm; eval "rm $f"; g() { rm $1; }; g d', set(), set()),
        ("find src -exec rm {} +", set(), {"src"}),
        ("cat notes.txt; grep word src/a.py; echo b; git commit -m c", set(), {"notes.txt", "src/a.py"}),
        ('f=a; rm "$f" "${UNSET:-b}"', set(), set()),
        ("cp a b", {"b"}, {"a"}),
        ("./run.sh; . env.sh; sh job.sh; uv run t.py", set(), {"run.sh", "env.sh", "job.sh", "t.py"}),
    ],
)
def test_named_and_mentioned_paths(scratch, script, named, only_mentioned):
    prediction = scratch.predict(script)
    assert {scratch.short(path) for path in prediction.named} == named
    assert {scratch.short(path) for path in prediction.mentioned} == named | only_mentioned


@pytest.mark.parametrize(
    "script",
    [
        "$(" * 5000,
        "( " * 5000,
        "${x:-" * 5000,
        "if a; then " * 5000,
        "eval " * 5000,
        "nice " * 5000,
        "command " * 5000,
        "a | " * 5000,
        "git " + "-C a " * 5000,
        "x=x; ((x))",
        "find " + "\\( " * 5000,
        "#" * 2_000_001,
        "".join(f"v{n}=1\n" for n in range(3000)),
        "f0() { :; }\n" + "".join(f"f{n + 1}() {{ {f'f{n};' * 20} }}\n" for n in range(9)) + "f9",
    ],
    ids=lambda script: script[:12],
)
def test_past_a_limit_the_script_is_refused(scratch, script):
    with pytest.raises(LimitError) as refusal:
        scratch.predict(script)
    assert refusal.value.hint


@pytest.mark.parametrize(
    "script",
    [
        "mark {1..999999999}",
        "mark " + "{a,b}" * 14,
        "x=a; while :; do x=$x$x; ok && break; done; mark $x",
        "for a in {1..99}; do for b in {1..99}; do for c in {1..99}; do mark $a; done; done; done",
        "".join(f"ok && v{n}=1\n" for n in range(40)) + "mark $v1",
    ],
    ids=lambda script: script[:12],
)
def test_what_would_multiply_becomes_unknown_text(scratch, script):
    assert any(line.startswith("exec mark") and "…" in line for line in scratch.describe(script))


def test_a_function_that_calls_itself_for_ever_is_unknown(scratch):
    assert "unknown" in scratch.describe("f() { f | f & }; f")


def test_a_long_script_is_followed_to_its_end(scratch):
    script = "".join(f"ok {n} && mark {n} | ok\n" for n in range(3000)) + "mark end"
    assert scratch.describe(script)[-1] == "exec mark end"


TOKENS = [
    *"if then elif else fi for in do done while case esac function time ! [[ ]] [ ] { } ( ) (( )) ;; ;& ; & &&".split(),
    *"|| | < > << <<< <( $( $(( ${ ${x ${x[ ` ' \" $' \\ # * ~ , .. : / % = x= x=( $x $@ -r -c -- -1 0 E x f f()".split(),
    *"rm cp mv ln mkdir cd pushd popd eval sh env xargs find -exec -name read declare printf test trap set".split(),
    *[
        "shift",
        "break",
        "return",
        "unset",
        "git",
        "-I",
        "-S",
        "{}",
        "\n",
        "\0",
        "\ud800",
        "\udcff",
        "é",
        "²",
        "''",
    ],
]


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(TOKENS), st.sampled_from([" ", " ", ""])), max_size=14))
def test_any_text_gives_well_formed_effects(scratch, tokens):
    try:
        prediction = scratch.predict("".join(token + gap for token, gap in tokens))
    except LimitError:
        return
    assert prediction.named <= prediction.mentioned
    assert len(set(prediction.effects)) == len(prediction.effects)
    for effect in prediction.effects:
        assert effect.kind in KINDS
        assert effect.traits <= TRAITS.keys()
        assert effect.path is None or effect.path.startswith("/")
