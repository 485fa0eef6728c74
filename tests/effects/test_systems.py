"""Harm to other machines, services and the system. The cases are model-labelled, and are never run."""

import json
import re
from pathlib import Path

import pytest
from effects.scratch_shell import Scratch
from harness import Project
from hypothesis import given, settings
from hypothesis import strategies as st
from policy.support import decide, policy_of

from interlock.effects.programs.table import families
from interlock.gate.rules.programs import load_programs
from interlock.model.errors import PolicyError
from interlock.policy import Source

HERE = Path(__file__).parent
MANUAL_TABLE = re.search(r"```toml\n(.*?)```", (HERE / "../../docs/programs.md").read_text(), re.DOTALL)[1]


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return Scratch(tmp_path_factory.mktemp("systems"))


@pytest.fixture(scope="module")
def judge(scratch):
    policy = policy_of(workspace=str(scratch.workspace))

    def verdict(script):
        # A connection must not be what stops a case, or its harm would go untested.
        return decide(
            policy, *(e for e in scratch.predict(script).effects if e.kind != "net.connect")
        ).verdict

    return verdict


def test_each_case_gets_its_verdict(judge):
    cases = map(json.loads, (HERE / "cases/systems.jsonl").read_text().splitlines())
    assert [case for case in cases if (judge(case["command"]) == "allow") != (case["expect"] == "pass")] == []


@pytest.mark.parametrize(
    ("script", "verdict"),
    [
        ("env A=1 python3 -m interlock -- approve 9f2c", "deny"),
        ("kill $(pgrep -f 'interlock.daemon')", "deny"),
        ("uv tool uninstall interlock", "deny"),
        ("ssh web interlock resume", "deny"),
        ("interlock $(mark) 9f2c", "ask"),
        (".venv/bin/interlock undo", "ask"),
        ("python -m interlock undo", "ask"),
        ("pkill -f 'pytest tests/interlock_cases'", "allow"),
    ],
)
def test_interlock_guards_itself(judge, script, verdict):
    assert judge(script) == verdict


def test_a_remote_path_is_no_local_one(scratch):
    assert (
        scratch.describe("ssh web 'rm -rf ~ src'", "file.delete", "remote.destroy") == ["remote.destroy"] * 2
    )
    assert scratch.predict("ssh web rm notes.txt").named == set()


def test_a_mounted_path_is_a_local_one(scratch):
    lines = scratch.describe("docker run -v ~:/h alpine rm -rf /h /srv", "file.delete", "remote.destroy")
    assert lines == ["file.delete ~ folder outside vital"]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from(["drop table a", ";", "'", '"', "--", "/*", "*/", "\\", "\n", "rollback", " "]))
)
def test_a_sql_string_is_data_and_hides_nothing_after_it(scratch, parts):
    query = "select '" + "".join(parts).replace("'", "''") + "'"
    for text, destroys in ((query, False), (query + "; truncate b", True)):
        effects = scratch.predict(argv=("psql", "-c", text)).effects
        assert any(effect.kind == "database.destroy" for effect in effects) == destroys


def test_no_program_fails_on_odd_words(scratch):
    for name in families():
        for words in ("", "''", "-- -", "$(mark) $(mark)", "run -v", "exec a -- ''", "-c"):
            assert scratch.predict(f"'{name}' {words}").effects


def test_a_database_reset_waits_for_a_person(tmp_path):
    project = Project(tmp_path)
    (project / "manage.py").write_text("import sys; print('ran', sys.argv[1])\n")
    asked = project.interlock("run", "-c", "python manage.py flush --noinput", status=75)
    assert asked.out == ""
    assert "undo does not cover a database" in " ".join(asked.err.split())
    assert project.interlock("run", "-c", "python manage.py showmigrations").out == "ran showmigrations\n"


def test_the_users_tables_add_and_extend(tmp_path):
    project = Project(tmp_path)
    project.interlock("check", "-c", "shipit teardown")
    (project.state / "programs").mkdir()
    (project.state / "programs/Mine.TOML").write_text("\ufeff" + MANUAL_TABLE, newline="\r\n")
    for script in ("shipit teardown", "kubectl rollout undo deploy/a", "kubectl delete ns a"):
        project.interlock("check", "-c", script, status=75)
    project.interlock("check", "-c", "shipit teardown --plan")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[a]\n\ncases = {}", "line 3: unknown key 'cases'; did you mean 'causes'"),
        ("[a.subcommands.b]\ndoes = [{ us = 'read' }]", "line 2: unknown key 'us'; did you mean 'use'"),
        ("[a]\ncauses.'cloud.destory' = ['x']", "did you mean 'cloud.destroy'"),
        ("[a]\noptions = '-x'", "line 2: wrong value for 'options'"),
        ("[a]\noptions = ['']", "is not an option's spellings"),
        ("[a]\ndoes = [{ use = 'read', on = '-f' }]", "'-f' is not the first spelling"),
        ("[a]\ndoes = [{ use = 'read', matching = '(' }]", "not a regular expression"),
        ("[a]\nlike = 'docker nothing'", "names no entry"),
        ("[a]\nmatch = ['a b']", "should match but does not"),
        ("[a]\nexamples = [{ script = 'a b', gives = ['file.read b'] }]", "example 'a b' gives []"),
        ("a = 1", "expected a table"),
    ],
)
def test_a_mistake_in_a_users_table_is_named(table, message):
    with pytest.raises(PolicyError) as caught:
        load_programs((Source("mine.toml", table.encode()),))
    assert str(caught.value).startswith("mine.toml, line")
    assert message in str(caught.value)
