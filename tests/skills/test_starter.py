"""The skills that come with Interlock."""

import json
import re
import runpy
import shlex
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.version import Version

import interlock.skills
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.skills import blueprint, cases, inputs, reading
from interlock.skills.reading import prose

STARTER = Path(interlock.skills.__file__).parent / "starter"
NAMES = sorted(path.parent.name for path in STARTER.glob("*/skill.toml"))
advisories = runpy.run_path(str(STARTER / "dependency-audit/advisories.py"))
logs = runpy.run_path(str(STARTER / "log-triage/triage.py"))


def not_passing(project, name, pathway=None):
    place = Place.of(str(project.path), project.env)
    found = list(cases.test_folder(Home.of(place), place, str(STARTER / name), pathway))
    assert found
    return [each for each in found if each.result != "pass"]


def test_every_pathway_is_checked_and_has_cases_of_both_kinds():
    assert len(NAMES) == 6
    for name in NAMES:
        skill = reading.read(STARTER / name)
        blueprint.require(skill)
        assert not prose.warnings(STARTER / name)
        for pathway in skill.pathways.values():
            assert pathway.checks and not pathway.hosts and not pathway.secrets
            assert {case.fails for case in pathway.cases} == {True, False}
            assert all(case.expect for case in pathway.cases)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_what_an_agent_is_shown_names_every_pathway_with_inputs_that_it_takes(name, tmp_path):
    skill, shown = reading.read(STARTER / name), set()
    for line in re.findall(
        f"(?m)^interlock skill run {name}/(.*)", (STARTER / name / "SKILL.md").read_text()
    ):
        pathway, *words = shlex.split(line, comments=True)
        given = dict(word.split("=", 1) for word in words[1::2])
        inputs.validate(skill.pathway(pathway), given, str(tmp_path), str(tmp_path))
        shown.add(pathway)
    assert shown == set(skill.pathways)


def test_a_few_cases(folder):
    assert not_passing(folder, "sqlite-database", "backup") == []


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_all_cases(folder, name):
    assert not_passing(folder, name) == []


@pytest.mark.slow
def test_a_release_is_a_real_tag_that_undo_takes_back(project):
    project.sh("git add -A; git commit -qm 'Third: $(touch x)'; git gc -q")
    project.interlock("skill", "add", "starter:git-release")
    project.interlock("skill", "run", "git-release/tag", "--set", "VERSION=1.0.0")
    assert "- Third: $(touch x)" in project.sh("git cat-file tag v1.0.0")
    project.interlock("undo")
    assert project.sh("git tag") == "v0.3\n"


@pytest.mark.slow
def test_a_database_that_is_open_is_read_as_last_committed(folder):
    folder.interlock("skill", "add", "starter:sqlite-database")
    with closing(sqlite3.connect(folder / "live.db", isolation_level=None)) as live:
        live.executescript(
            "PRAGMA journal_mode = WAL; CREATE VIRTUAL TABLE t USING fts5(x); INSERT INTO t VALUES ('a b');"
            "BEGIN; INSERT INTO t VALUES ('b c');"
        )
        query = ("--set", "DATABASE=live.db", "--set", "SQL=SELECT x FROM t WHERE t MATCH 'b'")
        assert json.loads(folder.interlock("skill", "run", "sqlite-database/query", *query).out)["rows"] == [
            ["a b"]
        ]


@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_read_that_overlaps_a_write_is_thrown_away(tmp_path, mode):
    read = runpy.run_path(str(STARTER / "sqlite-database/snapshot.py"))["read"]
    with closing(sqlite3.connect(path := str(tmp_path / "a.db"), isolation_level=None)) as writer:
        writer.executescript(
            f"PRAGMA journal_mode = {mode}; CREATE TABLE t (x); PRAGMA wal_checkpoint(TRUNCATE)"
        )

        def count(connection):
            (rows,) = connection.execute("SELECT count(*) FROM t").fetchone()
            if not rows:
                writer.execute("INSERT INTO t VALUES (1)")
            return rows

        if mode == "WAL":
            assert read(path, count) == 1
        else:
            with pytest.raises(SystemExit, match="written while it was read"):
                read(path, count)


