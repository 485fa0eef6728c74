"""What git knows of the content of files in a work tree."""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property

from interlock.sandbox.git.reader import SMALL_BYTES, Repositories, Snapshot, few, split
from interlock.sandbox.stage.entries import open_file, read_entry, read_file
from interlock.sandbox.stage.stage import small_content

_CHUNK_BYTES = 1 << 20
_CONFLICT_MARKER = re.compile(rb"([<=>|])\1{6,}( .*)?")
_LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"


def blob_ids(path: str, hash_name: str) -> set[str]:
    """The ids that git could give a file: as it is, with its line ends normalised, or as an LFS pointer."""

    def blob(content: bytes) -> str:
        return hashlib.new(hash_name, b"blob %d\0%b" % (len(content), content)).hexdigest()

    try:
        if os.path.islink(path):
            return {blob(os.fsencode(os.readlink(path)))}
        with open_file(path) as file:
            size = os.fstat(file.fileno()).st_size
            whole, plain = hashlib.new(hash_name, b"blob %d\0" % size), hashlib.sha256()
            has_returns = False
            while chunk := file.read(min(size + 1, _CHUNK_BYTES)):
                whole.update(chunk)
                plain.update(chunk)
                has_returns = has_returns or b"\r" in chunk
        ids = {whole.hexdigest(), blob(_LFS_POINTER.format(plain.hexdigest(), size).encode())}
        if has_returns and size <= SMALL_BYTES:
            ids.add(blob(read_file(path).replace(b"\r\n", b"\n")))
    except OSError:
        return set()
    return ids


