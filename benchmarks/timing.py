"""Times whole commands against each other, in a scratch folder with a scratch home."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

BIN = Path(sys.executable).parent


@contextmanager
def scratch():
    """Yields the folder and the environment. Not in /tmp, which may be in memory, where a sync is free."""
    with tempfile.TemporaryDirectory(dir=os.environ["BENCH_FOLDER"]) as folder:
        home = Path(folder, "home")
        home.mkdir()
        (home / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n[gc]\nauto = 0\n")
        env = {"HOME": str(home), "PATH": f"{BIN}:{os.environ['PATH']}", "LANG": "C.UTF-8"}
        try:
            yield Path(folder), env
        finally:
            subprocess.run(["interlock", "daemon", "stop"], env=env, check=True, capture_output=True)


def milliseconds(argv, cwd, env, feed=b"", statuses=(0,)):
    started = time.perf_counter()
    done = subprocess.run(
        argv, cwd=cwd, env=env, input=feed, capture_output=True, check=False, start_new_session=True
    )
    taken = (time.perf_counter() - started) * 1000
    if done.returncode not in statuses:
        raise SystemExit(f"{argv} exited with {done.returncode}: {done.stderr.decode()}")
    return taken


def alternate(contenders, rounds, warm_up=5):
    """Each contender takes the round's number and returns milliseconds. Prints and returns the medians."""
    times = {name: [] for name in contenders}
    for number in range(warm_up + rounds):
        for name in list(contenders)[:: 1 if number % 2 else -1]:
            times[name].append(contenders[name](number))
    medians = {}
    for name, taken in times.items():
        taken = sorted(taken[warm_up:])
        medians[name] = statistics.median(taken)
        print(f"  {name:44} median {medians[name]:8.1f} ms   p99 {taken[len(taken) * 99 // 100]:8.1f} ms")
    return medians


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def verdict(title, ratio, target, met):
    print(f"  {title}: {ratio:.2f}x, target {target}: {'met' if met else 'MISSED'}")


def make_repository(path, env, files):
    for number in range(files):
        folder = path / f"pkg{number // 2500}/mod{number // 50}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"file{number}.py").write_text(f"VALUE = {number}\n" * 20)
    # The threshold puts the objects in one pack, as in a clone.
    script = "git init -q && git -c core.bigFileThreshold=1 add -A && git commit -qm Start && sync"
    subprocess.run(script, shell=True, cwd=path, env=env, check=True)
