"""Inputs reach steps as data, and checks judge what the steps leave."""

import os
import re
import subprocess

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from interlock.policy.matching import Place
from interlock.policy.paths import PathPattern, PathSet
from interlock.skills import checks, declared, inputs
from interlock.skills.skill import Check, Input, InputError, Pathway, Step
from interlock.skills.variables import is_reserved

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def pieces(*words, glue=""):
    return st.lists(st.sampled_from(words), min_size=1, max_size=5).map(glue.join)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    top = tmp_path_factory.mktemp("inputs").resolve()
    (top / "app/sub").mkdir(parents=True)
    (top / "app2").mkdir()
    links = {"out": "../app2", "in": "sub", "loop": "loop", "gone": "../gone", "sub/up": "..", "dash": "-rf"}
    for name, target in links.items():
        (top / "app" / name).symlink_to(target)
    return str(top / "app")


def taken(input, value, workspace="/nowhere", cwd=None, **fields):
    """What a step would see, or None if the value is refused."""
    try:
        return inputs.validate(
            Pathway(inputs={"A": input}, **fields), {"A": value}, workspace, cwd or workspace
        )["A"]
    except InputError as error:
        assert error.hint
        return None


@pytest.mark.parametrize(
    ("input", "accepted", "refused"),
    [
        (
            Input("integer"),
            [("010", "10"), (" -3", "-3"), ("+0", "0"), (7, "7"), (7.0, "7")],
            [
                "",
                "-",
                "1.0",
                "1e3",
                "0x1",
                "1_0",
                "1,000",
                "٣",
                "a[$(id)]",
                "1+1",
                str(2**63),
                True,
                1.5,
                10**5000,
            ],
        ),
        (Input("integer", minimum=0, maximum=5), [("0", "0"), ("5", "5")], ["-1", "6"]),
        (
            Input("number"),
            [(".5", "0.5"), ("-01.50", "-1.50"), (1e-7, "1e-07"), (2, "2")],
            ["nan", "inf", "1e999", "1,5", ".", float("nan"), float("inf")],
        ),
        (Input("boolean"), [("Yes", "true"), (False, "false"), (0, "false")], ["", "maybe", 2]),
        (Input("choice", choices=("a", "1")), [("a", "a"), (1, "1")], ["A", "a "]),
        (Input(pattern="v[0-9]+|x"), [("v1", "v1")], ["v1\n", "av1", "v1x", "\udcff"]),
        (Input(), [("", ""), ("\udcff\n", "\udcff\n")], ["a\0", "\ud800", "a" * 200_000, ["a"], 1.10, True]),
    ],
    ids=["integer", "range", "number", "boolean", "choice", "pattern", "string"],
)
def test_a_value_has_one_spelling_or_is_refused(input, accepted, refused):
    assert [taken(input, value) for value, _ in accepted] == [text for _, text in accepted]
    assert [taken(input, value) for value in refused] == [None] * len(refused)


def test_only_declared_inputs_are_taken():
    pathway = Pathway(inputs={"A": Input(), "B": Input(optional=True), "C": Input(default="c")})
    assert inputs.validate(pathway, {"A": "a", "B": None}, "/w", "/w") == {"A": "a", "C": "c"}
    with pytest.raises(InputError, match="no input 'BASH_ENV'"):
        inputs.validate(pathway, {"A": "a", "BASH_ENV": "x"}, "/w", "/w")
    with pytest.raises(InputError, match="A is missing"):
        inputs.validate(pathway, {}, "/w", "/w")
    with pytest.raises(InputError, match="would change what runs"):
        inputs.validate(Pathway(inputs={"PATH": Input()}), {"PATH": "."}, "/w", "/w")
    with pytest.raises(InputError, match="together"):
        many = dict.fromkeys("ABCDEF", "a" * 100_000)
        inputs.validate(Pathway(inputs=dict.fromkeys(many, Input())), many, "/w", "/w")