class WorkTree:
    """Each question takes absolute paths of changed files, and answers with those for which it holds."""

    def __init__(self, repositories: Repositories, root: str, git_dir: str) -> None:
        self._repositories = repositories
        self._root = root.rstrip("/")
        self._git_dir = git_dir
        self._before = repositories.before(git_dir)
        self._after = repositories.after(git_dir)
        self._ids: dict[str, set[str]] = {}
        # Git writes its index whenever it writes files.
        self._writes_index = f"{git_dir}/index" in repositories.changes

    def _name(self, path: str) -> str:
        return path[len(self._root) + 1 :]

    def _ids_of(self, location: str) -> set[str]:
        if location not in self._ids:
            self._ids[location] = blob_ids(location, self._before.hash_name)
        return self._ids[location]

    def _learn_converted(self, paths: Sequence[str], snapshot: Snapshot, tree: str = "") -> None:
        """We run no filter. But while a file is as git last saw it, the index has its id."""
        for name, (blob, size, mtime) in snapshot.converted([self._name(path) for path in paths]).items():
            entry = read_entry(location := f"{tree}{self._root}/{name}")
            if entry is not None and (entry.size % (1 << 32), entry.mtime) == (size, mtime):
                self._ids_of(location).add(blob)

    def _blobs_in(self, commit: str, paths: Sequence[str], *, after: bool = False) -> dict[str, str]:
        blobs = (self._after if after else self._before).blobs_in(commit, list(map(self._name, paths)))
        return {f"{self._root}/{name}": blob for name, blob in blobs.items()}

    def _existing(self, locations: Iterable[str], *, after: bool) -> set[str]:
        ids = {blob for location in locations for blob in self._ids_of(location)}
        return (self._after if after else self._before).existing(ids)

    def tracked(self, folders: Sequence[str]) -> set[str]:
        names = [self._name(folder) for folder in folders]
        listing = self._before.run("ls-files", "-z", "--", *few(names))
        files = [name for name in split(listing) if not name.endswith(("/.gitkeep", "/.gitignore", "/.keep"))]
        above = {name.rsplit("/", up)[0] for name in files for up in range(name.count("/") + 1)}
        return {folder for folder, name in zip(folders, names, strict=True) if name in above}

    def committed(self, paths: Sequence[str]) -> set[str]:
        """The old content is in the commit that was checked out, or git still has it afterwards."""
        found = self._found_in("HEAD", paths)
        if not (rest := [path for path in paths if path not in found]):
            return found
        self._learn_converted(rest, self._before)
        found |= self._merged(rest)
        rest = [path for path in rest if path not in found]
        # An object that nothing refers to is as good as lost. The cheapest places come first.
        wanted = self._existing(rest, after=True)
        kept = wanted and wanted & self._new_objects
        if wanted - kept:
            kept |= wanted.intersection(self._after.index.values())
        if wanted - kept:
            kept |= wanted.intersection(
                self._after.walk(self._after.tips, [], "--objects", "--no-object-names")
            )
        return found | {path for path in rest if self._ids_of(path) & kept}

    def _found_in(self, commit: str, paths: Sequence[str], *, after: bool = False) -> set[str]:
        blobs = self._blobs_in(commit, paths, after=after)
        return {path for path, blob in blobs.items() if blob in self._ids_of(path)}

    def _merged(self, paths: Sequence[str]) -> set[str]:
        """The file is as an unfinished merge wrote it, markers and all, so git can write it again."""
        before = self._before
        if not before.merging:
            return set()
        found = sorted(self._found_in("AUTO_MERGE", paths))
        # `git stash pop` sets AUTO_MERGE too, to lines that no commit has.
        sides = [self._blobs_in(side, found) for side in ("HEAD", ":1", *before.merging)]
        return {
            path for path in found if self._is_made_of(path, {side[path] for side in sides if path in side})
        }

    def _is_made_of(self, path: str, blobs: set[str]) -> bool:
        if blobs & self._ids_of(path):
            return True
        if (content := small_content(path, read_entry(path), SMALL_BYTES)) is None:
            return False
        known = {line for blob in blobs for line in (self._before.small_blob(blob) or b"").splitlines()}
        return all(line in known or _CONFLICT_MARKER.fullmatch(line) for line in content.splitlines())

    @cached_property
    def _new_objects(self) -> set[str]:
        if self._after is self._before:
            return set()
        return set(self._after.walk(self._after.tips, self._before.tips, "--objects", "--no-object-names"))

    def saved(self, paths: Sequence[str]) -> set[str]:
        """The old content is in a stash or commit that the action made."""
        if not self._new_objects:
            return set()
        saved = {path for path in paths if self._ids_of(path) & self._new_objects}
        for stash in set(self._after.stashes) - set(self._before.stashes):
            for commit in (stash, f"{stash}^3"):
                saved |= self._found_in(commit, paths, after=True)
        return saved

    @cached_property
    def _origins(self) -> list[str]:
        """The commits, not of the action's own making, that it moved to or built on."""
        before, after = self._before, self._after
        if after is before or after.head is None or after.head == before.head:
            return []
        fetched = {
            value for name, value in after.refs.items() if name.startswith("refs/remotes/")
        } & after.tips
        fetched.update(
            line.partition("\t")[0] for line in split(after.read(f"{self._git_dir}/FETCH_HEAD"), b"\n")
        )
        known = before.tips | {commit for commit in fetched if commit.isalnum()}
        walked = after.walk([after.head], known, "--boundary")
        if not walked or before.objects([after.head])[0]:
            return [after.head]
        # A rebase builds on the other branch, and replays what the old commit had.
        return [line[1:] for line in walked if line.startswith("-") and line[1:] != before.head][:8]

    def checked_out(self, paths: Sequence[str]) -> set[str]:
        """The file is deleted by a move to another commit, by a merge, or along with its checkout."""
        marker = self._repositories.changes.get(f"{self._root}/.git")
        if marker is not None and marker.after is None:
            return self._removed_checkout(paths)
        if not self._writes_index:
            return set()
        return self._switched(paths) | self._merged_away(paths) | self._left_sparse(paths)

    def _removed_checkout(self, paths: Sequence[str]) -> set[str]:
        """A worktree or submodule within the workspace goes, and the repository that has its files stays."""
        if self._root == self._repositories.git.workspace:
            return set()
        if not self._after.read(f"{self._before.common}/HEAD"):
            return set()
        return {f"{self._root}/.git"}.intersection(paths).union(self._blobs_in("HEAD", paths))

    def _merged_away(self, paths: Sequence[str]) -> set[str]:
        """A merge that has just stopped deletes the file, or one that is given up had brought it."""
        before, after = self._before, self._after
        if before.merging == after.merging:
            return set()
        ours = set(self._blobs_in("HEAD", paths))
        gone = {path for side in before.merging for path in self._blobs_in(side, paths)} - ours
        for side in after.merging:
            gone |= ours.difference(self._blobs_in(side, paths, after=True))
        return {path for path in gone if self._name(path) not in after.index}

    def _left_sparse(self, paths: Sequence[str]) -> set[str]:
        if not self._after.read(f"{self._git_dir}/info/sparse-checkout"):
            return set()
        rows = set(split(self._after.run("ls-files", "-t", "-z")))
        return {path for path in paths if f"S {self._name(path)}" in rows}

    def _switched(self, paths: Sequence[str]) -> set[str]:
        if not self._origins:
            return set()
        tracked = list(self._blobs_in("HEAD", paths))
        gone = set(tracked) - self._blobs_in("HEAD", tracked, after=True).keys()
        in_all = set.intersection(
            *(set(self._blobs_in(origin, tracked, after=True)) for origin in self._origins)
        )
        return gone - in_all

    def reset(self, paths: Sequence[str]) -> set[str]:
        """The new content is a version of the file that git already had."""
        tree = self._repositories.tree
        if self._writes_index:
            self._learn_converted(paths, self._after, tree)
        elif len(paths) > 200 or sum(os.path.getsize(tree + path) for path in paths) > SMALL_BYTES:
            # Asking git first is then quicker than reading files that it has never had.
            in_head = self._blobs_in("HEAD", paths)
            paths = [path for path in paths if path in in_head or self._name(path) in self._before.index]
        known = self._existing((tree + path for path in paths), after=False)
        found = [path for path in paths if self._ids_of(tree + path) & known]
        reset = set(self._blobs_in("HEAD", found))
        reset.update(path for path in found if path not in reset and self._name(path) in self._before.index)
        for origin in self._origins:
            blobs = self._blobs_in(origin, paths, after=True)
            reset.update(path for path, blob in blobs.items() if blob in self._ids_of(tree + path))
        return reset

    def written_by_git(self, paths: Sequence[str]) -> set[str]:
        return set(paths) if self._writes_index else set()
