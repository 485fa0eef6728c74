"""The snapshot, and the landed stage that comes of it."""

import os
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.sandbox.fallback.snapshot import Snapshot

HELD = "A stage would have held"


def unseen(project, script, **options):
    """Runs a script whose text the prediction does not read."""
    program = "import os, sys; sys.exit(os.system(sys.stdin.read()) > 0)"
    (project.home / "unseen.py").write_text(program)
    return project.lands(["python", project.home / "unseen.py"], input=f"set -e; {script}", **options)


def copies(project):
    return {path.name: path.stat().st_ino for path in project.state.glob("confined/*/copies/*")}


@pytest.mark.parametrize(
    ("script", "rule"),
    [
        ("echo more >> src/tax.py; mv assets images; chmod +x README.md; ln -s src link; mkdir -p a/b", None),
        ("git add -A; git commit -qm Third; git checkout -qb other; git tag -d v0.3; git tag v1", None),
        ("git stash -uq; git gc -q", None),
        ("rm -r assets; echo file > assets; rm README.md; mkdir README.md", None),
        ("mkdir d; echo x > d/f; echo y >> notes/todo.md; chmod 0 d/f d notes/todo.md notes", None),
        ("git reset -q --hard", "uncommitted-work"),
        ("rm -r notes data", "uncommitted-work"),
        ("rm -rf .git", "removed-history"),
        ("echo true > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit", "git-programs"),
    ],
)
def test_undo_and_the_verdict_of_hindsight(confined, script, rule):
    before = confined.git_state(), confined.tree(git=False)
    result = unseen(confined, script)
    assert (HELD in result.err) == bool(rule), result
    if rule:
        assert f"{rule}:" in result.err and f"interlock undo {result.id[:12]}" in result.err
    confined.interlock("undo")
    assert (confined.git_state(), confined.tree(git=False)) == before


def test_a_linked_worktree(confined):
    confined.sh("git worktree add -q ../linked; echo new >> ../linked/README.md")
    linked, before = confined.root / "linked", confined.git_state()
    result = unseen(confined, "git commit -qam Third; git rm -q src/tax.py", cwd=linked)
    assert result.err == ""
    confined.interlock("undo", cwd=linked)
    assert confined.git_state() == before
    assert confined.sh("git status --porcelain", cwd=linked) == " M README.md\n"
    assert HELD in unseen(confined, "git reset -q --hard", cwd=linked).err


def test_show_and_a_later_edit(confined):
    result = confined.lands("echo 'pay the rent' >> notes/todo.md")
    assert result.changes["modified"] == ["notes/todo.md"]
    confined.sh("echo mine >> notes/todo.md")
    shown = confined.interlock("show", result.id).out
    assert "+pay the rent" in shown and "confined" in shown
    assert "notes/todo.md" in confined.interlock("undo", status=1).err
    assert (confined / "notes/todo.md").read_text().endswith("mine\n")


def test_only_new_versions_are_copied_and_old_ones_go(confined):
    confined.sh("mkdir node_modules; echo dependency > node_modules/index.js")
    confined.lands("true")
    first = copies(confined)
    assert b"dependency\n" not in {path.read_bytes() for path in confined.state.glob("confined/*/copies/*")}
    confined.sh("echo more >> notes/todo.md")
    assert "node_modules" in confined.lands("rm -r node_modules").err
    assert len(first.items() ^ copies(confined).items()) == 2
    confined.interlock("gc", "--max-days", "0")
    assert not copies(confined)


def test_a_build_folder_with_tracked_files_is_kept(confined):
    confined.sh("mkdir build; echo a > build/run.sh; git add -f build; echo b > build/run.sh")
    unseen(confined, "rm -r build")
    confined.interlock("undo")
    assert (confined / "build/run.sh").read_text() == "b\n"


def test_files_that_their_owner_has_made_unreadable_are_kept(confined):
    confined.sh("chmod 0 notes/todo.md notes")
    unseen(confined, "chmod 700 notes; rm -rf notes")
    confined.interlock("undo")
    assert confined.sh("stat -c %a notes; chmod -R u+rx notes; cat notes/todo.md") == "0\ncall the bank\n"


def test_no_snapshot_no_run(confined):
    confined.policy('[sandbox]\nlevel = "confined"\n[undo]\nmax_megabytes = 1\n')
    (confined / "data/large").write_bytes(bytes(2 << 20))
    result = confined.run("touch marker")
    assert result.status == 125 and "max_megabytes" in result.err and not (confined / "marker").exists()


def test_a_second_command_leaves_the_first_one_its_copies(confined):
    before = confined.tree()
    with confined.during("echo new > notes/todo.md") as first:
        confined.lands("true")
    confined.interlock("undo", first.id)
    assert confined.tree() == before


FILES = st.dictionaries(
    st.sampled_from(["a", "b", "new\nline", "\udcff"]), st.sampled_from([b"", b"x", b"y"])
)


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(FILES, min_size=2, max_size=4))
def test_every_edit_shows_although_times_are_set_back(states):
    with tempfile.TemporaryDirectory() as top:
        os.mkdir(workspace := f"{top}/app")
        for number, (old, new) in enumerate(zip([{}, *states], states, strict=False)):
            snapshot, store = Snapshot(f"{top}/kept", str(number)), f"{top}/{number}"
            snapshot.take((workspace,), lambda folders: (), 1)
            for name in old.keys() - new.keys():
                os.unlink(f"{workspace}/{name}")
            for name, content in new.items():
                with open(f"{workspace}/{name}", "wb") as file:
                    file.write(content)
                os.utime(file.name, (0, 0))
            found = {}
            for change in snapshot.changes(snapshot.listing(), store)[1:]:
                found[name := os.path.basename(change.path)] = None
                if change.before:
                    with open(store + change.path, "rb") as file:
                        found[name] = file.read()
            assert found == {name: old.get(name) for name in old | new if old.get(name) != new.get(name)}
            snapshot.drop()
