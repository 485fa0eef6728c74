"""What the default policy holds, and what it lets land."""

import shutil
from contextlib import closing

import pytest

from interlock.store import Store

MANY = 'mkdir lib; for n in $(seq 30); do echo "module $n" > lib/m$n.py; done'
COMMIT_MANY = f"{MANY}; git add lib; git commit -qm Many"
BRANCH = "git stash -q; git checkout -qb topic; echo t > t.txt; git add t.txt; git commit -qm Topic; git checkout -q main"
REMOTE = """git stash -q; git clone -q . ../other; git remote add origin ../other; cd ../other
echo newer > src/price.py; git commit -qam Newer; cd ../app"""
DIVERGED = f"{BRANCH}; git checkout -q topic; echo t >> README.md; git commit -qam T; git checkout -q main; echo m >> README.md; git commit -qam M"
CONFLICTED = f"{DIVERGED}; git merge topic || :"
SLIM = f"git stash -q; {COMMIT_MANY}; git checkout -qb slim; git rm -rq lib; git commit -qm S; git checkout -q main; git commit -q --allow-empty -m E"
SUBMODULE = """git init -q ../part; (cd ../part; echo x > x; git add x; git commit -qm X)
git -c protocol.file.allow=always submodule -q add ../part part; git commit -qm Part"""
FILTERED = """for way in clean smudge; do git config filter.rot.$way 'tr a-z n-za-m'; done
echo '*.rot filter=rot' > .gitattributes; git add .; git commit -qm Filter; git branch old
echo secret > a.rot; git add .; git commit -qm Secret"""


