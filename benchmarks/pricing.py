"""A priced pathway beside the same one without a price, whole process, with the daemon and without."""

import json
import statistics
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
        times = {name: [] for name in PRICES}

        def call(name, more, _):
            time.sleep(0.1)
            argv = ["interlock", "skill", "run", f"{name}/count", "--set", f"FILE={FILE}"]
            times[name].append(milliseconds(argv, project, env | more))
            return times[name][-1]

        def extra(title, more, rounds):
            """The median of each round's difference, between the ends of its 95% interval."""
            print(title)
            alternate({name: partial(call, name, more) for name in PRICES}, rounds)
            pairs = zip(times["free"][-rounds:], times["priced"][-rounds:], strict=True)
            added, reach = sorted(priced - free for free, priced in pairs), round(rounds**0.5)
            return added[rounds // 2 - reach - 1], statistics.median(added), added[rounds // 2 + reach]

        low, warm, high = extra("With the daemon", {}, ROUNDS)
        met = "met" if high <= MOST_EXTRA_MS else "MISSED" if low > MOST_EXTRA_MS else "too close to tell"
        print(f"  pricing adds {warm:.1f} ms ({low:.1f} to {high:.1f}), target {MOST_EXTRA_MS} ms: {met}")
        _, cold, _ = extra("Without it", {"INTERLOCK_NO_DAEMON": "1"}, COLD_ROUNDS)
        print(f"  pricing and its imports add {cold:.1f} ms")
        balances = json.loads(subprocess.check_output(["interlock", "money", "balances", "--json"], env=env))
        if int(balances["local"].replace(".", "")) != 10_000 - len(times["priced"]):
            raise SystemExit("not every priced run was paid for")


if __name__ == "__main__":
    main()
