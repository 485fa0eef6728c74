"""Neither landing nor undo overwrites what someone else did meanwhile."""

import pytest

CONFLICTS = {
    "both edit": ("echo agent >> README.md", "echo user >> README.md"),
    "an edit that hides its time": (
        "echo agent >> README.md",
        "cp -p README.md ../r; printf X | dd of=README.md conv=notrunc status=none; touch -r ../r README.md",
    ),
    "atomic save": ("echo agent >> README.md", "echo user > t; mv t README.md"),
    "both create": ("echo agent > new", "echo user > new"),
    "edit against delete": ("rm README.md", "echo user >> README.md"),
    "delete against edit": ("echo agent >> README.md", "rm README.md"),
    "a new file in a deleted folder": ("rm -r assets", "echo user > assets/d.svg"),
    "a folder moved into place": ("mkdir old; echo agent > old/todo.md", "mv notes old"),
    "the folder is gone": ("echo agent > assets/new", "rm -r assets"),
    "the folder became a link": (
        "echo agent > assets/new",
        "mv assets ../elsewhere; ln -s ../elsewhere assets",
    ),
    "both commit": ("git commit -qam Agent", "git commit -q --allow-empty -m User"),
    "a commit that was then packed": (
        "git pack-refs --all; git commit -qam Agent",
        "git commit -q --allow-empty -m User; git pack-refs --all",
    ),
    "both stage": ("git add notes", "git add src"),
}
HARMLESS = {
    "other files": ("echo agent >> README.md; touch src/a", "echo user >> src/tax.py; touch src/b"),
    "the same edit": ("echo same >> README.md", "echo same >> README.md"),
    "one new folder": ("mkdir out; touch out/a", "mkdir out; touch out/b"),
    "build output": ("mkdir build; echo agent > build/x", "mkdir build; echo user > build/x"),
    "an index refresh": ("git add notes", "touch README.md; git status"),
    "a refresh against staging": ("touch README.md; git update-index -q --refresh || :", "git add notes"),
    "other branches": ("git branch agent", "git branch user"),
}


@pytest.mark.parametrize(("agent", "user"), CONFLICTS.values(), ids=CONFLICTS)
def test_a_conflict_is_held_and_never_lands(project, agent, user):
    with project.during(f"touch also; {agent}") as result:
        project.sh(user)
        mine = project.tree()
    assert (result.status, result.outcome) == (75, "held"), result
    assert "conflict" in result.rules
    assert "--except" in project.interlock("approve", result.id, status=1).err
    assert project.tree() == mine


@pytest.mark.parametrize(("agent", "user"), HARMLESS.values(), ids=HARMLESS)
def test_no_false_conflict(project, agent, user):
    with project.during(agent) as result:
        project.sh(user)
        mine = project.tree(git=False)
    assert (result.status, result.err) == (0, "")
    assert set(mine) <= set(project.tree())
    project.git_state()


def test_an_edit_just_before_the_run_is_no_conflict(project):
    project.sh("for n in 1 2 3; do echo user >> README.md; interlock run -c 'echo agent >> README.md'; done")


def test_parallel_commands(project):
    with project.during("mkdir out; echo first > out/same; echo 1 > src/one") as first:
        with project.during("echo 2 >> src/tax.py", then="sleep 0.1") as second:
            project.lands("echo 3 > src/three")
        project.lands("mkdir out; echo third > out/same")
    assert (first.outcome, second.outcome) == ("held", "committed")
    project.interlock("approve", first.id, "--except", "out/same")
    assert project.sh("cat out/same src/one src/three") == "third\n1\n3\n"


def test_a_folder_that_landed_after_the_run_began(project):
    early = project.start("run", "-c", "mkdir out; echo early > out/same; echo ready; read -r _")
    assert early.stdout.readline() == "ready\n"
    with project.during("mkdir out; echo late > out/same") as late:
        early.communicate("\n")
        project.sh("touch out/another")
    assert (early.returncode, late.outcome) == (0, "held")
    assert (project / "out/same").read_text() == "early\n"


def test_a_file_that_is_open_for_writing_is_a_conflict(project):
    with open(project / "README.md", "a"):
        held = project.held("echo agent >> README.md", "conflict")
        assert "open for writing" in held.err
    project.interlock("approve", held.id)


def test_an_edit_while_a_stage_is_held(project):
    held = project.held("rm -r notes data; echo agent >> README.md")
    project.sh("echo user >> notes/todo.md; touch README.md; echo user > data/new.csv")
    assert "notes/todo.md was changed" in project.interlock("approve", held.id, status=1).err
    project.interlock("approve", held.id, "--except", "notes/todo.md")
    assert project.sh("tail -qn1 notes/* README.md; ls data") == "user\nagent\nnew.csv\n"


def test_a_held_reset_lands_after_git_has_repacked(project):
    held = project.held("git reset -q --hard v0.3; git branch -q topic")
    project.sh("git gc -q; git status")
    project.interlock("approve", held.id)
    assert project.sh("git describe --tags; git describe --tags topic") == "v0.3\nv0.3\n"


def test_a_held_reset_does_not_move_a_branch_that_has_moved(project):
    project.sh("git gc -q")
    held = project.held("git reset -q --hard v0.3")
    project.sh("git commit -q --allow-empty -m User; git gc -q")
    assert "refs/heads/main was moved" in project.interlock("approve", held.id, status=1).err


def test_gits_own_lock_is_respected(project):
    with project.during("git commit -qam Agent") as result:
        project.sh("touch .git/refs/heads/main.lock")
    assert result.rules == ["conflict"]
    project.sh("rm .git/refs/heads/main.lock")
    project.interlock("approve", result.id)
    assert project.sh("git log -1 --format=%s; find .git -name '*.lock'") == "Agent\n"


@pytest.mark.parametrize(
    ("agent", "user", "told"),
    [
        ("echo a > assets/new", "rm -r assets", "assets/new belongs in a folder that is gone"),
        ("chmod 750 assets", "chmod 700 assets", "assets was changed by someone else"),
    ],
)
def test_a_folder_changes_while_a_stage_is_held(project, agent, user, told):
    held = project.held(f"rm -r notes; {agent}")
    project.sh(user)
    mine = project.tree()
    assert told in project.interlock("approve", held.id, status=1).err
    assert project.tree() == mine
