"""The files that an action changes: a tree read a folder at a time, and one file's diff."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote, unquote_to_bytes

from msgspec import Struct
from msgspec.structs import asdict, replace

from interlock.formats.secrets import REDACTED, scrub
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.reading.diff import FileDiff, Hunk, Sides
from interlock.gate.reading.explain import describe_effect
from interlock.gate.reading.history import Story, story
from interlock.gate.stages.judge import is_worth_a_diff, relative
from interlock.model.change import Change, EntryKind, is_folder, name_of, parent_of
from interlock.model.errors import UnknownActionError

if TYPE_CHECKING:
    from interlock.gate.inbox.picture import Picture

Verb = Literal["created", "modified", "deleted"]
_MOST_OF_GIT = 200
_TOP = ""


class Counts(Struct, gc=False):
    """A folder counts only if nothing in it does. What is in a git directory counts only as `git`."""

    created: int = 0
    modified: int = 0
    deleted: int = 0
    lost: int = 0
    git: int = 0


class Node(Struct, frozen=True, kw_only=True):
    """`key` names it in a query, and `leave_out` in an approval's `except`. `counts` include all below."""

    key: str
    path: str
    name: str
    kind: EntryKind
    change: Verb | None
    opens: bool
    has_diff: bool
    counts: Counts
    size: int
    lost: bool
    rules: list[str]
    rebuildable: bool
    git: bool
    leave_out: str | None


class RefMove(Struct, frozen=True):
    repository: str
    name: str
    old: str | None
    new: str | None
    leave_out: str | None


class Tree(Struct, frozen=True):
    """Unless `next` is null, give it as `offset` for more entries. Only the top has git's state."""

    entries: list[Node]
    total: int
    next: int | None
    counts: Counts
    refs: list[RefMove] = []
    more_refs: int = 0
    git: list[str] = []


class DiffPage(FileDiff, frozen=True, kw_only=True):
    """The counts are of the whole file's lines. Unless `next` is null, give it as `offset` for more."""

    added: int
    removed: int
    total: int
    next: int | None


class _Place(Struct, gc=False):
    """A path of the tree. Of two, the one with the lower `rank` is shown first."""

    change: Change
    counts: Counts
    rank: int
    below: "list[_Place]"


_LOST, _NAMED_BY_RULE, _REPLACED, _NEW, _NOISE = range(5)


def has_files(each: Story) -> bool:
    """Before a host's own edit, the copy that is kept for undo has no new side."""
    return each.row.kept is not None and each.outcome is not None


def _verb(change: Change) -> Verb | None:
    if change.only_touches:
        return None
    return "created" if change.before is None else "deleted" if change.after is None else "modified"


def _as_recorded(each: Story) -> Callable[[str], str]:
    """How the ledger spells a path."""
    is_scrubbed = REDACTED in str((each.outcome and each.outcome.details) or {})
    return lambda path: (scrub(path) if is_scrubbed else path).encode(errors="backslashreplace").decode()


class _Index:
    def __init__(self, home: Home, row: Row) -> None:
        each = story(home, row)
        self.sides = Sides(home.stage(row.id), row.workspace, landed=row.landing is not None)
        self._row, self._recorded, effects = row, _as_recorded(each), each.effects
        self._lost = {effect.path for effect in effects if "lost" in effect.traits}
        self._rules: dict[str | None, list[str]] = {}
        for match in each.matches:
            for path in {effect.path for effect in match.effects}:
                self._rules.setdefault(path, []).append(match.rule)
        moved = {name for moves in self.sides.manifest.refs.values() for name in moves}
        of_git = [each for each in effects if each.kind.startswith("git.") and each.target not in moved]
        of_git.sort(key=lambda effect: effect.kind == "git.update")
        self.git = [describe_effect(effect, row.workspace) for effect in of_git[:_MOST_OF_GIT]]
        self.git += [f"and {len(of_git) - _MOST_OF_GIT:,} more"] * (len(of_git) > _MOST_OF_GIT)
        self.places = self._grow()

    def _grow(self) -> dict[str, _Place]:
        """From the leaves up, so that each folder is complete when it is added to its parent."""
        changes, workspace = self.sides.manifest.changes, self._row.workspace
        places = {change.path: _Place(change, Counts(), _NOISE, []) for change in changes}
        top = _Place(Change(workspace, None, None), Counts(), _NOISE, [])
        for change in reversed(changes):
            path, place = change.path, places[change.path]
            if (verb := _verb(change)) is None and not place.below:
                del places[path]
                continue
            self._weigh(place, verb)
            parent = places.get(parent_of(path), top)
            parent.below += place.below if path == workspace and verb is None else [place]
            parent.rank, total, counts = min(parent.rank, place.rank), parent.counts, place.counts
            total.created += counts.created
            total.modified += counts.modified
            total.deleted += counts.deleted
            total.lost += counts.lost
            total.git += counts.git
        return places | {_TOP: top}

    def _weigh(self, place: _Place, verb: Verb | None) -> None:
        change, counts = place.change, place.counts
        recorded, owner = self._recorded(change.path), self.sides.owners.get(change.path)
        if verb is not None and not place.below:
            setattr(counts, "git" if owner else verb, 1)
            if is_worth_a_diff(change, owner) or not (owner or change.on_conflict == "replace"):
                place.rank = _NEW if verb == "created" else _REPLACED
        if recorded in self._lost:
            counts.lost, place.rank = counts.lost + 1, _LOST
        elif recorded in self._rules:
            place.rank = min(place.rank, _NAMED_BY_RULE)

    @cached_property
    def files(self) -> list[_Place]:
        found = (place for place in self.places.values() if _has_diff(place.change))
        return sorted(found, key=lambda place: place.rank)

    def find(self, key: str) -> _Place:
        if (place := self.places.get(os.fsdecode(unquote_to_bytes(key)))) is None:
            raise UnknownActionError(
                f"{self._row.id[:12]} does not change that path", hint="Give a `key` from its tree."
            )
        return place

    def _leave_out(self, path: str) -> str | None:
        is_open = self._row.state in ("held", "committed", "partly-undone")
        return path if is_open and path not in self.sides.manifest.roots else None

    def node(self, place: _Place) -> Node:
        change, workspace = place.change, self._row.workspace
        path, entry, recorded = change.path, change.after or change.before, self._recorded(change.path)
        owner = self.sides.owners.get(path)
        # Git's other files depend on one another.
        stands_alone = owner in (None, path) or is_worth_a_diff(change, owner)
        return Node(
            key=quote(os.fsencode(path), safe=""),
            path=relative(path, workspace),
            name=relative(path, workspace) if path in self.sides.manifest.roots else name_of(path),
            kind=entry.kind if entry else "folder",
            change=_verb(change),
            opens=bool(place.below),
            has_diff=_has_diff(change),
            counts=place.counts,
            size=entry.size if entry and not is_folder(entry) else 0,
            lost=recorded in self._lost,
            rules=self._rules.get(recorded, []),
            rebuildable=change.on_conflict == "replace" and owner is None,
            git=owner is not None,
            leave_out=self._leave_out(path) if stands_alone else None,
        )

    def refs(self) -> Iterator[RefMove]:
        for folder, moves in self.sides.manifest.refs.items():
            repository = relative(folder, self._row.workspace)
            for name, (old, new) in moves.items():
                yield RefMove(repository, name, old, new, self._leave_out(f"{folder}/{name}"))