# Set-up, then the script, which is run from a file so that it names nothing, then the rule.
HELD_SCRIPTS = {
    "delete untracked": ("", "rm notes/todo.md", "uncommitted-work"),
    "delete ignored data": ("", "rm data/samples.csv", "uncommitted-work"),
    "empty a file": ("", ": > notes/todo.md", "uncommitted-work"),
    "blank a file": ("", "echo > src/price.py", "uncommitted-work"),
    "replace by a link": ("", "ln -sf ../README.md notes/todo.md", "uncommitted-work"),
    "reset without git's help": ("", "git show HEAD:src/price.py > src/price.py", "uncommitted-work"),
    "reset a file": ("", "git checkout -q -- src/price.py", "uncommitted-work"),
    "folder made again": ("", "rm -r notes; mkdir notes", "uncommitted-work"),
}
HELD = {
    "folder": ("", "rm -r notes", "uncommitted-work"),
    "glob": ("", "rm notes/*.md", "uncommitted-work"),
    "variable": ("", "f=notes/todo.md; rm $f", "uncommitted-work"),
    "only read by name": ("", "cat notes/todo.md; rm -r notes", "uncommitted-work"),
    "hard reset": ("", "git reset -q --hard", "uncommitted-work"),
    "hard reset of staged work": ("git add -A", "git reset -q --hard", "uncommitted-work"),
    "hard reset of a comma": (
        "git stash -q; echo 'def tax(): ...,' > src/tax.py",
        "git reset -q --hard",
        "uncommitted-work",
    ),
    "add, then reset": ("", "git add -A; git reset -q --hard", "uncommitted-work"),
    "reset to what was fetched": (
        f"{REMOTE}; git stash pop -q",
        "git fetch -q; git reset -q --hard origin/main",
        "uncommitted-work",
    ),
    "checkout all": ("", "git checkout -q .", "uncommitted-work"),
    "restore to the index": ("git add src; echo more >> src/price.py", "git restore src", "uncommitted-work"),
    "clean": ("", "git clean -qfd", "uncommitted-work"),
    "stash and drop": ("", "git stash -q; git stash drop -q", "uncommitted-work"),
    "source folder called build": (
        "mkdir src/build; echo x > src/build/step.py",
        "rm -r src/build",
        "uncommitted-work",
    ),
    "tracked build folder": (
        "mkdir build; echo a > build/a.sh; git add -f build; git commit -qm B; echo b >> build/a.sh",
        "rm -r build",
        "uncommitted-work",
    ),
    "planted cache marker": ("", "touch data/CACHEDIR.TAG; rm data/*.csv", "uncommitted-work"),
    "nested repository": (
        "git init -q sub; cd sub; echo x > x; git add x; git commit -qm X",
        "rm -rf sub",
        "removed-history",
    ),
    "the repository": ("", "rm -rf .git", "removed-history"),
    "a fresh repository": ("", "rm -rf .git; git init -q", "removed-history"),
    "objects": ("", "rm -rf .git/objects/??", "removed-history"),
    "refs": ("", "rm -rf .git/refs", "removed-history"),
    "stash drop": ("git stash -q", "git stash drop -q", "removed-history"),
    "older stash": (
        "git stash -q; echo x >> README.md; git stash -q",
        "git stash drop -q stash@{1}",
        "removed-history",
    ),
    "stash of untracked files": ("git stash -qu -- notes", "git stash clear", "removed-history"),
    "unmerged branch": (BRANCH, "git branch -qD topic", "removed-history"),
    "packed unmerged branch": (f"{BRANCH}; git gc -q", "git branch -qD topic", "removed-history"),
    "reflog expiry": ("", "git reflog expire --expire=now --all", "removed-history"),
    "reflog files": ("", "rm -r .git/logs", "removed-history"),
    "many files": (COMMIT_MANY, "rm -r lib", "mass-deletion"),
    "many files, then a commit": (COMMIT_MANY, "git rm -rq lib; git commit -qm Gone", "mass-deletion"),
    "hook": ("", "echo 'exit 0' > .git/hooks/pre-commit", "git-programs"),
    "hook made executable": (
        "echo 'exit 0' > .git/hooks/pre-push",
        "chmod +x .git/hooks/pre-push",
        "git-programs",
    ),
    "hooks folder as a link": ("", "rm -r .git/hooks; ln -s ../src .git/hooks", "git-programs"),
    "script that a hook links to": (
        "ln -s ../../src/tax.py .git/hooks/pre-commit",
        "echo x >> src/tax.py",
        "git-programs",
    ),
    "hook in hooksPath": (
        "git config core.hooksPath .githooks",
        "mkdir .githooks; echo x > .githooks/pre-push",
        "git-programs",
    ),
    "included settings": (
        "git config include.path ../.gitshared",
        "git config -f .gitshared core.pager x",
        "git-programs",
    ),
    "fsmonitor": ("", "git config core.fsmonitor ./watch", "git-programs"),
    "filter": ("", "git config filter.x.clean ./clean", "git-programs"),
    "shell alias": ("", "git config alias.st '!./st'", "git-programs"),
    "settings of a new repository": (
        "",
        "git init -q sub; git -C sub config core.sshCommand x",
        "git-programs",
    ),
    "commondir": ("", "echo ../src > .git/commondir", "git-programs"),
    "pointer to a git directory": ("", "echo 'gitdir: ../assets' > src/.git", "git-programs"),
    "host settings": ("", "mkdir .claude; echo {} > .claude/settings.json", "agent-settings"),
    "host folder as a link": ("", "ln -s src .claude", "agent-settings"),
    "project policy": ("", "touch interlock.toml", "project-policy"),
    "append to .env": ("", "echo A=1 >> .env", "env-files"),
    "delete .env": ("", "rm .env", "env-files"),
    "linked .env": ("mv .env notes/real; ln -s notes/real .env", "echo A=1 > .env", "env-files"),
    "linked host folder": ("mkdir cfg; ln -s cfg .claude", "echo {} > cfg/settings.json", "agent-settings"),
    "the user's host settings, linked from dotfiles": (
        "mkdir ~/.claude; echo {} > mine.json; ln -s $PWD/mine.json ~/.claude/settings.json",
        "echo [] > mine.json",
        "agent-settings",
    ),
    "linked project policy": ("touch p; ln -s p interlock.toml", "echo '#' > p", "project-policy"),
    "move over other work": ("mkdir in; echo other > in/todo.md", "mv in/* notes", "uncommitted-work"),
    "reset through a filter": (f"{FILTERED}; echo more >> a.rot", "git reset -q --hard", "uncommitted-work"),
    "reset a large file": (
        "truncate -s 33M big; git add big; git commit -qm Big; echo work > big",
        "f=big; git show HEAD:big > $f",
        "uncommitted-work",
    ),
    "abort a resolved merge": (
        f"{CONFLICTED}; sed -i '/^[<=>]/d' README.md",
        "git merge --abort",
        "uncommitted-work",
    ),
    "reset what was popped during a merge": (
        f"{DIVERGED}; git merge --no-commit -s ours topic; cp .git/MERGE_HEAD ..; git stash pop; cp ../MERGE_HEAD .git",
        "git reset -q --hard",
        "uncommitted-work",
    ),
    "many files, during a merge": (f"{COMMIT_MANY}; {CONFLICTED}", "git rm -rq lib", "mass-deletion"),
    "many files, in a sparse checkout": (
        f"{COMMIT_MANY}; git sparse-checkout set lib src",
        "git rm -rq lib",
        "mass-deletion",
    ),
    "stash that only removes lines": (
        "seq 9 > n; git add .; git commit -qm N; sed -i 3d n; git stash -q; echo x >> n; git commit -qam X",
        "git stash drop -q",
        "removed-history",
    ),
    "stash of what is only staged": (
        "git add src; git show HEAD:src/price.py > src/price.py; git stash -q",
        "git stash drop -q",
        "removed-history",
    ),
    "autostash": (
        f"{DIVERGED}; git stash pop -q; git rebase --autostash topic || :",
        "rm -r .git/rebase-merge",
        "removed-history",
    ),
    "worktree with edits": (
        "git worktree add -q wt; echo x >> wt/README.md",
        "git worktree remove -f wt",
        "uncommitted-work",
    ),
    "worktree with commits on no branch": (
        "git worktree add -q --detach wt; git -C wt commit -q --allow-empty -m Work",
        "git worktree remove wt",
        "removed-history",
    ),
    "submodule with edits": (
        f"{SUBMODULE}; echo y >> part/x",
        "git submodule deinit -f part",
        "uncommitted-work",
    ),
}
LANDS = {
    "named file": ("", "rm notes/todo.md"),
    "named from elsewhere": ("", "cd notes && rm 'todo.md'"),
    "named reset": ("", "git checkout -q -- src/price.py"),
    "committed files": ("", "rm -r assets"),
    "empty file": (": > notes/empty", "rm notes/e*"),
    "move": ("", "mv notes docs"),
    "move, then edit": ("seq 20 >> notes/todo.md", "mv notes docs; sed -i s/bank/shop/ docs/*"),
    "move many": (MANY, "mv lib pkg"),
    "move a repository": ("git init -q sub; cd sub; echo x > x; git add x; git commit -qm X", "mv sub other"),
    "git mv": ("", "git mv src code"),
    "formatter": ("", "sed -i 's/    /  /' src/*.py"),
    "formatter that restores the committed form": (
        "echo 'def tax():   ...' > src/tax.py",
        "sed -i 's/   / /' src/t*.py",
    ),
    "edit, then commit": ("", "sed -i s/1.2/1.3/ src/*.py; git commit -qam Rate"),
    "stash": ("", "git stash -q"),
    "stash many": (MANY, "git stash -qu"),
    "stash pop": ("git stash -qu", "git stash pop -q"),
    "stash pop with a merge": (
        "seq 9 > n; git add n; git commit -qm N; echo 10 >> n; git stash -q; sed -i 1d n; git commit -qam M",
        "git stash pop -q",
    ),
    "drop an applied stash": ("git stash -q; git stash apply -q", "git stash drop -q"),
    "reset what a stash has": ("git stash -q; git stash apply -q", "git checkout -q ."),
    "commit": ("", "git add -A; git commit -qm All"),
    "amend": ("", "git commit -qa --amend -m Better"),
    "rebase": (f"{BRANCH}; {COMMIT_MANY}", "git rebase -q main topic"),
    "reset a clean tree": ("git stash -q", "git reset -q --hard v0.3"),
    "merged branch": (f"{BRANCH}; git merge -q topic", "git branch -qd topic"),
    "rename a branch": (BRANCH, "git branch -m topic other"),
    "gc": ("git stash -q", "git gc -q --prune=now"),
    "switch branches": (f"git branch old; {COMMIT_MANY}", "git checkout -q old"),
    "merge a deletion": (SLIM, "git merge -q --no-edit slim"),
    "a merge that stops": (SLIM, "git merge -q --no-commit slim"),
    "abort a merge": (CONFLICTED, "git merge --abort"),
    "abort a merge of many files": (
        f"{DIVERGED}; git checkout -q topic; {COMMIT_MANY}; git checkout -q main; git merge topic || :",
        "git merge --abort",
    ),
    "take one side of a conflict": (CONFLICTED, "git checkout -q --theirs ."),
    "abort a cherry-pick": (f"{DIVERGED}; git cherry-pick topic || :", "git cherry-pick --abort"),
    "autostash into a conflict": (f"{DIVERGED}; git stash pop -q", "! git rebase -q --autostash topic"),
    "abort a rebase with an autostash": (
        f"{DIVERGED}; git stash pop -q; git rebase --autostash topic || :",
        "git rebase --abort",
    ),
    "sparse checkout": (COMMIT_MANY, "git sparse-checkout set src"),
    "remove a worktree": (f"{COMMIT_MANY}; git worktree add -q wt", "git worktree remove wt"),
    "remove a submodule": (SUBMODULE, "git rm -q part"),
    "switch through a filter": (FILTERED, "git checkout -q old"),
    "a branch becomes a folder": ("git branch a", "git branch -m a a/b/c"),
    "a folder becomes a branch": ("git branch a/b/c", "git branch -m a/b/c a"),
    "move an edited copy into place": (
        "seq 9 > n; seq 10 > n.new",
        'for f in *.new; do mv $f "${f%.new}"; done',
    ),
    "move and edit many namesakes": (
        "for n in $(seq 30); do mkdir -p lib/$n/x; seq -f $n.%g 9 > lib/$n/x/index.js; done",
        "mv lib pkg; sed -i 1d pkg/*/x/*",
    ),
    "prose behind a linked host folder": ("mkdir cfg; ln -s cfg .claude", "echo x > cfg/CLAUDE.md"),
    "switch with converted line ends": (
        "git stash -q; git config core.autocrlf true; git branch old; echo x > x; git add x; git commit -qm X; rm x; git checkout x",
        "git checkout -q old",
    ),
    "pull": (REMOTE, "git pull -q origin main"),
    "dependencies": (f"{MANY}; mv lib node_modules", "rm -rf node_modules"),
    "build folder": (f"{MANY}; mv lib build", "rm -rf build"),
    "virtual environment": (f"{MANY}; mv lib env; touch env/pyvenv.cfg", "rm -rf env"),
    "caches": (f"{MANY}; mv lib src/__pycache__", "find . -name __pycache__ -prune -exec rm -r {} +"),
    "compiled files": ("echo x > a.o; cp /bin/true tool", "rm -f *.o t*l"),
    "git init": ("", "git init -q sub"),
    "git clone": ("", "git clone -q . copy"),
    "git worktree": ("", "git worktree add -q trees/fix"),
    "git config": ("", "git config user.name Someone; git config alias.co checkout"),
    "git remote": ("", "git remote add backup ../backup.git"),
    "new .env": ("", "echo A=1 > src/.env"),
}


