"""`interlock run -- true`, whole process and warm, beside two other sandboxes."""

import os
import sys
import time
from functools import partial
from pathlib import Path

from timing import alternate, make_repository, milliseconds, scratch, verdict

# The native binary, without the Node.js launcher that npm puts in front of it.
CODEX = next(Path(os.environ["BENCH_FOLDER"]).glob("node_modules/@openai/codex-linux-*/vendor/*/*/codex"))
CONTENDERS = {
    "interlock run": ["interlock", "run", "--", "true"],
    "codex sandbox": [CODEX, "sandbox", "-P", ":workspace", "--", "true"],
    "srt": ["srt", "true"],
    "floor: python -c pass": [sys.executable, "-c", "pass"],
}


def main():
    with scratch() as (folder, env):
        make_repository(project := folder / "project", env, 500)

        def call(argv, pause, number):
            time.sleep(pause)
            return milliseconds([*argv, str(number)], project, env)

        for pause, title in ((0.1, "A command every 100 ms"), (0, "Back to back")):
            print(title)
            names = CONTENDERS if pause else ("interlock run", "codex sandbox")
            medians = {}
            # Back to back, a peer's turn would be a pause, so each contender has its rounds to itself.
            for group in [names] if pause else [[name] for name in names]:
                medians |= alternate({name: partial(call, CONTENDERS[name], pause) for name in group}, 40)
            for peer, target in (("codex sandbox", 2), ("srt", 10)):
                if peer in medians:
                    ratio = medians[peer] / medians["interlock run"]
                    verdict(f"faster than {peer}", ratio, f"{target}x", ratio >= target)


if __name__ == "__main__":
    main()
