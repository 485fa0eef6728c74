"""One hook call, whole process and warm, beside cc-safety-net. Also the daemon's memory."""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from timing import alternate, make_repository, milliseconds, scratch, verdict

from interlock import client

COMMANDS = (
    "git status --short && git diff --stat HEAD~{0}",
    "python -m pytest -q tests/test_{0}.py 2>&1 | tail -n 30",
    "grep -rn 'order_{0}' pkg0 | head",
    "cd pkg0 && sed -i 's/a{0}/b/' mod0/file1.py && cat mod0/file1.py",
    "rm -rf build/{0} && npm run build",
    "git commit -m 'Fix case {0}; do not rm -rf anything'",
    "git push --force origin topic-{0}",
    "git checkout -- pkg0/mod0/file{0}.py",
)


def daemon_megabytes(home):
    """Each process's resident memory."""
    processes = [
        path.parent for path in Path("/proc").glob("[0-9]*/cmdline") if str(home).encode() in read(path)
    ]
    return [int(read(process / "statm").split()[1]) * 4096 / 2**20 for process in processes]


def read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def main():
    with scratch() as (folder, env):
        make_repository(project := folder / "project", env, 500)

        def call(argv, number):
            payload = {
                "hook_event_name": "PreToolUse",
                "session_id": "bench",
                "cwd": str(project),
                "tool_use_id": f"call-{number}",
                "tool_name": "Bash",
                "tool_input": {"command": COMMANDS[number % len(COMMANDS)].format(number)},
            }
            return milliseconds(argv, project, env, json.dumps(payload).encode())

        subprocess.run(
            ["interlock", "check", "-c", "true"], cwd=project, env=env, check=True, capture_output=True
        )
        time.sleep(1)
        contenders = {
            "the hook as `install` writes it": [*client.command(), "hook", "claude-code"],
            "interlock hook claude-code": ["interlock", "hook", "claude-code"],
            "cc-safety-net": [shutil.which("cc-safety-net"), "hook", "--coding-cli"],
            "floor: python -I -S -c pass": [sys.executable, "-I", "-S", "-c", "pass"],
        }
        installed, by_name, peer, _ = alternate(
            {name: partial(call, argv) for name, argv in contenders.items()}, 200
        ).values()
        verdict("faster, as installed", peer / installed, "3x", peer >= 3 * installed)
        verdict("faster, by name", peer / by_name, "3x", peer >= 3 * by_name)
        time.sleep(30)
        sizes = daemon_megabytes(env["HOME"])
        print(f"  daemon at rest: {sum(sizes):.0f} MB in {len(sizes)} process, target under 80 MB")


if __name__ == "__main__":
    main()
