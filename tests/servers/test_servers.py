"""What a command leaves running, through the command line."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from harness import tree


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def read(path):
    return path.read_text() if path.exists() else None


class Puppet:
    """A background shell that runs what it is told. Its orders come through a file that it only reads."""

    def __init__(self, project, first=":"):
        self.project, self.count = project, 0
        self.orders = project.root / "orders"
        self.orders.write_text("")
        loop = f'tail -s 0.02 ---disable-inotify -f {self.orders} | while read -r line; do eval "$line"; done'
        (project.home / "puppet.sh").write_text(loop)
        self.id = project.lands(f"{first}\nbash ~/puppet.sh &").id
        self.log = project.state / "logs" / self.id

    def do(self, script):
        """Returns what it prints."""
        self.count += 1
        before = read(self.log) or ""
        with self.orders.open("a") as file:
            file.write(f"{script}; echo done-{self.count}\n")
        mark = f"done-{self.count}\n"
        return eventually(lambda: mark in (text := read(self.log) or "") and text)[len(before) :].split(mark)[
            0
        ]

    def lands(self, script):
        self.do(script)
        self.catch_up()

    def catch_up(self):
        assert self.project.lands("true").notes == []

    @property
    def watcher(self):
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            try:
                if any(os.readlink(fd) == str(self.log) for fd in Path(f"/proc/{pid}/fd").iterdir()):
                    return int(pid)
            except OSError:
                continue
        raise AssertionError("no watcher")


def followers(project):
    return [each for each in project.json("log") if each["command"].startswith("(left running")]


@pytest.mark.parametrize("warm", [False, True])
def test_run_returns_and_ps_output_and_stop_reach_what_it_left(project, warm):
    if warm:
        project.warm()
    script = "echo a > first; (trap 'echo bye > last; exit' TERM; sleep 0.6; echo hello; sleep 600 & wait) &"
    result = project.lands(script)
    assert result.changes["created"] == ["first"]
    assert f"interlock stop {result.id[:12]}" in result.err
    project.interlock("daemon", "stop")
    eventually(lambda: project.interlock("output").out == "hello\n")
    (job,) = project.json("ps")
    assert (job["id"], job["foreground"]) == (result.id, False)
    (pid,) = [each["pid"] for each in job["processes"] if each["argv"] == ["sleep", "600"]]
    assert "sleep 600" in project.interlock("ps").out
    project.interlock("stop", result.id[:8])
    assert read(project / "last") == "bye\n"
    assert not os.path.exists(f"/proc/{pid}")
    assert project.json("ps") == []
    assert project.interlock("output", result.id, "-n", "1").out == "hello\n"
    assert [path for folder in (project.state / "background").iterdir() for path in folder.iterdir()] == []
    project.interlock("ledger", "verify")


def test_writes_land_unasked_and_as_copies(project):
    puppet = Puppet(project)
    puppet.do("exec 7> out; echo one >&7")
    eventually(lambda: read(project / "out") == "one\n")
    project.interlock("halt")
    puppet.do("echo two >&7")
    eventually(lambda: project.json("ps") == [])
    assert read(project / "out") == "one\n"
    assert "halted" in project.interlock("ps").err


def test_the_last_writes_land_when_the_processes_end(project):
    project.lands("(sleep 0.6; echo late > late) &")
    eventually(lambda: project.json("ps") == [])
    assert read(project / "late") == "late\n"


STEPS = [
    "mkdir -p build/a/b; echo 1 > build/a/b/f; echo 2 > build/g; ln -s g build/l; echo x >> build/old/x",
    "rm build/g; chmod 750 build/a",
    "mv build/a build/c",
    "rm -r build/old; mkdir build/old; echo n > build/old/n",
    "echo m > build/old/m",
    "rm -r build/old; mkdir build/old; echo k > build/old/k",
    "rm -r build/c; echo file > build/c",
    "rm build/c; mkdir build/c; echo 1 > build/c/b",
    "rm -r build/c; ln -s ../src build/c",
    "rm -r build",
    "mkdir -p build/old; echo again > build/old/k",
]


def test_each_landing_leaves_what_the_same_steps_leave_bare(project, tmp_path):
    project.sh(
        "touch Makefile; mkdir -p build/old; echo x > build/old/x; echo y > build/old/y; cp -a . ../bare"
    )
    puppet = Puppet(project)
    for step in STEPS:
        project.sh(step, cwd=tmp_path / "bare")
        puppet.lands(step)
        assert project.tree(times=False, git=False) == tree(tmp_path / "bare", times=False, git=False), step


def test_a_held_landing_stops_the_processes_and_the_next_command_is_told(project):
    puppet = Puppet(project)
    puppet.do("rm -r notes")
    told = project.lands("true").err
    (held,) = project.json("pending")
    assert f"held as {held['id'][:12]}" in told
    assert (project / "notes/todo.md").exists()
    assert project.json("ps") == []
    assert project.lands("true").err == ""
    project.interlock("approve", held["id"])
    assert not (project / "notes").exists()


def test_a_server_may_remove_the_files_that_it_made(project):
    puppet = Puppet(project, "echo 1 > server.pid; : ./log")
    puppet.lands("echo 2 > db-journal; echo line > log")
    puppet.lands("rm db-journal *.pid")
    assert not (project / "db-journal").exists()


def test_a_held_command_leaves_nothing_running(project):
    assert "were stopped" in project.held("rm -r notes; sleep 600 &").err
    assert project.json("ps") == []


def test_outside_edits_are_seen_and_are_no_changes_of_the_server(project):
    puppet = Puppet(project)
    puppet.do("cat README.md src/* assets/* new deep/er/f 2>/dev/null")
    show = "grep -r '' README.md src assets new deep 2>/dev/null | sort"
    edits = [
        "echo saved > t; mv t README.md; echo new > new; rm src/tax.py; mkdir -p deep/er; echo f > deep/er/f",
        "rm -r assets; mkdir assets; echo z > assets/z.svg; echo more >> new",
        "mv deep/er src/er; rm new; mkdir new; echo in > new/in",
    ]
    for edit in edits:
        project.sh(edit)
        puppet.catch_up()
        assert puppet.do(show) == project.sh(show)
    project.lands("echo landed > README.md; rm src/er/f")
    puppet.catch_up()
    assert puppet.do(show) == project.sh(show)
    project.interlock("undo")
    eventually(lambda: puppet.do(show) == project.sh(show))
    assert followers(project) == []
    puppet.lands("echo server >> README.md")
    assert read(project / "README.md") == "saved\nserver\n"


def test_a_large_new_folder_is_seen_without_being_copied(project):
    puppet = Puppet(project)
    puppet.do("ls big 2>/dev/null")
    project.lands("mkdir -p big/in; cd big/in; seq 600 | xargs touch")
    puppet.catch_up()
    assert puppet.do("ls big/in | wc -l") == "600\n"
    assert not list(project.state.glob("background/**/big/in/*"))
    puppet.lands("echo server > big/in/7")
    assert read(project / "big/in/7") == "server\n"


def test_a_folder_that_is_removed_under_the_server_does_not_come_back(project):
    puppet = Puppet(project)
    puppet.do("exec 7< assets/a.svg")
    project.sh("rm -r assets")
    puppet.catch_up()
    puppet.lands("echo 1 > other")
    project.interlock("stop")
    assert not (project / "assets").exists()


def test_a_later_command_reaches_the_server_and_reads_its_log(project):
    project.lands("python -m http.server 8765 --bind 127.0.0.1 2> log &")
    get = "import urllib.request as u; print(u.urlopen('http://127.0.0.1:8765/README.md').read().decode())"
    eventually(lambda: "# App" in project.run(["python", "-c", get]).out)
    project.sh("echo saved > t; mv t README.md")
    assert project.lands(["python", "-c", get]).out == "saved\n\n"
    assert project.lands("grep -c README.md log").out == "2\n"


EVENTS = """
import ctypes, os, struct
libc = ctypes.CDLL(None)
libc.inotify_add_watch(fd := libc.inotify_init(), b"src", 0x380)
print("ready", flush=True)
while data := os.read(fd, 65536):
    while data:
        _, mask, _, size = struct.unpack_from("iIII", data)
        print("gone" if mask & 0x200 else "new", data[16 : 16 + size].rstrip(b"\\0").decode(), flush=True)
        data = data[16 + size :]
