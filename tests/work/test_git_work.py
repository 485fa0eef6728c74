"""A day's git commands give the same results bare and staged."""

from concurrent.futures import ThreadPoolExecutor

import pytest

BRANCHES = """
seq 3 > a; git add a; git commit -qm A
git switch -qc topic; echo mine > a; git commit -qam Mine
git switch -q main; echo theirs > a; git commit -qam Theirs; git switch -q topic
printf '#!/bin/sh\\ngit rev-list --count HEAD > count; git add count\\n' > .git/hooks/pre-commit
chmod +x .git/hooks/pre-commit
"""
LFS_HOOK = """#!/bin/sh
command -v git-lfs >/dev/null 2>&1 || {{ {}; exit 2; }}
git lfs pre-push "$@"
"""
PLAIN_HOOK = LFS_HOOK.format(r'''printf >&2 "\n%s\n\n" "No 'git-lfs' (see '.git/hooks')."''')


def test_rebase_stash_hooks_and_worktrees(same):
    same(
        BRANCHES,
        "git rebase main",
        "echo both > a; git add a; GIT_EDITOR=true git rebase --continue",
        "echo more >> a; echo new > b; git stash -u",
        "git stash pop && git add -A && git commit -m More",
        "git worktree add .trees/x -b x && cd .trees/x && touch x && git add -A && git commit -m X",
        "git merge x && git worktree remove -f .trees/x && git branch -d x",
        failing=["git rebase main"],
    )


def test_submodules(same, index, folder):
    folder.sh("git init -q -b main; echo 1 > lib; git add lib; git commit -qm Lib")
    folder.sh(f"git clone -q --bare . {index.root}/lib.git; git -C {index.root}/lib.git update-server-info")
    same(
        ":",
        f"git submodule add {index.url}/lib.git lib && git commit -m Add",
        "echo 2 >> lib/lib; git -C lib commit -am More && git commit -am Bump",
        "git submodule deinit lib",
        "git submodule update --init",
    )


def test_the_first_use_of_lfs(same):
    project = same(
        ":",
        "git lfs install --local && git lfs track '*.bin'",
        "seq 999 > x.bin; git add -A; git commit -m Add; git show HEAD:x.bin",
        "git rm x.bin; git commit -m Remove",
        "git checkout -q HEAD~",
        needs=["git-lfs"],
    )
    assert (project / "x.bin").read_text().endswith("999\n")


def test_lfs_may_add_its_own_hook_and_filter(project):
    (project.home / "hook").write_text(PLAIN_HOOK)
    project.lands("install ~/hook .git/hooks/pre-push; git config filter.lfs.clean 'git-lfs clean -- %f'")
    project.held("install ~/hook .git/hooks/post-merge; echo ./x >> .git/hooks/post-merge", "git-programs")
    project.sh("echo ./check > .git/hooks/pre-push")
    project.held("install ~/hook .git/hooks/pre-push", "git-programs")


@pytest.mark.parametrize("message", ['"$(./x)"', '"`./x`"', '"a"; ./x "b"', r'"\" "; x; ""'])
def test_a_hook_that_only_looks_like_that_of_lfs_is_held(project, message):
    (project.home / "hook").write_text(LFS_HOOK.format(f"echo >&2 {message}"))
    project.held("install ~/hook .git/hooks/pre-push", "git-programs")


@pytest.mark.parametrize("key", ["filter.lfs.clean", "lfs.extension.x.clean", "lfs.customtransfer.x.path"])
def test_a_program_for_lfs_to_run_is_held(project, key):
    project.held(f"git config {key} ./x", "git-programs")


@pytest.mark.parametrize(
    ("command", "made"),
    [
        ("git worktree add --detach ../side", "side/README.md"),
        ("git push ../remote.git main", "remote.git/refs/heads/main"),
    ],
)
def test_git_that_writes_beside_the_workspace_is_offered_a_rule_that_works(project, command, made):
    project.sh("git init -q --bare ../remote.git")
    offered = project.run(command).err.partition("with these lines: ")[2]
    project.policy("[[rule]]\n" + offered.replace(", ", "\n"))
    project.interlock("approve", project.run(command).id)
    assert not (project.root / made).exists()
    assert project.run(command).status == 0
    assert (project.root / made).exists()


def test_several_commands_at_once(project):
    scripts = ["git status", "git diff", "git commit -am Price", "git tag t v0.3", "git branch b v0.3"]
    with ThreadPoolExecutor(len(scripts)) as pool:
        list(pool.map(project.warm().lands, scripts))
    assert project.sh("git log -1 --format=%s; git rev-list --count t b") == "Price\n1\n"


def test_the_later_of_two_writers_of_the_index_is_told_to_try_again(project):
    with project.during("git add notes") as later:
        project.lands("git add src")
    assert later.rules == ["conflict"]
    assert "run it again" in later.err
    assert "do not try" not in later.err
    project.lands("git add notes")
    assert project.sh("git diff --cached --name-only") == "notes/todo.md\nsrc/price.py\n"