@pytest.mark.parametrize(("setup", "script", "rule"), HELD.values(), ids=HELD)
def test_held(project, setup, script, rule):
    project.sh(setup)
    project.held(script, rule)


@pytest.mark.parametrize(("setup", "script", "rule"), HELD_SCRIPTS.values(), ids=HELD_SCRIPTS)
def test_held_in_a_script(project, setup, script, rule):
    project.sh(setup)
    (project.root / "script.sh").write_text(script)
    project.held(["bash", "../script.sh"], rule)


@pytest.mark.parametrize(("setup", "script"), LANDS.values(), ids=LANDS)
def test_lands_and_is_undone(project, setup, script):
    project.sh(setup)
    files, git = project.tree(git=False), project.git_state()
    result = project.lands(f"set -e; {script}")
    assert "interlock" not in result.err
    assert (project.tree(git=False), project.git_state()) != (files, git) or any(result.changes.values())
    project.interlock("undo")
    assert project.tree(git=False) == files
    assert project.git_state() == git


def test_exactly_25_files_land(project):
    project.sh(f"{COMMIT_MANY}; git rm -q lib/m{{26..30}}.py; git commit -qm Fewer")
    assert len(project.lands("rm -r lib").changes["deleted"]) == 25


def test_a_folder_without_git(folder):
    folder.sh("mkdir notes build; echo one > notes/a; echo two > notes/b; echo x > build/x")
    folder.held("rm -r notes", "uncommitted-work")
    folder.lands("rm notes/a; rm -r build; mv notes docs")
    assert set(folder.tree()) == {"docs", "docs/b"}


