"""Agents at work until FOLDER/enough exists: load.py FOLDER LANE SCRIPT WORDS...

Runs `interlock WORDS -c SCRIPT` again and again, with a new tag for TAG, and keeps what each run was told in
FOLDER. Each is a fork, since imports would leave the gateway idle.
"""

import itertools
import os
import sys
from pathlib import Path

import interlock.cli.run_on  # noqa: F401
from interlock.client import main

folder, lane, script, *words = sys.argv[1:]
for number in itertools.count():
    if Path(folder, "enough").exists():
        break
    tag = f"{lane}-{number}"
    if not (child := os.fork()):
        for stream, suffix in ((1, "out"), (2, "err")):
            os.dup2(os.open(f"{folder}/{tag}.{suffix}", os.O_WRONLY | os.O_CREAT, 0o600), stream)
        sys.argv = ["interlock", *words, "--report", f"{folder}/{tag}.json", "-c", script.replace("TAG", tag)]
        sys.exit(main())
    Path(folder, f"{tag}.status").write_text(str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])))
