"""Draws docs/images/speed.svg from the first table of docs/performance.md."""

import math
import re
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images/speed.svg"
WIDTH, LABELS, TOP, ROW = 860, 400, 56, 28
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)
MET, MISSED, INK, FAINT = "#1a7f5a", "#c2570c", "#1f2328", "#d8dee4"
TIMES = "\N{MULTIPLICATION SIGN}"
_ROW = re.compile(
    rf"^\| (.+?) \| .+? \| (.+?): .+? \| ([\d.]+){TIMES} \| ([\d.]+){TIMES}, .+ \|$", re.MULTILINE
)


def rows():
    table = (DOCS / "performance.md").read_text(encoding="utf-8").split("\n## ")[1]
    for work, peer, ratio, target in _ROW.findall(table.replace("`", "")):
        yield f"{work}, against {peer}", float(ratio), float(target)


def x(ratio):
    return round(LABELS + (WIDTH - LABELS - 60) * math.log(ratio / TICKS[0], TICKS[-1] / TICKS[0]))


def text(left, top, words, anchor):
    return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'


def line(left, top, bottom, colour, width):
    return f'<path d="M{left} {top}V{bottom}" stroke="{colour}" stroke-width="{width}"/>'


def draw():
    found = list(rows())
    bottom = TOP + ROW * len(found)
    title = "Interlock's speed, as a multiple of each peer's. A black mark is the target."
    parts = [f'<rect width="{WIDTH}" height="{bottom + 12}" fill="#fff"/>', text(12, 22, title, "start")]
    for tick in TICKS:
        parts.append(line(x(tick), TOP - 4, bottom, "#8c959f" if tick == 1 else FAINT, 1))
        parts.append(text(x(tick), TOP - 10, f"{tick}{TIMES}", "middle"))
    for number, (name, ratio, target) in enumerate(found):
        top, (left, right) = TOP + ROW * number, sorted((x(1), x(ratio)))
        colour = MET if ratio >= target else MISSED
        parts += [
            text(LABELS - 12, top + 18, name, "end"),
            f'<rect x="{left}" y="{top + 6}" width="{right - left}" height="16" fill="{colour}"/>',
            line(x(target), top + 3, top + 25, INK, 2),
            text(WIDTH - 12, top + 18, f"{ratio:g}{TIMES}", "end"),
        ]
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 12}"'
    return "\n".join([f'{start} font-family="sans-serif" font-size="13" fill="{INK}">', *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(draw(), encoding="utf-8")