"""


def test_a_server_gets_events_for_outside_edits(project):
    (project.home / "events.py").write_text(EVENTS)
    log = project.state / "logs" / project.lands("sleep 0.4 && python ~/events.py &").id
    eventually(lambda: read(log))
    project.sh("echo 1 > t; mv t src/price.py; rm src/tax.py; mkdir src/pages")
    eventually(lambda: {"new price.py", "gone tax.py", "new pages"} <= set(read(log).splitlines()))


@pytest.mark.parametrize(("edit", "left"), [("echo editor > README.md", "editor\n"), ("rm README.md", None)])
def test_a_write_on_both_sides_is_a_conflict_that_loses_neither(project, edit, left):
    puppet = Puppet(project)
    puppet.catch_up()
    os.kill(watcher := puppet.watcher, signal.SIGSTOP)
    with puppet.orders.open("a") as file:
        file.write("echo server > README.md\n")
    eventually(lambda: [read(path) for path in project.state.glob("background/**/README.md")] == ["server\n"])
    project.sh(edit)
    os.kill(watcher, signal.SIGCONT)
    held = project.wait_for_pending()
    assert project.json("pending")[0]["rules"] == ["conflict"]
    assert read(project / "README.md") == left
    assert [read(path) for path in project.state.glob(f"stages/{held}/**/README.md")] == ["server\n"]


def test_mirroring_neither_follows_a_link_nor_uncovers_a_hidden_file(project):
    project.policy(f'[sandbox]\nhide = ["{project.path}/.env", "~/private"]\n')
    project.sh("mkdir ~/private; echo hush > ~/private/a.svg")
    puppet = Puppet(project)
    project.sh("echo hush > t; mv t ~/private/b; echo hush >> .env; rm -r assets; ln -s ~/private assets")
    puppet.catch_up()
    assert puppet.do("readlink assets; cat .env assets/a.svg 2>/dev/null") == f"{project.home}/private\n"
    assert not list(project.state.glob("background/**/.env"))


def test_a_chatty_log_floods_nothing_and_undo_means_the_last_command(project):
    before = project.tree(times=False)
    project.lands("(head -c 300000 /dev/zero; while sleep 0.01; do echo line; done) > log &")
    project.lands("echo edit >> README.md")
    size = (project / "log").stat().st_size
    time.sleep(2)
    assert int(project.lands("wc -c < log").out) > size
    assert 0 < len(followers(project)) < 10
    assert not list(project.state.glob("stages/**/log"))
    project.interlock("undo")
    assert "edit" not in read(project / "README.md")
    project.interlock("stop")
    project.interlock("undo")
    assert project.tree(times=False) == before


def test_a_log_that_another_command_empties_goes_on(project):
    puppet = Puppet(project)
    puppet.lands("exec 7>> log; echo old >&7")
    project.lands(": > log")
    puppet.catch_up()
    puppet.lands("echo new >&7")
    assert read(project / "log") == "new\n"


def test_a_write_through_memory_lands_at_the_end(project):
    (project.home / "mapped.py").write_text(
        "import mmap, signal, sys, time\n"
        "file = open('mapped', 'w+b', buffering=0); file.write(b'0'); page = mmap.mmap(file.fileno(), 1)\n"
        "page[0] = ord('1')\n"
        "signal.signal(signal.SIGTERM, lambda *_: (page.write(b'2'), sys.exit()))\n"
        "time.sleep(600)\n"
    )
    project.lands("python ~/mapped.py &")
    eventually(lambda: read(project / "mapped") == "1")
    project.interlock("stop")
    assert read(project / "mapped") == "2"


def test_the_processes_die_with_their_watcher_and_the_next_command_tidies_up(project):
    puppet = Puppet(project)
    pids = [each["pid"] for each in project.json("ps")[0]["processes"]]
    os.kill(puppet.watcher, signal.SIGKILL)
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids))
    assert "was killed" in project.lands("true").err
    assert not list(project.state.glob("background/*/*"))


def test_a_command_in_the_foreground_is_listed_sees_edits_and_lands_only_its_own_at_the_end(project):
    first = "cat README.md src/tax.py new >/dev/null 2>&1; echo own > own"
    with project.during(first, "cat README.md new; ls src") as result:
        assert eventually(lambda: project.json("ps"))[0]["foreground"]
        project.sh("echo saved > t; mv t README.md; echo new > new; rm src/tax.py")
        project.lands("true")
        assert not (project / "own").exists()
    assert (result.status, result.out) == (0, "saved\nnew\nprice.py\n")
    assert result.changes == {"created": ["own"], "modified": [], "deleted": [], "git": []}


def test_a_command_in_the_foreground_still_conflicts_with_an_edit_that_it_was_shown(project):
    with project.during("old=$(cat README.md)", 'echo "$old!" > README.md') as result:
        eventually(lambda: project.json("ps"))
        project.sh("echo saved > README.md")
        project.lands("true")
    assert (result.outcome, read(project / "README.md")) == ("held", "saved\n")


def test_a_foreground_command_lands_its_own_work_in_a_folder_that_was_mirrored(project):
    with project.during("cat assets/* >/dev/null", "echo own > assets/own; ls assets") as result:
        eventually(lambda: project.json("ps"))
        project.sh("rm -r assets; mkdir -p assets/sub; echo z > assets/z")
        project.lands("true")
    assert (result.status, result.out) == (0, "own\nsub\nz\n")
    assert result.changes == {"created": ["assets/own"], "modified": [], "deleted": [], "git": []}
    assert project.sh("ls assets") == result.out


@pytest.mark.slow
def test_stop_needs_no_room_on_the_disk(project):
    puppet = Puppet(project, "(trap 'echo 2 > last; exit' TERM; sleep 600 & wait) &")
    puppet.lands("echo 1 > first")
    resource.prlimit(puppet.watcher, resource.RLIMIT_FSIZE, (0, 0))
    done = project.call("prlimit", "--fsize=0", "interlock", "stop")
    assert done.returncode == 0 and "not recorded" in done.stderr and "not landed" in done.stderr, done
    assert project.json("ps") == []


def test_stop_ends_a_command_in_the_foreground(project):
    process = project.start("run", "-c", "echo own > own; sleep 600")
    (job,) = eventually(lambda: project.json("ps"))
    assert ["sleep", "600"] in [each["argv"] for each in job["processes"]]
    project.interlock("stop", "--all")
    assert read(project / "own") == "own\n"
    process.communicate()
    assert process.returncode == 143


def test_random_work_on_both_sides_keeps_the_workspace_and_the_server_in_step(folder, tmp_path):
    chance = random.Random(7)

    def path():
        return "/".join(["node_modules", *chance.choices("abc", k=chance.randint(1, 3))])

    def step(number):
        one = path()
        kinds = [f"mkdir -p {one}", f"echo {number} > {one}", f"echo {number} >> {one}", f"rm -rf {one}"]
        return chance.choice([*kinds, f"rm -rf {one}; mkdir -p {one}/a", f"mv -T {one} {path()}"])

    folder.sh("mkdir -p node_modules/a/b; echo 0 > node_modules/a/b/c; cp -a . ../bare")
    puppet = Puppet(folder.warm())
    show = "find node_modules -printf '%p %y %m\\n' | sort; grep -r '' node_modules | sort"
    for number in range(20):
        script = f"{{ {step(number)}; {step(number)}; {step(number)}; true; }} 2>/dev/null"
        folder.call("bash", "-c", script, cwd=tmp_path / "bare")
        chance.choice([puppet.do, folder.lands, lambda script: folder.call("bash", "-c", script)])(script)
        puppet.catch_up()
        assert folder.sh(show) == puppet.do(show) == folder.sh(show, cwd=tmp_path / "bare"), script
