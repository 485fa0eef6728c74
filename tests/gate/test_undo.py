import os
import shutil
from contextlib import closing

import pytest

from interlock.store import Store


def test_undo_walks_back_and_is_undoable(project):
    trees = [project.tree()]
    for script in ("echo 1 > log", "echo 2 >> log", "rm log; mkdir log"):
        project.lands(script)
        trees.append(project.tree())
        project.lands("cat README.md; git status; touch tmp; rm tmp")
    for expected in trees[-2::-1]:
        told = project.interlock("undo").out
        assert project.tree() == expected
    assert "nothing to undo" in project.interlock("undo", status=1).err
    project.interlock("undo", told.split()[-1])
    assert project.tree() == trees[1]
    assert (project / "log").stat().st_nlink == 1
    project.interlock("undo")
    assert project.tree() == trees[0]


def test_undo_by_id_out_of_order(project):
    first = project.lands("echo 1 > one")
    project.lands("echo 2 > two")
    project.interlock("undo", first.id[:6], cwd=project.home)
    assert (not (project / "one").exists()) and (project / "two").exists()
    assert "undone already" in project.interlock("undo", first.id, status=1).err
    project.interlock("undo", "zz", status=1)


def test_undo_keeps_a_file_that_the_user_added_to_a_new_folder(project):
    project.lands("mkdir -p out/sub; touch out/a out/sub/b")
    project.sh("echo mine > out/mine")
    project.interlock("undo")
    assert os.listdir(project / "out") == ["mine"]


def test_undo_except_and_the_rest_later(project):
    before = project.tree()
    landed = project.lands("echo a >> README.md; echo b >> src/tax.py")
    project.sh("cp README.md ../saved; echo mine >> README.md")
    project.interlock("undo", "--except", "README.md")
    assert project.tree()["src/tax.py"] == before["src/tax.py"]
    assert (project / "src/tax.py").stat().st_nlink == 1
    project.sh("cp ../saved README.md")
    project.interlock("undo", landed.id)
    assert project.tree() == before


@pytest.mark.parametrize(
    "start",
    [
        "id",
        "10m",
        "2001-01-01T00:00",
        *(pytest.param(span, marks=pytest.mark.slow) for span in ("1d", "1h 30m")),
    ],
)
def test_undo_since(project, start):
    files, git = project.tree(git=False), project.git_state()
    first = project.lands("mkdir out; echo 1 > out/a; echo x >> README.md")
    project.lands("git add -A; git commit -qm One")
    project.lands("echo dropped >> README.md")
    project.interlock("undo")
    project.lands("mv out moved; git checkout -qb topic; git add -A; git commit -qm Two")
    last = project.tree(git=False), project.git_state()
    told = project.interlock("undo", "--since", first.id if start == "id" else start).out
    assert (project.tree(git=False), project.git_state()) == (files, git)
    project.interlock("undo", told.split()[-1])
    assert (project.tree(git=False), project.git_state()) == last


@pytest.mark.parametrize(
    ("agent", "user"),
    [
        ("echo agent >> README.md", "echo user >> README.md"),
        ("git commit -q --allow-empty -m A", "git commit -q --allow-empty -m U"),
    ],
)
def test_undo_since_does_not_take_the_users_work_in_between(project, agent, user):
    first = project.lands(agent)
    project.sh(user)
    project.lands(agent)
    before = project.tree()
    project.interlock("undo", "--since", first.id, status=1)
    assert project.tree() == before


def test_undo_since_returns_the_users_file_to_a_folder_that_the_agent_made(project):
    first = project.lands("mkdir out; echo a > out/a")
    project.sh("echo mine > out/mine")
    project.lands("rm out/mine out/a; rmdir out")
    project.interlock("undo", "--since", first.id)
    assert os.listdir(project / "out") == ["mine"]


@pytest.mark.parametrize(
    "meanwhile", ["touch README.md; git status", "git gc -q", "git branch other; git pack-refs --all"]
)
def test_git_is_undone_by_value(project, meanwhile):
    tip, status = project.sh("git rev-parse HEAD"), project.sh("git status -s")
    project.lands("git add -A; git commit -qm Agent; git tag -a v1 -m V; git branch deep/er/topic")
    commit = project.sh("git rev-parse HEAD").strip()
    project.sh(meanwhile)
    project.interlock("undo")
    assert (project.sh("git rev-parse HEAD"), project.sh("git status -s")) == (tip, status)
    assert project.sh("git tag; git branch --list 'deep/*'") == "v0.3\n"
    assert project.sh(f"git fsck --no-dangling; git cat-file -t {commit}") == "commit\n"


def test_undo_does_not_move_a_branch_that_has_moved(project):
    project.lands("git commit -q --allow-empty -m Agent")
    project.sh("git commit -q --allow-empty -m User; git gc -q")
    assert "refs/heads/main was moved" in project.interlock("undo", status=1).err
    assert project.sh("git log -1 --format=%s") == "User\n"


def test_undo_does_not_break_a_repository_that_the_user_has_since_used(folder):
    folder.lands("git init -q")
    folder.sh("git commit -q --allow-empty -m User")
    before = folder.tree()
    folder.interlock("undo", status=1)
    assert folder.tree() == before


@pytest.fixture
def reftable(project):
    project.env["PATH"] = os.pathsep.join([os.path.dirname(shutil.which("git")), project.env["PATH"]])
    if project.call("git", "refs", "migrate", "--ref-format=reftable").returncode:
        pytest.skip("needs a git that can migrate to reftable")
    return project