def test_names_that_steer_a_program_are_reserved_and_ordinary_ones_free():
    steering = """PATH BASH_ENV ENV IFS PS4 SHELLOPTS RANDOM HOME LD_PRELOAD DYLD_INSERT_LIBRARIES GCONV_PATH
        PYTHON PYTHONPATH PYTHON_GIL NODE_OPTIONS PERL5OPT RUBYOPT _JAVA_OPTIONS GIT_SSH_COMMAND https_proxy
        ALL_PROXY npm_config_script_shell SSH_ASKPASS TAR_OPTIONS MAKEFLAGS CC INTERLOCK_HOME
        PYTEST_ADDOPTS"""
    ordinary = """FILE DIR NAME TARGET VERSION USER HOST PORT URL QUERY path env LANGUAGE LINES OUTPUT_PATH
        ENVIRONMENT NODE_NAME GITHUB_REPO GOAL LDAP_URL PYTHON_VERSION USE_PROXY GROUPS PYTEST_ARGS"""
    assert [name for name in steering.split() if not is_reserved(name)] == []
    assert [name for name in ordinary.split() if is_reserved(name)] == []


@settings(seeded, max_examples=30)
@given(pieces("$(touch x)", "`touch x`", "'", '"', ";", "\n", "*", "${A}", "() { :; }", "\\", "\udcff"))
def test_text_reaches_a_step_as_it_was_given(workspace, text):
    pathway = Pathway(inputs={"A": Input()}, environment={"B": "<${A}>"})
    values = inputs.validate(pathway, {"A": text}, workspace, workspace)
    env = inputs.environment(pathway, values, workspace, "/skill")
    printed = subprocess.check_output(["/bin/bash", "-c", 'printf %s "$A$B"'], env=env, cwd=workspace)
    assert os.fsdecode(printed) == f"{text}<{text}>"
    assert not os.path.exists(f"{workspace}/x")


