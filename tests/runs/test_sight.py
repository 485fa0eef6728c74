"""Under a task or `strict`, a command sees the granted paths and its toolchain, and nothing else."""

import os
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interlock.gate.place import Place
from interlock.gate.running.sight import shown_by
from interlock.model.action import Action
from interlock.model.effect import Effect
from interlock.model.scope import Scope
from interlock.policy import covering

STRICT = """
extends = "strict"
[[rule]]
id = "programs"
verdict = "allow"
effect = ["process.exec", "unknown"]
[[rule]]
id = "sources"
verdict = "allow"
effect = "file.*"
path = "./src"
"""
READER = """
import sys
for path in sys.argv[1:]:
    try:
        open(path).read(), print(path)
    except OSError:
        pass
"""


def task(project, *paths, flags=()):
    words = [word for path in paths for word in ("--path", path)]
    made = project.interlock("task", "create", "--agent", "local", "--effect", "process.exec", *words, *flags)
    return "--task", made.out.strip()


def readable(project, paths, *flags, **options):
    script = f"import sys; sys.argv[1:] = {[str(path) for path in paths]!r}\n{READER}"
    return project.lands(["python", "-c", script], *flags, **options).out.splitlines()


def test_only_the_granted_paths_can_be_read(project):
    (project.home / "diary").write_text("dear")
    (project.home / ".cache").mkdir()
    (project.home / ".cache/page").write_text("cached")
    (project.root / "beside").write_text("other")
    (project.root / "shared").mkdir()
    (project.root / "shared/table").write_text("granted")
    project.sh("ln -s ../notes/todo.md src/out; ln -s $HOME/diary src/far; ln -s ../notes src/folder")
    paths = ["src/price.py", f"{project.root}/shared/table", "/etc/passwd"]
    hidden = ["notes/todo.md", ".env", ".git/HEAD", "src/out", "src/far", "src/folder/todo.md"]
    hidden += [
        project.home / "diary",
        project.home / ".cache/page",
        project.root / "beside",
        "/var/lib/dpkg/status",
    ]
    assert len(readable(project, paths + hidden[:-1])) == len(paths + hidden) - 1
    flags = task(project, "./src", f"{project.root}/shared")
    assert readable(project, paths + hidden, *flags) == paths
    listed = project.lands("ls -A . /", *flags).out.split()
    assert not {"notes", ".git", "srv", "mnt", "boot", "media"} & set(listed)


def test_a_sub_task_sees_what_all_its_ancestors_grant(project):
    _, parent = task(project, "./src", "./notes", "!tax.py")
    _, child = task(project, "./src", flags=("--parent", parent))
    paths = ["src/price.py", "src/tax.py", "notes/todo.md"]
    assert readable(project, paths, env={"INTERLOCK_TASK": child}) == ["src/price.py"]
    _, child = task(project, "./src", flags=("--parent", parent, "--agent", "claude-code"))
    shell = project.interlock("shell", "ls src; ls", env={"INTERLOCK_TASK": child})
    assert shell.out.split() == ["price.py", "src"]


def test_strict_shows_what_its_rules_allow_and_explains_the_rest(project):
    project.policy(STRICT)
    assert readable(project, ["src/tax.py", "README.md"]) == ["src/tax.py"]
    project.sh("""echo 'import subprocess; exit(subprocess.call(["cat", "README.md"]))' > src/x.py""")
    failed = project.run("python src/x.py")
    assert failed.status == 1
    assert "README.md' is not among them" in failed.err


def test_hidden_files_survive_the_removal_of_their_folder(project):
    project.sh("echo x > assets/keep.txt; mkdir -p assets/deep/er; echo y > assets/deep/er/keep.txt")
    project.sh("echo z > assets/deep/d.svg; git add -A; git commit -qm More")
    flags, before = task(project, "*.svg"), project.tree(git=False)
    done = project.lands("rm -rf assets", *flags)
    assert done.changes["deleted"] == [f"assets/{name}.svg" for name in ("a", "b", "c", "deep/d")]
    assert project.sh("cat assets/keep.txt assets/deep/er/keep.txt") == "x\ny\n"
    project.interlock("undo")
    assert project.tree(git=False) == before
    project.lands("mv assets art; mkdir assets; echo new > assets/new.svg", *flags)
    assert (
        project.sh("ls assets art").split()
        == "art: a.svg b.svg c.svg deep assets: deep keep.txt new.svg".split()
    )