def test_reftable_history(reftable):
    reftable.held("git reflog expire --expire=now --all", "removed-history")
    reftable.sh("git worktree add -q ../fix; cd ../fix; seq 30 | split -l1; git add .; git commit -qm Many")
    reftable.lands("git checkout -q --detach main", cwd=reftable.root / "fix")
    reftable.lands("git branch -m fix other; git gc -q")


def test_except_never_parts_reftables_from_their_list(reftable):
    reftable.lands("git commit -qam Agent; touch new")
    table = reftable.sh("tail -1 .git/reftable/tables.list").strip()
    redo = reftable.interlock("undo").out.split()[-1]
    reftable.interlock("undo", redo, "--except", f".git/reftable/{table}", status=1)
    reftable.interlock("undo", redo)
    reftable.sh("GIT_TEST_REFTABLE_AUTOCOMPACTION=0 git branch mine")
    reftable.interlock("undo", "--except", ".git/reftable/tables.list")
    assert reftable.sh("git log -1 --format=%s mine") == "Agent\n"


def test_a_commit_in_a_linked_worktree(project):
    project.sh("git worktree add -q ../fix -b fix")
    fix, files, git = project.root / "fix", project.tree(git=False), project.git_state()
    project.lands("echo patched > fix.txt && git add fix.txt && git commit -qm Fix", cwd=fix)
    assert project.sh("git log -1 --format=%s fix") == "Fix\n"
    assert project.run("echo x > ../app/.git/hooks/pre-commit", cwd=fix).rules == ["git-programs"]
    project.interlock("undo", cwd=fix)
    assert (project.tree(git=False), project.git_state()) == (files, git)
    assert project.sh("git status -s", cwd=fix) == ""


def test_a_git_file_cannot_widen_the_stage(project):
    project.sh("mkdir ../other; echo 'gitdir: ../app/.git' > ../other/.git")
    before = project.tree()
    assert project.run("touch ../app/.git/x", cwd=project.root / "other").status == 1
    assert project.tree() == before


def test_links_out_of_the_workspace_are_never_followed(project):
    project.sh("mkdir ../outside; echo safe > ../outside/a.svg")
    before = project.tree()
    project.lands("rm -r assets; ln -s ../outside assets")
    project.interlock("undo")
    assert project.tree() == before
    project.lands("echo agent > assets/a.svg")
    project.sh("cp assets/a.svg ../outside; mv assets ../moved; ln -s ../outside assets")
    project.interlock("undo", status=1)
    assert (project.root / "outside/a.svg").read_text() == "agent\n"


def test_the_undo_store_keeps_to_its_size(project):
    project.policy("[undo]\nmax_megabytes = 5\n")
    project.sh("head -c 2M /dev/urandom > blob; head -c 6M /dev/urandom > huge")
    ids = [project.lands("head -c 2M /dev/urandom > blob").id for _ in range(4)]
    assert sorted(os.listdir(project.state / "stages")) == sorted(ids[2:])
    assert "no longer in the undo store" in project.interlock("undo", ids[0], status=1).err
    project.held("rm huge", "too-large-to-undo")
    project.interlock("undo")


@pytest.mark.parametrize("megabytes", [3, 6])
def test_cleared_build_output_does_not_push_work_out_of_the_undo_store(project, megabytes):
    project.policy("[undo]\nmax_megabytes = 5\n")
    work = project.lands("rm notes/todo.md")
    for _ in range(3):
        project.sh(f"mkdir build; truncate -s {megabytes}M build/app")
        last = project.lands("rm -r build")
    assert sorted(os.listdir(project.state / "stages")) == sorted([work.id, last.id])
    project.interlock("undo", work.id)


def test_gc_removes_old_stages_and_spares_fresh_holds(project):
    landed, held = project.lands("echo x >> README.md"), project.held("rm -r notes")
    project.interlock("gc", "--max-megabytes", 0)
    assert os.listdir(project.state / "stages") == [held.id]
    assert project.json("show", landed.id)["changes"]["modified"] == ["README.md"]
    with closing(Store(project.state)) as store:
        store.write(lambda tx: tx.execute("UPDATE actions SET created = 1"))
    project.interlock("gc")
    assert (os.listdir(project.state / "stages"), project.json("pending")) == ([], [])
    project.interlock("ledger", "verify")


def test_size_never_pushes_out_a_held_stage(project):
    held = project.held("rm -r notes")
    project.lands("echo x >> README.md")
    project.interlock("gc", "--max-megabytes", 0)
    project.interlock("approve", held.id)


def test_a_damaged_undo_store_changes_nothing(project):
    landed = project.lands("echo a >> README.md; echo b >> src/tax.py")
    next((project.state / "stages" / landed.id).rglob("README.md")).unlink()
    before = project.tree()
    assert "no longer has the old version" in project.interlock("undo", status=1).err
    assert project.tree() == before
    project.interlock("undo", "--except", "README.md")


def test_a_signal_does_not_cut_an_undo_short(project):
    before = project.tree()
    project.lands("for f in assets/*; do echo agent >> $f; done")
    project.call("strace", "-o", os.devnull, "-e", "inject=renameat2:signal=TERM:when=2", "interlock", "undo")
    assert project.tree() == before