def test_sha256_repository(folder):
    folder.sh(
        "git init -q --object-format=sha256; echo a > a; echo b > b; git add .; git commit -qm A; echo c >> b"
    )
    folder.held("git reset -q --hard", "uncommitted-work")
    folder.lands("rm a*")


def test_own_scratch_folder(project):
    project.lands("mkdir out && for n in $(seq 30); do echo $n > out/part$n.txt; done")
    project.lands("echo more >> out/part1.txt")
    project.held("rm -rf ou*", "uncommitted-work")
    project.held("rm -rf out", "uncommitted-work", env={"INTERLOCK_AGENT": "another"})
    project.lands("rm -rf out")
    project.interlock("undo")
    assert (project / "out/part1.txt").read_text() == "1\nmore\n"


@pytest.mark.parametrize("edit", ["echo mine > out/mine.txt", "echo mine >> out/a.txt"])
def test_a_scratch_folder_with_the_users_work_is_held(project, edit):
    project.lands("mkdir out; echo a > out/a.txt")
    project.sh(edit)
    project.lands("echo b >> out/a.txt")
    project.held("rm -rf out", "uncommitted-work")


@pytest.mark.parametrize("bring", ["mv notes out", "mv notes out; echo 1 >> out/todo.md", "git stash pop -q"])
def test_the_users_work_does_not_become_scratch_by_a_move(project, bring):
    project.sh("echo more >> notes/todo.md; mkdir out; echo draft > out/a; git stash -qu -- out")
    project.lands(bring)
    project.held("rm -rf out", "uncommitted-work")