def test_a_held_removal_spares_hidden_files_when_approved(project):
    project.sh("echo draft > notes/draft.txt")
    held = project.run("rm -r not*", *task(project, "*.txt"))
    assert held.outcome == "held"
    project.interlock("approve", held.id)
    assert os.listdir(project / "notes") == ["todo.md"]


@pytest.mark.parametrize(
    "script", ["echo x > README.md", "mkdir notes; echo x > notes/todo.md", "echo x > notes", "git init -q"]
)
def test_a_new_file_cannot_replace_a_hidden_one(project, script):
    flags, before = task(project, "./src"), project.tree()
    done = project.run(f"echo y > src/new.py; {script}", *flags)
    assert (done.status, done.rules) == (77, ["hidden-path"])
    assert project.tree() == before


def test_hidden_build_output_stays_and_the_rest_lands(project):
    project.sh("mkdir -m 700 __pycache__; echo old > __pycache__/a.pyc")
    done = project.lands(
        "mkdir __pycache__; echo new > __pycache__/a.pyc; echo y > src/y", *task(project, "./src")
    )
    assert done.changes["created"] == ["src/y"]
    assert project.sh("cat __pycache__/a.pyc; stat -c %a __pycache__") == "old\n700\n"


@pytest.mark.parametrize("script", ["mkdir build; mv src/a.py build/a.py", "mv src/a.py build"])
def test_work_that_is_moved_onto_hidden_build_output_is_not_lost(project, script):
    project.sh("mkdir build; echo old > build/a.py; echo only copy > src/a.py")
    flags, before = task(project, "./src"), project.tree()
    assert project.run(script, *flags).rules == ["hidden-path"]
    assert project.tree() == before
    project.lands("mv src/a.py src/b.py; mkdir build; echo built > build/a.py", *flags)


@pytest.mark.parametrize(("where", "paths"), [("../other", ["."]), ("other", ["./.git"])])
def test_git_cannot_prune_a_worktree_that_it_does_not_see(project, where, paths):
    project.sh(f"git worktree add -q {where}; cd {where}; echo x > new; git add new")
    flags = task(project, *paths)
    assert project.run("git worktree prune", *flags).rules == ["hidden-path"]
    assert project.sh(f"git -C {where} status -s") == "A  new\n"
    project.sh(f"rm -r {where}")
    project.lands("git worktree prune", *flags)


def test_a_worktree_that_is_shown_can_be_removed(project):
    project.sh("git worktree add -q other")
    project.lands("git worktree remove other", *task(project, "./.git", "./other"))


def test_an_inner_repository_cannot_record_hidden_files_as_deleted(project):
    project.sh("git init -q lib; cd lib; echo a > a; echo b > b; git add .; git commit -qm Both")
    assert project.run("git -C lib add -A", *task(project, "./lib", "!./lib/b")).rules == ["hidden-path"]
    assert project.sh("git -C lib ls-files") == "a\nb\n"


def test_git_cannot_record_hidden_files_as_deleted(project):
    assert ".git holds every committed file" in project.run("git status", *task(project, "./src")).err
    flags, before = task(project, "./src", "./.git"), project.git_state()
    assert project.run("git commit -qam All", *flags).rules == ["hidden-path"]
    assert project.git_state() == before
    project.lands("git add src && git commit -qm Price", *flags)
    assert project.sh("git show --name-status --format=%an").split() == ["Test", "M", "src/price.py"]


def test_toolchains_work_but_open_nothing_else(project):
    project.sh(
        """
        mkdir -p ~/kit/bin ~/kit/lib ~/kit/records ~/.local/bin ~/.local/share ~/private/bin
        echo from-lib > ~/kit/lib/words; echo x | tee ~/kit/records/r ~/.local/share/s ~/private/bin/p >/dev/null
        printf '#!/bin/sh\\ncat "$(dirname "$(readlink -f "$0")")/../lib/words"\\n' > ~/kit/bin/kit
        chmod +x ~/kit/bin/kit ~/private/bin/p; ln -s ~/kit/bin/kit ~/.local/bin/kit
        python -m venv --without-pip .venv
        ln -s ~/private/bin/p .venv/bin/planted; ln -s ~/private .venv/share
        """
    )
    flags = task(project, "./src")
    env = {"PATH": f"{project.home}/.local/bin:{project.home}:{project.path}:{project.env['PATH']}"}
    assert project.lands("kit; .venv/bin/python -c 'print(1)'", *flags, env=env).out == "from-lib\n1\n"
    hidden = [project.home / name for name in ("kit/records/r", ".local/share/s", "private/bin/p")]
    assert readable(project, [*hidden, "README.md", ".venv/bin/planted"], *flags, env=env) == []


