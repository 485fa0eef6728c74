"""The files of a node's action as its gateway shows them: scrubbed, and cut to a size that can be sent."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from interlock.formats.secret_marks import mark_for
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.inbox import files
from interlock.gate.inbox.files import Counts, DiffPage, Node, Tree
from interlock.gate.on_node import copies
from interlock.gate.reading.diff import DiffLine, Hunk, unified
from interlock.model.errors import UnknownActionError

_MOST_ENTRIES = 2000
_MOST_DIFFS = 300
_MOST_LINES = 2000
"""Of one file."""
_MOST_CHARACTERS = 1 << 20
_LINE_COST = 32
_FLAT = "*"


class Picture(Struct, frozen=True, forbid_unknown_fields=True):
    """By key. A key is a number here, since a path could not be scrubbed and still be found."""

    trees: dict[str, Tree] = {}
    diffs: dict[str, DiffPage] = {}
    is_whole: bool = True

    def tree(self, folder: str | None, offset: int, limit: int) -> Tree:
        """Without a folder, every file."""
        whole = self.trees.get(_FLAT if folder is None else folder, Tree([], 0, None, Counts()))
        more = offset + limit if offset + limit < len(whole.entries) else None
        return replace(whole, entries=whole.entries[offset : offset + limit], next=more)

    def diff(self, key: str) -> DiffPage:
        if key not in self.diffs:
            raise UnknownActionError("the node has not sent this diff", hint="Run `interlock show` there.")
        return self.diffs[key]

    def lines(self) -> Iterator[str]:
        """As `diff` gives them."""
        for node in self.tree(None, 0, _MOST_ENTRIES).entries:
            if node.key in self.diffs and not node.rebuildable and not node.git:
                yield from unified(self.diffs[node.key])


def stored(home: Home, row: Row) -> Picture | None:
    """None unless the action is a node's."""
    if copies.of(home, row) is None:
        return None
    ((data,),) = home.store.query("SELECT files FROM node_actions WHERE id = ?", (row.id,))
    return msgspec.json.decode(data, type=Picture) if data else Picture()


def take(home: Home, row: Row, scrub: Callable[[str], str], hide: Callable[[str], str]) -> Picture:
    """On the node. What matters most comes first, and so is never what is cut."""
    return _Camera(home, row, scrub, hide).take()


class _Camera:
    def __init__(self, home: Home, row: Row, scrub: Callable[[str], str], hide: Callable[[str], str]) -> None:
        self._home, self._row, self._scrub, self._hide = home, row, scrub, hide
        self._numbers: dict[str, str] = {"": ""}
        self._room, self._is_whole = _MOST_CHARACTERS, True

    def take(self) -> Picture:
        home, row = self._home, self._row
        flat, diffs = files.all_files(home, row, limit=_MOST_ENTRIES), {}
        for node in flat.entries[:_MOST_DIFFS]:
            if self._room > 0:
                diffs[self._number(node.key)] = self._diff(node)
        self._is_whole &= len(diffs) == flat.total
        trees, folders, room = {}, [""], _MOST_ENTRIES
        while folders and room > 0:
            tree = files.tree(home, row, key := folders.pop(0), limit=room)
            folders += [node.key for node in tree.entries if node.opens]
            trees[self._number(key)], room = self._tree(tree, diffs), room - len(tree.entries)
        return Picture(trees | {_FLAT: self._tree(flat, diffs)}, diffs, self._is_whole and not folders)

    def _number(self, key: str) -> str:
        return self._numbers.setdefault(key, str(len(self._numbers)))

    def _text(self, text: str) -> str:
        return self._scrub(text).encode(errors="surrogateescape").decode(errors="backslashreplace")

    def _exact(self, path: str | None) -> str | None:
        return path if path and self._text(path) == path else None

    def _tree(self, tree: Tree, diffs: dict[str, DiffPage]) -> Tree:
        text = self._text
        entries = [
            replace(
                node,
                key=self._number(node.key),
                path=text(node.path),
                name=text(node.name),
                has_diff=self._number(node.key) in diffs,
                leave_out=self._exact(node.leave_out),
            )
            for node in tree.entries
        ]
        refs = [
            replace(
                ref,
                repository=text(ref.repository),
                name=text(ref.name),
                old=ref.old and text(ref.old),
                new=ref.new and text(ref.new),
                leave_out=self._exact(ref.leave_out),
            )
            for ref in tree.refs
        ]
        return replace(tree, entries=entries, refs=refs, git=list(map(text, tree.git)))

    def _lines(self, lines: list[DiffLine]) -> list[DiffLine]:
        """Together, since a secret can span lines. If one does, each line that it has changed is hidden."""
        texts = self._text("\n".join(line.text for line in lines)).split("\n")
        if len(texts) != len(lines):
            unchanged = set(texts)
            texts = [line.text if line.text in unchanged else mark_for(line.text) for line in lines]
        return [replace(line, text=text) for line, text in zip(lines, texts, strict=True)]

    def _diff(self, node: Node) -> DiffPage:
        page = files.file_diff(self._home, self._row, node.key, limit=_MOST_LINES, hide=self._hide)
        hunks, shown = [], 0
        for hunk in page.hunks:
            lines = []
            for line in hunk.lines:
                self._room -= len(line.text) + _LINE_COST
                if self._room > 0:
                    lines.append(line)
            hunks += [Hunk(hunk.header, self._lines(lines))] if lines else []
            shown += len(lines)
        notes = list(map(self._text, page.notes))
        if shown < page.total:
            self._is_whole = False
            notes.append(f"{page.total - shown:,} more lines are shown only on the node.")
        return replace(page, path=self._text(page.path), hunks=hunks, notes=notes, total=shown, next=None)