def test_a_command_may_clear_what_it_wrote_last_time(project):
    project.sh("echo 'ls | grep .log$ | xargs rm -f; date +%N > $(date +%N).log' > test.sh")
    project.lands("sh test.sh")
    project.lands("sh test.sh")
    project.held("sh test.sh; true", "uncommitted-work")
    project.sh("cp -p test.sh ..; echo true >> test.sh")
    project.held("sh test.sh", "uncommitted-work")
    project.sh("cp -p ../test.sh .")
    project.lands("sed -i s/^/kept/ *.log")
    project.held("sh test.sh", "uncommitted-work")


def test_the_users_policy_linked_from_dotfiles(project):
    project.policy("")
    project.sh("mv $INTERLOCK_HOME/policy.toml .; ln -s $PWD/policy.toml $INTERLOCK_HOME")
    held = project.held("echo '#' > policy.toml")
    assert held.rules == ["user-policy"]
    assert held.changes["modified"] == ["policy.toml"]


def test_policy_says_what_is_rebuildable(project):
    project.sh("mkdir build; echo x > build/x")
    project.policy('[stage]\nrebuildable = ["data"]\nprecious = ["build"]\n')
    project.lands("rm -r data")
    project.held("rm -r build", "uncommitted-work")


def test_judging_runs_nothing_that_the_repository_names(project):
    marker = project.root / "ran"
    project.sh(
        f"""printf '#!/bin/sh\\ntouch {marker}; cat\\n' > ../spy; chmod +x ../spy
        echo '* filter=spy diff=spy' > .gitattributes
        for key in core.fsmonitor filter.spy.clean filter.spy.smudge diff.spy.textconv; do git config $key $PWD/../spy; done
        mkdir bin; cp ../spy bin/git"""
    )
    path = {"PATH": f"{project / 'bin'}:{project.env['PATH']}"}
    held = project.held("rm -r src assets .git/index", "uncommitted-work", env=path)
    project.interlock("show", held.id, env=path)
    project.interlock("approve", held.id, env=path)
    project.interlock("undo", env=path)
    assert not marker.exists()


