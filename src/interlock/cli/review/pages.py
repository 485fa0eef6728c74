"""The screens of `review` that scroll, and the line that is typed. None of them answers anything."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial

from interlock.cli.review import screens
from interlock.cli.review.console import Console, Key
from interlock.cli.review.layout import Row, clip, fold, wrap
from interlock.gate import actions, inbox
from interlock.gate.home import Home

ANSWERS = ("a", "r", "m", "w")
BACK = ("q", "escape")
STEPS = {"down": 1, "j": 1, "up": -1, "k": -1}
_PAGES = {" ": 1, "page-down": 1, "b": -1, "page-up": -1, "G": 1 << 40, "g": -(1 << 40)}
_LOOK_SECONDS = 0.3
_LONGEST_NOTE = 2000

Body = Callable[[int, int], Sequence[Row]]
"""Gives the rows for a width and a height."""


class Frame:
    """A title, a body, what has just happened, and the keys that work."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.message = Row()
        self.subject: object = None
        self.height = 0
        """Of the body, as last drawn."""

    def show(self, title: str, body: Body, keys: str) -> Key | None:
        """Draws, and waits a moment for a key."""
        width, height = (size := self.console.size).width, size.height
        said = wrap(self.message.text, width, "", self.message.colour)[: max(height // 5, 1)]
        foot = [*(said or [Row()]), *wrap(keys, width)[: max(height // 6, 1)]]
        self.height = max(height - len(foot) - 1, 1)
        rows = [*body(width, self.height), *[Row()] * self.height][: self.height]
        self.console.draw([clip(title, width, bold=True), *rows, *foot][:height], self.subject)
        if (key := self.console.key(_LOOK_SECONDS)) is not None:
            self.message = Row()
        return key

    def is_meant(self, key: Key) -> bool:
        if not (meant := self.console.is_meant(key)):
            self.message = Row("That key came too soon, or among others. Press it again.", "yellow")
        return meant

    def ask(self, title: str, body: Body, prompt: str, *, may_paste: bool) -> str | None:
        """A line of text, below the body. None if the person thinks better of it."""
        text = ""

        def with_line(width: int, height: int) -> list[Row]:
            line = [*wrap(prompt, width, "", "yellow"), *fold(f"{text}_", width, "> ", "  ")[-2:]]
            return [*body(width, height - len(line))[: max(height - len(line), 0)], *line]

        while True:
            if (key := self.show(title, with_line, "enter:done esc:cancel")) is None:
                continue
            if key.name == "escape":
                return None
            if key.name == "enter" and key.alone:
                return text.strip()
            if key.name == "backspace":
                text = text[:-1]
            elif key.name != "paste" or may_paste:
                text = (text + key.text)[:_LONGEST_NOTE]


class Pager:
    def __init__(self, frame: Frame, rows: Callable[[int], list[Row]]) -> None:
        self._frame, self._rows, self._top = frame, lru_cache(maxsize=1)(rows), 0
        self.has_ended = False
        """Whether the last row has been on the screen."""

    def _body(self, width: int, height: int) -> list[Row]:
        rows = self._rows(width)
        fits = len(rows) <= height
        room = height if fits else max(height - 1, 1)
        self._top = max(min(self._top, len(rows) - room), 0)
        below = max(len(rows) - self._top - room, 0)
        self.has_ended |= not below
        end = clip(f"… {below:,} more lines: press space" if below else "(end)", width, "yellow")
        return rows[self._top : self._top + room] + [end] * (not fits)

    def until(self, wanted: Collection[str], title: str, keys: str) -> Key:
        while True:
            if (key := self._frame.show(title, self._body, f"space,b:page {keys} q:back")) is None:
                continue
            if key.name in (*wanted, *BACK):
                return key
            self._top += STEPS.get(key.name, 0) + _PAGES.get(key.name, 0) * max(self._frame.height - 2, 1)


class Files:
    """One action's files. Each screen returns the key that has ended it."""

    def __init__(self, frame: Frame, home: Home, row: actions.Row, left_out: set[str]) -> None:
        self._frame, self._home, self._row, self._left_out = frame, home, row, left_out

    def _toggle(self, node: inbox.Node, key: Key) -> None:
        if not key.alone:
            return
        if node.leave_out is None:
            self._frame.message = Row("That cannot be left out by itself.", "yellow")
        elif node.leave_out not in self._left_out and screens.is_left_out(node, self._left_out):
            self._frame.message = Row("A folder above it is left out.", "yellow")
        else:
            self._left_out ^= {node.leave_out}

    def _diff(self, node: inbox.Node, title: str, more: Collection[str] = ()) -> Key:
        page = inbox.file_diff(self._home, self._row, node.key)
        pager, keys = Pager(self._frame, partial(screens.diff, page)), "n,p:file " * bool(more)
        while True:
            state = "left out" if screens.is_left_out(node, self._left_out) else "LOST" * node.lost
            heading = f"{title}  {node.change} +{page.added:,} -{page.removed:,}  {state}"
            key = pager.until(("x", *more, *ANSWERS), heading, f"{keys}x:leave-out a:approve r:reject")
            if key.name != "x":
                return key
            self._toggle(node, key)

    def diffs(self) -> Key | None:
        at, moves = 0, {"n": 1, "right": 1, "p": -1, "left": -1}
        while (found := inbox.all_files(self._home, self._row, at, 1)).entries:
            key = self._diff(found.entries[0], f"File {at + 1:,} of {found.total:,}", moves)
            if key.name not in moves:
                return key
            at = max(min(at + moves[key.name], found.total - 1), 0)
        self._frame.message = Row("It changes no file's content.")
        return None

    def browse(self, folder: inbox.Node | None = None) -> Key:
        tree = inbox.tree(self._home, self._row, folder.key if folder else "", limit=1 << 40)
        nodes, at = tree.entries, 0
        title = f"{screens.describe_counts(tree.counts)} in {folder.path if folder else '.'}"

        def body(width: int, height: int) -> list[Row]:
            shown = nodes[at - at % height :][:height]
            return [
                screens.entry(one, one.name, self._left_out, width, chosen=one is nodes[at]) for one in shown
            ]

        while True:
            keys = "j,k:move enter:open left:up x:leave-out a:approve q:back"
            if (key := self._frame.show(title, body, keys)) is None:
                continue
            if key.name in (*BACK, *ANSWERS, "left", "backspace") or not nodes:
                return key
            node = nodes[at]
            if key.name == "x":
                self._toggle(node, key)
            elif key.name in ("enter", "right") and node.opens:
                if (last := self.browse(node)).name in (*BACK, *ANSWERS):
                    return last
            elif key.name in ("enter", "right", "d") and node.has_diff:
                last = self._diff(node, "File")
                if last.name in ANSWERS:
                    return last
            step = STEPS.get(key.name, 0) + _PAGES.get(key.name, 0) * self._frame.height
            at = max(min(at + step, len(nodes) - 1), 0)