@seeded
@given(
    pieces("0", "7", "9", "-", "+", ".", "e", " ", "\n", "x", "_", "٣", "[$(id)]") | st.integers().map(str)
)
def test_an_integer_is_plain_decimal_digits(text):
    if (value := taken(Input("integer"), text)) is not None:
        assert re.fullmatch("-?(0|[1-9][0-9]*)", value)
        assert int(value) == int(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("new/a b.txt", "sub/new/a b.txt"),
        ("..", "."),
        ("../in/a", "sub/a"),
        ("{}/a", "a"),
        ("../-rf", "./-rf"),
        ("../dash", "./-rf"),
        ("../@list", "./@list"),
        ("../host:a", "./host:a"),
        ("../a=b", "./a=b"),
        *[(text, None) for text in ("../..", "/etc/passwd", "{}2", "../out/a", "../gone", "~/a", "")],
        *[(text, None) for text in ("up/..", "../loop", "../loop/../out", "a/" * 3000)],
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_path_is_given_from_here_and_arrives_from_the_root(workspace, text, value):
    assert taken(Input("path"), text.format(workspace), workspace, f"{workspace}/sub") == value


@seeded
@given(pieces("..", ".", "", "sub", "up", "in", "out", "loop", "gone", "dash", "-x", "app", "app2", glue="/"))
@example("loop/../out/a")
def test_no_path_leaves_the_workspace_or_looks_like_an_option(workspace, text):
    if (value := taken(Input("path"), text, workspace)) is not None:
        assert not value.startswith(("-", "/"))
        assert f"{os.path.realpath(f'{workspace}/{value}')}/".startswith(f"{workspace}/")


@seeded
@given(pieces("*", "**", "?", "[", "]", "[a-z]", "[^x]", "!", "=", "~", "$HOME", "${A}", "a", "/", "\\"))
def test_a_value_in_a_declared_path_is_no_glob(text):
    pathway = Pathway(inputs={"A": Input("path")}, writes=("${A}",), reads=())
    if (value := taken(Input("path"), text)) is None:
        return
    (pattern,) = declared.writes(pathway, {"A": value})
    assert declared.reads(pathway, {"A": value}) == [pattern]
    paths = PathSet([PathPattern(pattern, Place("/w", "/home"))], "/w")
    own = os.path.normpath(f"/w/{value}")
    near = {re.sub(r"\[.*?\]|[*?]", "a", own), "/w/a", "/w/aa", "/w/a/a", "/home/a", f"/w/b/{own[3:]}"}
    for path in near | {own}:
        assert bool(paths.hits(path, False, paths.start())) == f"{path}/".startswith(f"{own}/")


@pytest.mark.parametrize("field", ["reads", "writes", "produces", "folders"])
@pytest.mark.parametrize(
    ("template", "text"),
    [("out/${A}", "../a"), ("out/${A}", ""), ("out/${A}", "./"), ("${A}.txt", "/etc/a"), ("out/.${A}", ".")],
)
def test_text_cannot_move_a_declared_path(field, template, text):
    assert taken(Input(), "name", **{field: (template,)}) == "name"
    assert taken(Input(), text, **{field: (template,)}) is None


def test_a_path_with_an_input_that_was_left_out_grants_nothing():
    pathway = Pathway(writes=("out/${A}", "*.log"), produces=("${A}", "a[1]"))
    assert declared.writes(pathway, {}) == ["./*.log", "./a[[]1]"]
    assert declared.products(pathway, {}) == ["a[1]"]
    assert declared.reads(pathway, {}) == ["./"]


def test_the_schema_says_what_is_taken():
    given = {
        "A": Input(pattern="a|b", description="Which."),
        "B": Input("integer", default="3", minimum=0),
        "C": Input("choice", optional=True, choices=("x",)),
        "D": Input("boolean", default="false"),
    }
    assert inputs.schema(Pathway(inputs=given)) == {
        "type": "object",
        "properties": {
            "A": {"type": "string", "description": "Which.", "pattern": "^(?:a|b)$"},
            "B": {"type": "integer", "minimum": 0, "default": 3},
            "C": {"type": "string", "enum": ["x"]},
            "D": {"type": "boolean", "default": False},
        },
        "required": ["A"],
        "additionalProperties": False,
    }


FILES = {"empty": b"", "log": b"\xff one\r\ntwo\r\n", "data": b'{"a": [1, {"b": true}, 3], "c": 1.0}'}


@pytest.mark.parametrize(
    ("check", "faults"),
    [
        (Check("empty"), []),
        (Check("gone", contains=("a",)), ["gone is missing"]),
        (Check("gone", exists=False), []),
        (Check("empty", exists=False), ["empty exists, and should not"]),
        (Check("empty", not_empty=True), ["empty is empty"]),
        (Check("${A}", contains=("one", "six")), ["log does not contain `six`"]),
        (Check("${LEFT_OUT}"), []),
        (Check("log", pattern="^two$"), []),
        (Check("log", pattern="^one"), ["log has no match for `^one`"]),
        (Check("log", is_json=True), ["log is not JSON"]),
        (Check("data", json={"a": [1, {}], "c": 1}), []),
        (Check("data", json={"a": [True], "d": 1}), ["data does not have true at $.a[0]", "data lacks $.d"]),
        (Check("data", json={"a": [1, {}, 3, 4]}), ["data lacks $.a[3]"]),
        (Check(contains=("done", "all")), ["the output does not contain `all`"]),
        (Check(script=Step("check.sh")), []),
    ],
)
def test_a_check_says_what_does_not_hold(check, faults):
    assert checks.failures([check], {"A": "log"}, lambda path, _: FILES.get(path), b"done\n") == faults


def test_a_large_product_is_not_judged_by_its_start(monkeypatch):
    monkeypatch.setattr(checks, "MOST_BYTES", 4)
    (fault,) = checks.failures([Check("a"), Check("a", is_json=True)], {}, lambda _, most: b"12345x"[:most])
    assert "only a script can check it" in fault
