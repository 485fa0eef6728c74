"""Ordinary work through `interlock run`, beside the bare command with its writes synced.

The floor is the same on bare overlays over the workspace and /tmp, with no Interlock, and nothing landing.
So it has no older folders of pytest's to clear away.
"""

import io
import os
import shutil
import tarfile
import tempfile
import time
from functools import partial

from timing import alternate, make_repository, milliseconds, scratch, verdict

CONTENDERS = ("bare", "floor", "staged")
# The script, and what to clear away before each round.
WORK = {
    "git status, 5,000 files": ("git status --short", None),
    "a test suite, 300 tests": ("pytest -q tests", None),
    "a build, make -j2 of 40 C files": ("make -s -j2", "build"),
    "unpacking 20,000 files": ("tar xf ../files.tar", "unpacked"),
}
OVERLAYS = """for folder in "$PWD" /tmp; do
    mkdir -p "$0$folder/upper" "$0$folder/work"
    layers="lowerdir=$folder,upperdir=$0$folder/upper,workdir=$0$folder/work"
    mount -t overlay -o "$layers,userxattr,volatile" overlay "$folder"
done; cd "$PWD"; bash -c "$1" && sync -f "$0"
"""


def add_sources(project):
    (project / "tests").mkdir()
    (project / "c").mkdir()
    for number in range(30):
        test = "def test_{0}(tmp_path):\n    (tmp_path / 'f').write_text(str(sum(range(200_000 + {0}))))\n"
        (project / f"tests/test_{number}.py").write_text("".join(map(test.format, range(10))))
    for number in range(40):
        function = '#include <stdio.h>\nint f{0}_{1}(int n) {{ return printf("%d", n * {1}); }}\n'
        (project / f"c/{number}.c").write_text("".join(function.format(number, each) for each in range(40)))
    (project / "Makefile").write_text(
        "build/all.a: $(patsubst c/%.c,build/%.o,$(wildcard c/*.c))\n\tar rcs $@ $^\n"
        "build/%.o: c/%.c\n\tmkdir -p build && cc -O2 -c $< -o $@\n"
    )


def make_archive(path):
    with tarfile.open(path, "w") as archive:
        for number in range(20_000):
            content = f"value {number}\n".encode() * 100
            item = tarfile.TarInfo(f"unpacked/{number // 1000}/{number // 40}/{number}.txt")
            item.size, item.mtime = len(content), 10**9
            archive.addfile(item, io.BytesIO(content))


def main():
    with scratch() as (folder, shared), tempfile.TemporaryDirectory(dir="/tmp") as temporary:
        # pytest clears away its older folders. Each contender is to clear its own, and not another's.
        env = {name: shared | {"TMPDIR": f"{temporary}/{name}"} for name in CONTENDERS}
        make_archive(folder / "files.tar")
        for name in CONTENDERS:
            os.mkdir(env[name]["TMPDIR"])
            (folder / name).mkdir()
            add_sources(folder / name)
            make_repository(folder / name, shared, 5000)
        # Git reads each file that is as new as its index, until it may write the index in a later second.
        time.sleep(1)
        for name in CONTENDERS:
            milliseconds(["git", "status"], folder / name, shared)
        # The floor keeps nothing, so it is given the bytecode that the others have after their first rounds.
        milliseconds(["pytest", "-q", "--collect-only", "tests"], folder / "floor", shared)

        def work(name, script, output, number):
            if output:
                shutil.rmtree(folder / name / output, ignore_errors=True)
            os.sync()
            time.sleep(0.1)
            layers = folder / f"layers-{time.time_ns()}"
            argv = {
                "bare": ["bash", "-c", f"{script} && sync -f ."],
                "floor": ["unshare", "-mc", "--keep-caps", "sh", "-ec", OVERLAYS, layers, script],
                "staged": ["interlock", "run", "-c", script],
            }
            return milliseconds(argv[name], folder / name, env[name])

        for title, (script, output) in WORK.items():
            print(title)
            bare, floor, staged = alternate(
                {name: partial(work, name, script, output) for name in CONTENDERS}, 7, 2
            ).values()
            print(f"  floor against bare: {floor / bare:.2f}x")
            verdict("staged against bare", staged / bare, "1.10x + 30 ms", staged <= 1.1 * bare + 30)


if __name__ == "__main__":
    main()
