"""Whether the time to judge a script grows linearly, and how quickly one past the limits is refused."""

import json
from functools import partial

from timing import alternate, make_repository, milliseconds, scratch, verdict

LINES = (
    'x={0}; echo "step $x" | tee -a log{0}.txt',
    "grep -c name pkg0/mod0/file{0}.py || true",
    "if [ -d out{0} ]; then rm -r out{0}; fi",
)


def script(lines, salt):
    return "\n".join(LINES[number % len(LINES)].format(number + salt) for number in range(lines))


def main():
    with scratch() as (folder, env):
        make_repository(project := folder / "project", env, 500)

        def judge(text, number):
            line = json.dumps({"command": text(number)}).encode()
            return milliseconds(["interlock", "check", "--batch"], project, env, line, statuses=(0, 1))

        texts = {f"{lines:,} lines": partial(script, lines) for lines in (3, 300, 3000)}
        texts["refused: 3 MB"] = lambda number: f"echo {number}; " * 400_000
        texts["refused: nested 1,000 deep"] = lambda number: "$(" * 1000 + f"echo {number}" + ")" * 1000
        base, small, large, *_ = alternate(
            {name: partial(judge, text) for name, text in texts.items()}, 10
        ).values()
        growth = (large - base) / (small - base)
        verdict("ten times the length takes", growth, "about 10x", growth < 13)


if __name__ == "__main__":
    main()