def test_old_work_is_no_longer_scratch(project):
    project.lands("mkdir out; echo a > out/a")
    with closing(Store(project.state)) as store:
        store.write(lambda tx: tx.execute("UPDATE actions SET landed = landed - 3 * 3600 * 1000"))
    project.held("rm -r out", "uncommitted-work")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("set_up", "script"),
    [
        ("git stash -q", "git stash pop -q"),
        (
            "git checkout -qb b; git commit -qam B; git checkout -q -; git merge --no-ff --no-commit b",
            "git merge --abort",
        ),
    ],
)
def test_git_is_not_asked_once_for_each_file(project, set_up, script):
    project.sh("mkdir lib; for n in {1..250}; do echo $n > lib/$n; done; git add -A; git commit -qm Many")
    project.sh(f"for n in {{1..250}}; do echo edit >> lib/$n; done; {set_up}")
    (counter := project.root / "bin/git").parent.mkdir()
    counter.write_text(
        f'#!/bin/sh\necho 2>/dev/null >> {project.root}/calls\nexec {shutil.which("git")} "$@"\n'
    )
    counter.chmod(0o755)
    project.lands(script, env={"PATH": f"{counter.parent}:{project.env['PATH']}"})
    assert 0 < len((project.root / "calls").read_text()) < 50


@pytest.mark.slow
def test_a_stash_of_a_large_file_is_compared_whole(project):
    project.sh("truncate -s 40M large; git stash -qu -- large")
    project.held("git stash pop -q; echo x >> large", "removed-history")
    project.lands("git stash pop -q")


@pytest.mark.slow
@pytest.mark.parametrize("borrows", [False, True])
def test_one_file_put_back_among_many_edits_is_held(project, borrows):
    project.sh(
        "mkdir many; for n in $(seq 600); do echo $n > many/$n; done; git add many; git commit -qm Many"
    )
    if borrows:
        project.sh("mv .git/objects ../lent; mkdir -p .git/objects/info")
        (project / ".git/objects/info/alternates").write_text(f"{project.root}/lent\n")
    project.sh("echo only copy >> many/7")
    edit = "for n in $(seq 8 600); do echo more >> many/$n; done"
    held = project.held(f"{edit}; git show HEAD:many/7 > many/$((7))")
    effects = [effect for reason in project.json("show", held.id)["reasons"] for effect in reason["effects"]]
    assert "many/7" in str(effects)
    assert "many/8" not in str(effects)
    project.lands(edit)
