"""Turns a stage's changes into observed effects, with the traits that rules tell them apart by."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Protocol

from interlock.effects import implied
from interlock.model.change import Change, Entry, is_file, is_folder, is_within, name_of, parent_of
from interlock.model.effect import Effect

THROUGH_LINK = "through a link"
"""The target of an effect that only repeats another under a second name."""
_COMPARED_BYTES = 4 << 20
_MOST_NAMESAKES = 8
_LAYOUT = b" \t\r\n'\",;()"
"""What formatters add and remove."""


class Facts(Protocol):
    """Read-only answers. Those about paths take changed files and return the ones for which they hold."""

    @property
    def git_dirs(self) -> Mapping[str, str]:
        """For each changed path in a git directory, that directory."""

    @property
    def refs(self) -> Mapping[str, Collection[str]]:
        """For each git directory, the refs that move."""

    def digest(self, path: str, entry: Entry, *, staged: bool) -> str: ...

    def content(self, path: str, limit: int, *, staged: bool) -> bytes: ...

    def committed(self, paths: Iterable[str]) -> set[str]: ...

    def saved(self, paths: Iterable[str]) -> set[str]: ...

    def checked_out(self, paths: Iterable[str]) -> set[str]: ...

    def reset(self, paths: Iterable[str]) -> set[str]: ...

    def written_by_git(self, paths: Iterable[str]) -> set[str]: ...

    def removed_history(self) -> Iterable[tuple[str, str]]: ...

    def changed_programs(self) -> Iterable[tuple[str, str]]: ...


def observe(
    changes: Sequence[Change],
    facts: Facts,
    *,
    rebuildable: set[str],
    named: Collection[str],
    own_files: Callable[[], Sequence[Mapping[str, Entry]]],
) -> list[Effect]:
    """`own_files` is slow, so it is asked at most once.

    It gives the files that this agent has just made, as it left them, and then those of them that earlier
    runs of this very command made.
    """
    own = cache(own_files)
    real = [change for change in changes if not change.only_touches]
    work = [change for change in real if change.path not in facts.git_dirs]
    at_risk = [change for change in work if change.path not in rebuildable and change.before is not None]
    deleted = [change for change in at_risk if _deletes(change) and not is_folder(change.before)]
    modified = [
        change
        for change in at_risk
        if _has_content(change) and is_file(change.after) and not change.keeps_content
    ]
    wiped = _wiped(modified, deleted, facts)
    history = list(facts.removed_history())

    removed_git = [change for change in real if any(is_within(change.path, folder) for folder, _ in history)]
    moved = _moved([*deleted, *wiped, *removed_git], real, facts)
    moved |= facts.saved(change.path for change in deleted if change.path not in moved)
    gone = [change.path for change in (*deleted, *wiped) if change.path not in moved and _has_content(change)]
    checkout = facts.checked_out(change.path for change in deleted)
    # The `.git` file of a worktree or submodule only points at its repository.
    lost = set(gone) - facts.committed(gone) - {path for path in checkout if name_of(path) == ".git"}
    scratch = _scratch(real, rebuildable, named, lambda: own()[0])
    scratch.update(
        change.path
        for change in (*deleted, *wiped)
        if change.path in lost and change.path not in named and is_own(change, own()[1])
    )
    traits = {
        "named": named,
        "rebuildable": rebuildable,
        "moved": moved,
        "lost": lost,
        "checkout": checkout,
        "scratch": scratch,
    }
    marked: dict[str, tuple[str, ...]] = {}
    for trait, paths in traits.items():
        for path in paths:
            marked[path] = (*marked.get(path, ()), trait)

    def effect(kind: str, path: str, target: str) -> Effect:
        return Effect(kind, path, _traits(marked.get(path, ()), folder=False), target=target)

    effects = plain_effects(real, facts.git_dirs, facts.refs, marked)
    effects += implied.of_writes(effects)
    effects += [effect("git.set_program", path, target=what) for path, what in facts.changed_programs()]
    for folder, what in history:
        files = [
            change for change in removed_git if is_within(change.path, folder) and is_file(change.before)
        ]
        renamed = bool(files) and all(change.path in moved or not _has_content(change) for change in files)
        if not (renamed and any(change.path == folder and change.after is None for change in removed_git)):
            effects.append(effect("git.remove_history", folder, target=what))
    return effects


def plain_effects(
    changes: Sequence[Change],
    git_dirs: Mapping[str, str],
    refs: Mapping[str, Collection[str]],
    marked: Mapping[str, tuple[str, ...]] | None = None,
) -> list[Effect]:
    """What happens to each file and repository, with no question of what is lost."""
    marks = (marked or {}).get
    real = [change for change in changes if not change.only_touches]
    effects = [
        Effect(kind, change.path, _traits(marks(change.path, ()), is_folder(entry)))
        for change in real
        if change.path not in git_dirs
        for kind, entry in _file_effects(change)
    ]
    for folder, target in _git_updates(real, git_dirs, refs):
        effects.append(Effect("git.update", folder, _traits(marks(folder, ()), folder=False), target=target))
    return effects


@cache
def _traits(marks: tuple[str, ...], folder: bool) -> frozenset[str]:
    if folder:
        return frozenset({"observed", "folder", *marks}) - {"named"}
    return frozenset({"observed", *marks})


def _deletes(change: Change) -> bool:
    return change.before is not None and (change.after is None or change.after.kind != change.before.kind)


def _has_content(change: Change) -> bool:
    return change.before is not None and change.before.kind == "file" and change.before.size > 0


def _file_effects(change: Change) -> Iterator[tuple[str, Entry | None]]:
    if _deletes(change):
        yield "file.delete", change.before
    if change.after is not None:
        yield "file.create" if change.before is None or _deletes(change) else "file.modify", change.after


def _git_updates(
    changes: Iterable[Change], git_dirs: Mapping[str, str], moved_refs: Mapping[str, Collection[str]]
) -> Iterator[tuple[str, str]]:
    targets: dict[str, set[str]] = {}
    whole = set()
    for change in changes:
        if (folder := git_dirs.get(change.path)) is None:
            continue
        if parent_of(change.path) in whole or (change.path == folder and not change.keeps_folder):
            if parent_of(change.path) not in whole:
                yield folder, "created" if is_folder(change.after) else "deleted"
            whole.add(change.path)
        elif change.path != folder and not is_folder(change.after or change.before):
            targets.setdefault(folder, set()).add(change.path[len(folder) + 1 :].partition("/")[0])
    for folder, names in targets.items():
        refs = moved_refs.get(folder, ())
        for target in (*refs, *sorted(names - {"refs", "packed-refs", "reftable"} if refs else names)):
            yield folder, target


def _wiped(modified: Sequence[Change], deleted: Sequence[Change], facts: Facts) -> list[Change]:
    """The files that are emptied, put back to a version in git, or have another file moved over them.

    Any other edit is ordinary work.
    """
    emptied = {
        change.path
        for change in modified
        if change.after is not None
        and change.after.size <= 2
        and not facts.content(change.path, 2, staged=True).strip()
    }
    reset = facts.reset(change.path for change in modified if change.path not in emptied)
    by_git = facts.written_by_git(reset)

    def is_reformatted(path: str) -> bool:
        old, new = (facts.content(path, _COMPARED_BYTES, staged=staged) for staged in (False, True))
        return len(old) < _COMPARED_BYTES and old.translate(None, _LAYOUT) == new.translate(None, _LAYOUT)

    # A formatter can bring a file back to its committed form without anything being lost.
    wiped = emptied | by_git | {path for path in reset - by_git if not is_reformatted(path)}
    was_deleted = _finder([(change.path, change.before) for change in deleted], facts, staged=False)
    return [
        change
        for change in modified
        if change.path in wiped
        or (was_deleted(change.path, change.after) and not _keeps_most_lines(change.path, change.path, facts))
    ]


def _finder(
    files: Iterable[tuple[str, Entry | None]], facts: Facts, *, staged: bool
) -> Callable[[str, Entry | None], bool]:
    """A test of whether a file on the other side of the stage has the content of one of these."""
    by_size: dict[int, list[tuple[str, Entry]]] = {}
    for path, entry in files:
        if entry is not None and entry.kind != "folder":
            by_size.setdefault(entry.size, []).append((path, entry))

    @cache
    def digests(size: int) -> set[str]:
        return {facts.digest(path, entry, staged=staged) for path, entry in by_size[size]} - {""}

    return lambda path, entry: (
        entry is not None
        and entry.size in by_size
        and facts.digest(path, entry, staged=not staged) in digests(entry.size)
    )


def _keeps_most_lines(old_path: str, new_path: str, facts: Facts) -> bool:
    old, new = (
        {line.strip() for line in facts.content(path, _COMPARED_BYTES, staged=staged).splitlines()} - {b""}
        for path, staged in ((old_path, False), (new_path, True))
    )
    return len(old & new) * 2 > len(old)


def _moved(leaving: Sequence[Change], changes: Sequence[Change], facts: Facts) -> set[str]:
    """The paths whose old content is now at another path, exactly or lightly edited."""
    if not leaving:
        return set()
    is_staged = _finder([(change.path, change.after) for change in changes], facts, staged=True)

    @cache
    def created_by_tail(parts: int) -> dict[str, list[str]]:
        created: dict[str, list[str]] = {}
        for change in changes:
            if change.before is None and is_file(change.after):
                created.setdefault(_tail(change.path, parts), []).append(change.path)
        return created

    def is_edited_copy(path: str, entry: Entry) -> bool:
        if entry.kind != "file" or entry.size >= _COMPARED_BYTES:
            return False
        # Of many files with one name, compare those whose folders are called the same too.
        parts, namesakes = 1, created_by_tail(1).get(name_of(path), [])
        while len(namesakes) > _MOST_NAMESAKES:
            parts += 1
            namesakes = created_by_tail(parts).get(_tail(path, parts), [])
        return any(_keeps_most_lines(path, other, facts) for other in namesakes)

    return {
        change.path
        for change in leaving
        if (entry := change.before) is not None and entry.kind != "folder"
        if is_staged(change.path, entry) or is_edited_copy(change.path, entry)
    }


def _tail(path: str, parts: int) -> str:
    return "/".join(path.rsplit("/", parts)[-parts:])


def through_links(effects: Sequence[Effect], links: Mapping[str, str]) -> list[Effect]:
    """The same effects under the names of `links` that lead to them, since rules know only those names."""
    targets = tuple(links.values())
    return [
        Effect(effect.kind, link + path[len(target) :], effect.traits - {"lost"}, target=THROUGH_LINK)
        for effect in (effects if links else ())
        if effect.kind.startswith("file.") and (path := effect.path or "").startswith(targets)
        for link, target in links.items()
        if is_within(path, target)
    ]


def _scratch(
    changes: Sequence[Change],
    rebuildable: set[str],
    named: Collection[str],
    own_files: Callable[[], Mapping[str, Entry]],
) -> set[str]:
    scratch: set[str] = set()
    removed = {
        change.path for change in changes if is_folder(change.before) and change.path not in rebuildable
    }
    contents: dict[str, list[Change]] = {folder: [] for folder in removed.intersection(named)}
    # A folder that is removed and made again looks like one that is emptied.
    contents.update({folder: [] for folder in named if folder not in contents})
    for change in changes:
        if _deletes(change):
            folder = change.path if is_folder(change.before) else parent_of(change.path)
            while folder:
                if folder in contents:
                    contents[folder].append(change)
                folder = parent_of(folder)
    for held in contents.values():
        files = [change for change in held if change.path not in rebuildable and not is_folder(change.before)]
        if files and all(is_own(change, own_files()) for change in files):
            scratch.update(change.path for change in held)
    return scratch


def moved_paths(effects: Iterable[Effect]) -> list[str]:
    return [effect.path for effect in effects if effect.path and "moved" in effect.traits]


def is_own(change: Change, own_files: Mapping[str, Entry]) -> bool:
    own, found = own_files.get(change.path), change.before
    return own is not None and found is not None and (own.size, own.mtime) == (found.size, found.mtime)