def test_other_commands_pass_nothing_on(project):
    flags = task(project, "./src")
    project.warm()
    serve = "python -m http.server 8123 --bind 127.0.0.1 >/dev/null 2>&1 &"
    reach = "(exec 3<>/dev/tcp/127.0.0.1/8123) 2>/dev/null"
    project.lands(
        f"cp README.md /tmp/copy; cp README.md ~/.cache/copy; {serve} until {reach}; do sleep 0.1; done"
    )
    look = f"cat /tmp/copy ~/.cache/copy README.md 2>/dev/null; {reach} && echo reached; echo own > /tmp/own"
    assert project.lands(look, *flags).out == ""
    assert project.lands("cat /tmp/own", *flags).out == "own\n"
    assert project.run("cat /tmp/own", *task(project, "./notes")).out == ""
    assert project.lands("cat README.md /tmp/copy").out.count("# App") == 2


def test_a_lasting_command_is_shown_no_edit_of_a_hidden_file(project):
    project.env["INTERLOCK_TASK"] = task(project, "./src")[1]
    wait = "until [ -e src/seen ]; do sleep 0.1; done; cat README.md later 2>/dev/null; ls"
    with project.during("sleep 1.5", wait) as result:
        project.sh("echo edit >> README.md; echo new > later; sleep 0.5; touch src/seen")
    assert (result.out, result.outcome) == ("src\n", "committed")
    assert (project / "later").exists()


def test_a_background_process_cannot_replace_a_hidden_file(project):
    before = (project / "README.md").read_text()
    script = "(until [ -e src/go ]; do sleep 0.1; done; echo x > README.md) >/dev/null 2>&1 &"
    project.lands(script, *task(project, "./src"))
    project.sh("touch src/go")
    deadline = time.monotonic() + 30
    while project.json("ps"):
        assert time.monotonic() < deadline
    assert (project / "README.md").read_text() == before
    assert project.json("log")[0]["rules"] == ["hidden-path"]


def test_a_dry_run_and_a_linked_worktree_show_no_more(project):
    flags = task(project, "./src")
    look = f"cat README.md {project.root}/app/.git/HEAD {project.home}/.gitconfig 2>/dev/null; ls -A"
    assert project.run(look, *flags, "--dry-run").out == "src\n"
    project.sh("git worktree add -q ../linked")
    project.path = project.root / "linked"
    assert project.lands(look, *task(project, "./src")).out == "src\n"
    project.lands("touch src/new; git add -A; git commit -qm New", *task(project, "."))


NAMES = st.sampled_from(["a", "b", "*", "**", "*.py", "x.py", "."])
PATTERNS = st.builds(
    lambda sign, names, end: sign + "/".join(names) + end,
    st.sampled_from(["", "", "!", "=", "!="]),
    st.lists(NAMES, min_size=1, max_size=3),
    st.sampled_from(["", "", "/"]),
)


def test_a_file_is_shown_exactly_if_the_task_covers_it(tmp_path):
    files = [
        tmp_path / f"{one}{two}{name}"
        for one in ("", "a/", "b/")
        for two in ("", "a/", "c/")
        for name in ("x.py", "y")
    ]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    place = Place.of(str(tmp_path), {"HOME": "/nonexistent", "INTERLOCK_WORKSPACE": str(tmp_path)})
    action = Action(agent="a", workspace=place.workspace, cwd=place.cwd)
    reads = [Effect("file.read", str(file)) for file in files]

    @settings(derandomize=True, database=None, deadline=None, max_examples=200)
    @given(st.lists(st.lists(PATTERNS, max_size=3), min_size=1, max_size=2))
    def check(chain):
        chain = [
            ("./a", *paths) if paths and all(each[0] == "!" for each in paths) else tuple(paths)
            for paths in chain
        ]
        covers = [covering(Scope(paths=paths), place.workspace) for paths in chain]
        covered = set.intersection(
            *({each.path for each in cover.covered(action, reads)} for cover in covers)
        )
        shown = shown_by([chain], place)
        assert {str(file) for file in files if any(map(file.is_relative_to, shown))} == covered

    check()