def test_an_archive_cannot_write_through_its_own_link(folder):
    folder.sh(
        """mkdir outside a b b/link; ln -s "$PWD/outside" a/link; touch b/link/file
        tar czf x.tgz -C a link -C ../b link/file; sha256sum x.tgz > x.tgz.sha256
        (cd b; sha256sum link/file) > x.tgz.files"""
    )
    script = STARTER / "checked-archive/extract.py"
    done = folder.call(sys.executable, "-B", script, env={"ARCHIVE": "x.tgz", "DESTINATION": "back"})
    assert done.returncode == 1 and "would lead out" in done.stderr
    assert list((folder / "outside").iterdir()) == []


@pytest.mark.parametrize(
    ("change", "mode"), [("true", 0o644), ("chmod 600 a/b/c", 0o600), ("chmod 750 a/b", 0o640)]
)
def test_an_archive_is_as_private_as_what_it_holds(folder, change, mode):
    script = STARTER / "checked-archive/create.py"
    folder.sh(
        f"umask 022; mkdir -p a/b; touch a/b/c; {change}; SOURCE=a ARCHIVE=x {sys.executable} -B {script}"
    )
    assert {(folder / name).stat().st_mode & 0o777 for name in ("x", "x.files")} == {mode}


@pytest.mark.parametrize(
    ("text", "levels"),
    [
        ('{"level": 3, "short_message": "disk died"}', ["error"]),
        ('{"level": 40, "levelname": "ERROR", "message": "x"}', ["error"]),
        ('{"level": 40, "msg": "x"}', ["warning"]),
        ('{"@l": "Fatal", "@m": "x"}', ["fatal"]),
        ('{"log": {"level": "error"}, "message": "x"}', ["error"]),
        ('{"lvl": "error", "msg": "x"}', ["error"]),
        ('{"Level": "Information", "message": "retry after error"}', ["info"]),
        ('msg="saw INFO packet" level=error', ["error"]),
        ('msg="retry after error: x" level=info', ["info"]),
        ("INFO started with level=debug", ["info"]),
        ("E0102 12:00:00.123456 1 x.go:12] cannot sync", ["error"]),
        ("F0102 12:00:00.123456 1 x.go:12] cannot start", ["fatal"]),
        ("2027-01-02 10:00:00 Warning disk low", ["warning"]),
        ("ok=3 failed=0 error=nil", ["info"]),
        ("ok=3 failed=2", ["error"]),
        ("Traceback (most recent call last):\n  File a\nINFO other\n  File b\nBoom", ["info", "error"]),
    ],
)
def test_a_lines_level(tmp_path, text, levels):
    (log := tmp_path / "log").write_text(text)
    triage = logs["Triage"](0)
    triage.read(log, "log")
    assert [logs["LEVELS"][level] for level in triage.counts.elements()] == levels


VERSIONS = st.tuples(
    *map(st.sampled_from, (["", "1!"], ["1", "1.0", "1.9", "1.10"], ["", "a1", "b0", "-beta.2", "rc1", "c"])),
    *map(st.sampled_from, (["", ".post0", "-1", ".post"], ["", ".dev0", "dev3"])),
).map("".join)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(VERSIONS, VERSIONS, VERSIONS, st.sampled_from(["fixed", "last_affected"]))
def test_ranges_agree_with_packaging(version, one, other, kind):
    start, end = sorted((one, other), key=Version)
    if kind == "fixed" and Version(start) == Version(end):
        return
    ranges = [{"type": "ECOSYSTEM", "events": [{kind: end}, {"introduced": start}]}]
    is_before_end = Version(version) < Version(end) or (kind != "fixed" and Version(version) == Version(end))
    found = advisories["affects"]({"package": {"ecosystem": "PyPI"}, "ranges": ranges}, version)
    assert found == (Version(start) <= Version(version) and is_before_end)
