"""Time and peak memory with a large stage, a large file and a large repository.

Each step is a cold process, so that the figures are its own and those of the git that it asks. The
command's own CPU and memory are left out. `large_stage.py 10` takes a tenth of each size, and further words
choose among PARTS.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time

from timing import make_repository, scratch

HELD = 75
HOLD = " && rm note?.txt"
"""Deletes uncommitted work without naming it."""


class Project:
    def __init__(self, path, env):
        path.mkdir()
        self.path, self._env = path, {**env, "INTERLOCK_NO_DAEMON": "1"}

    def sh(self, script):
        subprocess.run(["bash", "-c", script], cwd=self.path, env=self._env, check=True)

    def step(self, title, *words, status=0, feed=""):
        """Returns the start of what it printed."""
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile(dir=self.path.parent) as output:
            os.pwrite(given.fileno(), feed.encode(), 0)
            started = time.perf_counter()
            streams = {"stdin": given if feed else subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(["interlock", *words], cwd=self.path, env=self._env, **streams)
            _, code, used = os.wait4(process.pid, 0)
            wall, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(code)
            printed = os.pread(output.fileno(), 1 << 16, 0).decode(errors="replace")
        if process.returncode != status:
            raise SystemExit(f"{words} exited with {process.returncode}: {printed}")
        cpu, megabytes = used.ru_utime + used.ru_stime, used.ru_maxrss >> 10
        if title:
            print(f"  {title:28} wall {wall:7.2f} s   CPU {cpu:7.2f} s   peak {megabytes:5} MB", flush=True)
        return printed

    def hold(self, title, script):
        printed = self.step(title, "run", "-c", script + HOLD, status=HELD)
        return re.search(r"interlock (?:show|approve) (\w+)", printed)[1]

    def cycle(self, title, script):
        """The longest way that a stage can go. The workspace ends as it began."""
        print(title)
        self.sh("echo work > note1.txt")
        held = self.hold("hold", script)
        self.step("show", "show", held)
        self.step("diff", "show", "--all", held)
        self.step("approve", "approve", held)
        self.step("undo", "undo")

    def collect(self):
        print("All that those have kept")
        self.step("gc", "gc", "--max-days", "0")


def many_files(folder, env, share):
    project = Project(folder / "files", env)
    make_repository(project.path, env, count := 50_000 // share)
    project.cycle(f"{count:,} files created", "mkdir new && cp -r pkg* new")
    project.cycle(f"{count:,} files edited", "find pkg* -type f -exec truncate -s -1 {} +")
    project.cycle(f"{count:,} files deleted", "rm -r pkg*")
    project.collect()


def large_file(folder, env, share):
    size, project = 1000 // share, Project(folder / "file", env)
    project.sh(f"git init -q && git commit -qm Start --allow-empty; seq inf | head -c {size}MB > old; sync")
    project.cycle(f"{size:,} MB of text, created", "cp old new")
    project.cycle(f"{size:,} MB of text, appended to", "echo more >> old")
    project.cycle(f"{size:,} MB of text, deleted", "rm ol?")
    project.collect()


def large_repository(folder, env, share):
    project = Project(folder / "repository", env)
    make_repository(project.path, env, count := 100_000 // share)
    project.sh(
        "git checkout -qb other && sed -i s/VALUE/OTHER/ pkg0/*/*.py && git rm -qr pkg1"
        " && git commit -qam Other && git checkout -q -"
        " && echo work >> pkg2/mod100/file5000.py && git status -s >/dev/null && sync"
    )
    print(f"A repository of {count:,} files")
    for script in ("git reset --hard", "rm -rf pkg*"):
        event = {"hook_event_name": "PreToolUse", "cwd": str(project.path), "tool_name": "Bash"}
        call = json.dumps({**event, "session_id": "bench", "tool_input": {"command": script}})
        project.step(f"hook: {script}", "hook", "claude-code", feed=call)
        project.step(f"check: {script}", "check", "-c", script, status=HELD)
    project.step("git status", "run", "-c", "git status --short")
    project.step("git commit", "run", "-c", "git commit -qam Work")
    project.step("git checkout, 5,000 differ", "run", "-c", "git checkout -q other")
    project.step("undo", "undo")
    project.sh("sed -i s/VALUE/EDITED/ pkg3/*/*.py")
    project.step("git stash, 2,500 differ", "run", "-c", "git stash -q")
    project.step("git stash pop", "run", "-c", "git stash pop -q")
    project.sh("git commit -qam Edits && git merge -q --no-commit other 2>/dev/null")
    project.step("git merge --abort", "run", "-c", "git merge --abort")


PARTS = {"files": many_files, "file": large_file, "repository": large_repository}


def main(share="1", *names):
    for name in names or PARTS:
        with scratch() as (folder, env):
            PARTS[name](folder, env, int(share))


if __name__ == "__main__":
    main(*sys.argv[1:])