def _has_diff(change: Change) -> bool:
    return any(entry and entry.kind != "folder" for entry in (change.before, change.after))


# A row changes whenever its files move or go, and a large stage takes far longer to read than to page.
_index = lru_cache(maxsize=4)(_Index)


def tree(home: Home, row: Row, folder: str = _TOP, offset: int = 0, limit: int = 200) -> Tree:
    """The entries of the folder with this key, lost work first."""
    if picture := picture_of(home, row):
        return picture.tree(folder, offset, limit)
    if not has_files(story(home, row)):
        return Tree([], 0, None, Counts())
    index = _index(home, row)
    place = index.find(folder)
    below = sorted(place.below, key=lambda each: (each.rank, not each.below, each.change.path))
    return _page(index, place, below, offset, limit)


def all_files(home: Home, row: Row, offset: int = 0, limit: int = 200) -> Tree:
    """Every file at any depth, lost work first."""
    if picture := picture_of(home, row):
        return picture.tree(None, offset, limit)
    if not has_files(story(home, row)):
        return Tree([], 0, None, Counts())
    index = _index(home, row)
    return _page(index, index.find(_TOP), index.files, offset, limit)


def _page(index: _Index, folder: _Place, places: list[_Place], offset: int, limit: int) -> Tree:
    entries = [index.node(place) for place in places[offset : offset + limit]]
    more = offset + limit if offset + limit < len(places) else None
    if folder is not index.places[_TOP]:
        return Tree(entries, len(places), more, folder.counts)
    refs = sorted(index.refs(), key=lambda move: (move.new is not None, move.old is None))
    shown = refs[:_MOST_OF_GIT]
    return Tree(entries, len(places), more, folder.counts, shown, len(refs) - len(shown), index.git)


def file_diff(
    home: Home,
    row: Row,
    key: str,
    offset: int = 0,
    limit: int | None = None,
    hide: Callable[[str], str] = str,
) -> DiffPage:
    """Of the file with this key. `offset` and `limit` count the lines of its hunks."""
    if picture := picture_of(home, row):
        page = picture.diff(key)
        hunks, more = _cut(page.hunks, offset, limit)
        return replace(page, hunks=hunks, next=more)
    if not has_files(story(home, row)):
        raise UnknownActionError(f"no files of {row.id[:12]} are kept", hint="See `interlock show`.")
    index = _index(home, row)
    whole = index.sides.compare(index.find(key).change, hide=hide)
    signs = [line.sign for hunk in whole.hunks for line in hunk.lines]
    hunks, more = _cut(whole.hunks, offset, limit)
    masked = f"What looks like a secret is masked. `interlock show {row.id[:12]} --reveal` has the text."
    return DiffPage(
        **asdict(replace(whole, hunks=hunks, notes=whole.notes + [masked] * whole.masked)),
        added=signs.count("+"),
        removed=signs.count("-"),
        total=len(signs),
        next=more,
    )


def _cut(whole: list[Hunk], offset: int, limit: int | None) -> tuple[list[Hunk], int | None]:
    total = sum(len(hunk.lines) for hunk in whole)
    end = total if limit is None else offset + limit
    hunks, start = [], 0
    for hunk in whole:
        if lines := hunk.lines[max(offset - start, 0) : max(end - start, 0)]:
            hunks.append(Hunk(hunk.header, lines))
        start += len(hunk.lines)
    return hunks, end if end < total else None


def picture_of(home: Home, row: Row) -> "Picture | None":
    """In place of the files, if they are on a node."""
    if not row.node:
        return None
    from interlock.gate.inbox.picture import stored

    return stored(home, row)
