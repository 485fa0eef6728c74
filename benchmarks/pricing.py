"""A priced pathway beside the same one without a price, whole process, with the daemon and without."""

import json
import subprocess
import time
from functools import partial

from skills import FILE, SKILL
from timing import alternate, make_repository, milliseconds, scratch

MOST_EXTRA_MS = 2
ROUNDS, COLD_ROUNDS = 100, 10
PRICES = {"free": "", "priced": 'price = { amount = "0.01", vendor = "acme" }\n'}


def main():
    with scratch() as (folder, env):
        make_repository(project := folder / "project", env, 500)
        for name, price in PRICES.items():
            (skill := folder / name).mkdir()
            for path, text in (SKILL | {"skill.toml": SKILL["skill.toml"] + price}).items():
                (skill / path).write_text(text.replace("name: lines", f"name: {name}"))
            (skill / "count.sh").chmod(0o755)
            milliseconds(["interlock", "skill", "add", skill], project, env)
        milliseconds(["interlock", "money", "deposit", "local", "100"], project, env)
        runs = []

        def call(name, more, _):
            time.sleep(0.1)
            runs.append(name)
            argv = ["interlock", "skill", "run", f"{name}/count", "--set", f"FILE={FILE}"]
            return milliseconds(argv, project, env | more)

        def extra(title, more, rounds):
            print(title)
            medians = alternate({name: partial(call, name, more) for name in PRICES}, rounds)
            return medians["priced"] - medians["free"]

        warm = extra("With the daemon", {}, ROUNDS)
        met = "met" if warm <= MOST_EXTRA_MS else "MISSED"
        print(f"  pricing adds {warm:.1f} ms, target {MOST_EXTRA_MS} ms: {met}")
        cold = extra("Without it", {"INTERLOCK_NO_DAEMON": "1"}, COLD_ROUNDS)
        print(f"  pricing and its imports add {cold:.1f} ms")
        balances = json.loads(subprocess.check_output(["interlock", "money", "balances", "--json"], env=env))
        if int(balances["local"].replace(".", "")) != 10_000 - runs.count("priced"):
            raise SystemExit("not every priced run was paid for")


if __name__ == "__main__":
    main()
