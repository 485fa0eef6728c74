"""Finds the history that a stage removes."""

import os
import re
import time
from collections.abc import Iterator

from interlock.model.change import Change, is_file
from interlock.sandbox.git.content import blob_ids
from interlock.sandbox.git.layout import read_small
from interlock.sandbox.git.reader import SMALL_BYTES, GitError, Repositories, Snapshot, lines, split
from interlock.sandbox.stage.stage import RefMoves, small_content

_REFLOG_DAYS = 30
"""`git gc` keeps every reflog entry for at least this long."""


def removed_history(repositories: Repositories, refs: dict[str, RefMoves]) -> Iterator[tuple[str, str]]:
    """Yield each git directory with a description of what it loses."""
    lasting = repositories.lasting()
    for git_dir in sorted(set(repositories.owners.values())):
        if not os.path.isfile(f"{git_dir}/HEAD"):
            continue
        before = repositories.before(git_dir)
        try:
            if git_dir in lasting:
                yield from ((git_dir, loss) for loss in _lost_stashes(repositories, git_dir))
                if before.common == git_dir:
                    yield from (
                        (git_dir, loss) for loss in _losses(repositories, git_dir, refs.get(git_dir, {}))
                    )
            elif before.common == git_dir:
                yield git_dir, "the whole repository"
            elif (
                before.common in lasting
                and before.head
                and not _is_reachable(before.head, repositories.after(before.common))
            ):
                yield git_dir, "the commits of a worktree that is on no branch"
        except GitError as error:
            yield git_dir, f"possibly, since {error}"


def _losses(repositories: Repositories, git_dir: str, moves: RefMoves) -> Iterator[str]:
    before, after = repositories.before(git_dir), repositories.after(git_dir)
    within = repositories.within(git_dir)
    if after.removes_objects and _missing_objects(after) - _missing_objects(before):
        yield "objects that commits need"
    if any(name in ("refs", "objects") and not change.keeps_folder for name, change in within.items()):
        yield "the repository's own folders"
    for name, (old, new) in moves.items():
        if old is None or new is not None or old.startswith("ref: "):
            continue
        is_own = name.startswith(("refs/heads/", "refs/tags/", "refs/notes/"))
        if is_own and before.objects([old])[0] and not _is_reachable(old, after):
            kind = {"heads": "branch", "tags": "tag"}.get(name.split("/")[1], "ref")
            yield f"the unmerged {kind} {name.split('/', 2)[2]}"
    if "reftable" in within and after.uses_reftable:
        cut = {ref for ref, _, _ in _recent_reflog(before) - _recent_reflog(after)}
        for ref in sorted(cut.intersection(["HEAD", *after.refs])):
            yield f"the reflog of {ref.removeprefix('refs/heads/')}"
    for name, change in within.items():
        ref = name.removeprefix("logs/")
        if ref == name or not (ref == "HEAD" or ref.startswith("refs/heads/")):
            continue
        if _cuts_reflog(change, after) and (ref == "HEAD" or ref in after.refs):
            yield f"the reflog of {ref.removeprefix('refs/heads/')}"


def _lost_stashes(repositories: Repositories, git_dir: str) -> Iterator[str]:
    names = repositories.within(git_dir)
    if not any(name in ("reftable", "packed-refs") or name.lower().endswith("stash") for name in names):
        return
    before, after = repositories.before(git_dir), repositories.after(git_dir)
    for stash, name in before.stashes.items():
        # The list belongs to the whole repository, and each worktree has only its own autostash.
        if stash in after.stashes or (before.common != git_dir and name.startswith("stash@")):
            continue
        if not _is_applied(stash, before, after, repositories):
            yield name


def _recent_reflog(snapshot: Snapshot) -> set[tuple[str, ...]]:
    """The ref, time and commit of each entry, where the reflogs are not files."""
    branches = [name for name in snapshot.refs if name.startswith("refs/heads/")]
    if not (refs := ["HEAD"] * bool(snapshot.head) + branches):
        return set()
    listing = snapshot.run("log", "-g", "--date=unix", "--format=%gD %H", "--stdin", feed=lines(refs))
    entries = re.findall(r"(?m)^(\S+)@\{(\d+)\} (\w+)$", os.fsdecode(listing))
    return {entry for entry in entries if _is_recent(int(entry[1]))}


def _is_recent(seconds: int) -> bool:
    return seconds > time.time() - _REFLOG_DAYS * 86_400


def _is_reachable(commit: str, snapshot: Snapshot) -> bool:
    return bool(snapshot.objects([commit])[0]) and not snapshot.walk([commit], snapshot.tips, "--max-count=1")


def _missing_objects(snapshot: Snapshot) -> set[str]:
    # A partial clone lacks objects all along, so the caller compares two of these.
    found = snapshot.run("rev-list", "--all", "--indexed-objects", "--objects", "--quiet", "--missing=print")
    return set(split(found, b"\n"))


def _cuts_reflog(change: Change, after: Snapshot) -> bool:
    if not is_file(change.before) or change.keeps_content:
        return False
    old, new = read_small(change.path, 256 << 20), after.read(change.path)
    if new.startswith(old):
        return False
    if change.after is None:
        return True
    # Each line is `OLD NEW NAME <MAIL> TIME ZONE<tab>WHY`. Expiry may rewrite OLD.
    kept = {line.partition(b" ")[2] for line in new.splitlines()}
    for line in old.splitlines():
        stamp = line.partition(b"\t")[0].split(b" ")[-2:-1]
        recent = not (stamp and stamp[0].isdigit()) or _is_recent(int(stamp[0]))
        if recent and line.partition(b" ")[2] not in kept:
            return True
    return False


def _is_applied(stash: str, before: Snapshot, after: Snapshot, repositories: Repositories) -> bool:
    """Whether all that a stash adds is in the work tree or in a commit, as after `git stash pop`."""
    if _is_reachable(stash, after):
        return True
    # The second parent has what was staged, which matters where the file itself had been put back.
    sides = [[f"{stash}^", stash], [f"{stash}^", f"{stash}^2"]]
    if before.objects([f"{stash}^3"])[0]:
        sides.append(["--root", "--no-commit-id", f"{stash}^3"])
    edits: dict[str, str] = {}
    for side in sides:
        items = split(before.run("diff-tree", "-r", "-z", "--no-renames", *side))
        edits = dict(zip(items[1::2], items[::2], strict=True)) | edits
    work_tree, committed = repositories.work_tree_of(before.git_dir), after.blobs_in("HEAD", list(edits))
    for name, facts in edits.items():
        _, mode, base, blob, status = facts.split(" ")
        if status == "D" or mode == "160000" or committed.get(name) == blob:
            continue
        location, entry = repositories.locate_after(f"{work_tree}/{name}")
        if is_file(entry) and blob in blob_ids(location, before.hash_name):
            continue
        now = small_content(location, entry, SMALL_BYTES)
        stashed, old = before.small_blob(blob), b"" if status == "A" else before.small_blob(base)
        if now is None or stashed is None or old is None or not _has_edit(now, stashed, old):
            return False
    return True


def _has_edit(content: bytes, edited: bytes, base: bytes) -> bool:
    if content == edited:
        return True
    now, new, old = (set(text.splitlines()) for text in (content, edited, base))
    if added := new - old:
        return added <= now
    return content != base and now.isdisjoint(old - new)
