"""Asks git about a repository, as it is or as a stage would leave it.

A repository's configuration can name programs (fsmonitor, filters, remote helpers), and we run
outside the sandbox. So git never sees the real directory. It gets a made-up one with our own
configuration, whose refs, logs and objects are links to the real or the staged ones.
"""

import hashlib
import math
import os
import re
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from interlock.model.change import Change, Entry, is_folder, name_of, parent_of
from interlock.model.errors import StageError
from interlock.sandbox.confine import find_program
from interlock.sandbox.git.layout import by_git_dir, common_dir, git_dir_in, read_small
from interlock.sandbox.stage.entries import read_entry
from interlock.sandbox.stage.stage import small_content

_SECONDS = 300
_MOST_BYTES = 256 << 20
SMALL_BYTES = 32 << 20
"""A larger file is compared only whole, and never line by line."""
_FEW_PATHS = 200
_FEW_IDS = 1000
_LISTED_PER_MISS = 10
_MERGING = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD", "REVERT_HEAD")
_AUTOSTASHES = ("MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash")
_INDEX_ROW = re.compile(
    rb"\d+ (\w+) 0\t([^\0]*)\0.*\n *mtime: (\d+):(\d+)\n.*\n.*\n *size: (\d+)\t",
)
_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}


class GitError(StageError):
    """Git could not answer, so nothing may be assumed to be safe in it."""


class Git:
    """The git program, and a scratch folder for its made-up directories."""

    def __init__(self, workspace: str, scratch: str, untrusted: str = "") -> None:
        """No program is taken from the workspace, or from `untrusted` if the workspace is a view of that."""
        self.workspace = workspace
        self._untrusted = untrusted or workspace
        self._scratch = scratch

    @cached_property
    def _program(self) -> str | None:
        return find_program("git", os.environ.get("PATH", "") + os.pathsep + os.defpath, self._untrusted)

    def new_folder(self) -> str:
        os.makedirs(self._scratch, exist_ok=True)
        return tempfile.mkdtemp(dir=self._scratch)

    def run(self, folder: str, words: Sequence[str], feed: bytes = b"") -> bytes:
        if self._program is None:
            raise GitError(
                "git is not installed", hint="Install git, so that Interlock can read the repository."
            )
        try:
            result = subprocess.run(
                [self._program, *words],
                cwd=folder,
                env={**_ENVIRONMENT, "GIT_DIR": folder},
                input=feed,
                capture_output=True,
                timeout=_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired as error:
            raise GitError(f"git {words[0]} did not finish in {_SECONDS} seconds") from error
        if result.returncode != 0:
            problem = result.stderr.decode(errors="replace").strip()
            raise GitError(f"git {words[0]} failed: {problem}", hint="Check the repository with `git fsck`.")
        return result.stdout

    def settings(self, content: bytes) -> list[tuple[str, str]]:
        """The keys and values of one configuration file. What it includes is not followed."""
        if not content:
            return []
        listing = self.run(
            self.new_folder(), ["config", "--file", "-", "--no-includes", "--null", "--list"], content
        )
        return [(key, value) for key, _, value in (item.partition("\n") for item in split(listing))]


def split(listing: bytes, separator: bytes = b"\0") -> list[str]:
    return [os.fsdecode(item) for item in listing.split(separator) if item]


def lines(items: Iterable[str], separator: bytes = b"\n") -> bytes:
    return b"".join(os.fsencode(item) + separator for item in items)


def few(names: Collection[str]) -> Collection[str]:
    """Paths to limit a listing to. Git tries each on every file, so with many it is quicker to list all."""
    return names if len(names) <= _FEW_PATHS else ()


class Snapshot:
    """A repository with `changes` laid over it. With none, the real one."""

    def __init__(
        self, git: Git, git_dir: str, changes: Mapping[str, Change] | None = None, tree: str = ""
    ) -> None:
        self._git = git
        self.git_dir = git_dir
        self.common = common_dir(git_dir)
        self._changes = changes or {}
        self._tree = tree
        config = self.read(f"{self.common}/config", 1 << 20).lower()
        self.hash_name = "sha256" if re.search(rb"objectformat\s*=\s*sha256", config) else "sha1"
        self.uses_reftable = bool(re.search(rb"refstorage\s*=\s*reftable", config))

    def locate(self, path: str) -> str | None:
        """Where the content of a path is to be found."""
        change = self._changes.get(path)
        if change is None:
            return path
        return self._tree + path if change.after is not None and change.after.kind == "file" else None

    def read(self, path: str, limit: int = _MOST_BYTES) -> bytes:
        location = self.locate(path)
        return read_small(location, limit) if location else b""

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {}
        for path in self._changes:
            children.setdefault(parent_of(path), []).append(name_of(path))
        return children

    def _link(self, path: str, link: str) -> None:
        pending = [(path, link)]
        while pending:
            path, link = pending.pop()
            change = self._changes.get(path)
            if change is not None and is_folder(change.after):
                os.mkdir(link)
                names = {*self._children.get(path, ()), *(os.listdir(path) if change.keeps_folder else ())}
                pending += [(f"{path}/{name}", f"{link}/{name}") for name in names]
            elif (location := self.locate(path)) and os.path.exists(location):
                os.symlink(location, link)

    @cached_property
    def _folder(self) -> str:
        folder = self._git.new_folder()
        config = (
            f"[core]\nrepositoryformatversion=1\nbare=true\n[extensions]\nobjectformat={self.hash_name}\n"
        )
        with open(f"{folder}/config", "w") as file:
            file.write(config + "refstorage=reftable\n" * self.uses_reftable)
        for name in ("refs", "packed-refs", "reftable", "shallow", "logs"):
            self._link(f"{self.common}/{name}", f"{folder}/{name}")
        if not os.path.lexists(f"{folder}/refs"):
            os.mkdir(f"{folder}/refs")
        self._link_objects(folder)
        if self.uses_reftable and self.git_dir != self.common:
            # A linked worktree has its HEAD in tables of its own.
            os.makedirs(folder := f"{folder}/worktrees/own")
            with open(f"{folder}/commondir", "w") as file:
                file.write("../..\n")
            self._link(f"{self.git_dir}/reftable", f"{folder}/reftable")
        with open(f"{folder}/HEAD", "wb") as head:
            head.write(self.read(f"{self.git_dir}/HEAD") or b"ref: refs/heads/none\n")
        for name in os.listdir(self.git_dir):
            if name.startswith("sharedindex."):
                os.symlink(f"{self.git_dir}/{name}", f"{folder}/{name}")
        for name in self._children.get(self.git_dir, ()):
            if name.startswith("sharedindex.") and not os.path.lexists(f"{folder}/{name}"):
                self._link(f"{self.git_dir}/{name}", f"{folder}/{name}")
        for name in ("index", "AUTO_MERGE", *_MERGING):
            self._link(f"{self.git_dir}/{name}", f"{folder}/{name}")
        return folder

    @cached_property
    def removes_objects(self) -> bool:
        store = f"{self.common}/objects"
        return any(
            path.startswith(store) and change.before and not change.only_touches and not change.keeps_folder
            for path, change in self._changes.items()
        )

    def _link_objects(self, folder: str) -> None:
        store = f"{self.common}/objects"
        if store not in self._changes or self.removes_objects:
            self._link(store, f"{folder}/objects")
            if not os.path.lexists(f"{folder}/objects"):
                os.mkdir(f"{folder}/objects")
            return
        # Objects were only added, so git can read the two stores side by side, however large they are.
        os.makedirs(f"{folder}/objects/info")
        os.symlink(store, f"{folder}/real")
        os.symlink(self._tree + store, f"{folder}/staged")
        with open(f"{folder}/objects/info/alternates", "w") as file:
            file.write("../real\n../staged\n")

    def run(self, *words: str, feed: bytes = b"") -> bytes:
        return self._git.run(self._folder, words, feed)

    @cached_property
    def refs(self) -> dict[str, str]:
        """Each ref's object id, or `ref: TARGET` for a symbolic one."""
        listing = self.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
        rows = (line.split(" ") for line in split(listing, b"\n"))
        return {name: f"ref: {target}" if target else value for name, value, target in rows}

    def objects(self, names: Sequence[str]) -> list[str | None]:
        """The id of each object, named as `ID`, `HEAD` or `COMMIT:PATH`, or None where there is none."""
        # Git reads one name a line. A path with a line break is not found, which errs towards a hold.
        asked = [name if "\n" not in name and not name.endswith("\r") else "-" for name in names]
        if not asked:
            return []
        answers = self.run("cat-file", "--batch-check=%(objectname)", "--buffer", feed=lines(asked))
        return [None if " " in answer else answer for answer in split(answers, b"\n")]

    def existing(self, ids: Collection[str]) -> set[str]:
        """Git looks for new packs after each id that it lacks, so with many it is quicker to list all."""
        if len(ids) > _FEW_IDS and self._object_count < _LISTED_PER_MISS * len(ids):
            listing = self.run(
                "cat-file", "--batch-all-objects", "--unordered", "--batch-check=%(objectname)"
            )
            return set(ids).intersection(split(listing, b"\n"))
        return set(filter(None, self.objects(sorted(ids))))

    @cached_property
    def _object_count(self) -> float:
        """Git does not count those that it borrows."""
        counts = dict(line.split(": ", 1) for line in split(self.run("count-objects", "-v"), b"\n"))
        return math.inf if "alternate" in counts else int(counts["count"]) + int(counts["in-pack"])

    def blobs_in(self, commit: str, names: Sequence[str]) -> dict[str, str]:
        """The ids of those files that a commit has, or a side of the index such as `:1`."""
        if len(names) <= _FEW_PATHS or commit.startswith(":"):
            blobs = self.objects([f"{commit}:{name}" for name in names])
            return {name: blob for name, blob in zip(names, blobs, strict=True) if blob}
        # Git would read each folder again for every path in it.
        if not self.objects([commit])[0]:
            return {}
        wanted = set(names)
        rows = (item.partition("\t") for item in split(self.run("ls-tree", "-r", "-z", commit)))
        return {name: facts.split(" ")[2] for facts, _, name in rows if name in wanted}

    def small_blob(self, blob: str) -> bytes | None:
        is_small = int(self.run("cat-file", "-s", blob)) <= SMALL_BYTES
        return self.run("cat-file", "blob", blob) if is_small else None

    @cached_property
    def head(self) -> str | None:
        return self.objects(["HEAD"])[0]

    @cached_property
    def merging(self) -> list[str]:
        """The commits that an unfinished merge, cherry-pick, rebase or revert brings in."""
        if not self.uses_reftable and not any(self.read(f"{self.git_dir}/{name}") for name in _MERGING):
            return []
        return list(filter(None, self.objects([name + "^" * (name == "REVERT_HEAD") for name in _MERGING])))

    @cached_property
    def stashes(self) -> dict[str, str]:
        """What each stash is called, by its commit. `--autostash` keeps one outside the list."""
        commits = []
        if "refs/stash" in self.refs:
            commits = split(self.run("rev-list", "--walk-reflogs", "refs/stash", "--"), b"\n")
            commits = commits or [self.refs["refs/stash"]]
        stashes = {commit: f"stash@{{{number}}}" for number, commit in enumerate(commits)}
        for name in _AUTOSTASHES:
            if (commit := self.read(f"{self.git_dir}/{name}", 100).strip()).isalnum():
                stashes.setdefault(commit.decode(), "the autostash")
        return stashes

    @cached_property
    def tips(self) -> set[str]:
        """Everything that keeps history alive, short of the reflogs."""
        values = {value for value in self.refs.values() if not value.startswith("ref: ")}
        return values | set(self.stashes) | ({self.head} if self.head else set())

    def walk(self, tips: Iterable[str], without: Iterable[str], *options: str) -> list[str]:
        feed = lines([*tips, *(f"^{tip}" for tip in without)])
        return split(self.run("rev-list", "--ignore-missing", *options, "--stdin", feed=feed), b"\n")

    @cached_property
    def index(self) -> dict[str, str]:
        """The object id of each path in the index."""
        rows = (item.partition("\t") for item in split(self.run("ls-files", "--stage", "-z")))
        return {path: facts.split(" ")[1] for facts, _, path in rows}

    def converted(self, names: Sequence[str]) -> dict[str, tuple[str, int, int]]:
        """For those files that pass through a filter, the index's object id, size and time in nanoseconds."""
        attributes = ("filter", "ident", "working-tree-encoding")
        rows = self.run("check-attr", "--cached", "-z", "--stdin", *attributes, feed=lines(names, b"\0"))
        words = rows.split(b"\0")
        filtered = {
            os.fsdecode(name)
            for name, value in zip(words[::3], words[2::3], strict=False)
            if value not in (b"unspecified", b"unset")
        }
        if not filtered:
            return {}
        listing = self.run("ls-files", "--stage", "--debug", "-z", "--", *few(filtered))
        return {
            os.fsdecode(name): (blob.decode(), int(size), int(seconds) * 10**9 + int(rest))
            for blob, name, seconds, rest, size in _INDEX_ROW.findall(listing)
            if os.fsdecode(name) in filtered
        }

    def index_digest(self) -> str:
        """Of what the index says, leaving out the file times that any `git status` refreshes."""
        return "index:" + hashlib.sha256(self.run("ls-files", "--stage", "-v", "-z")).hexdigest()

    def with_index(self, content: bytes) -> "Snapshot":
        snapshot = Snapshot(self._git, self.git_dir, self._changes, self._tree)
        if os.path.lexists(path := f"{snapshot._folder}/index"):
            os.unlink(path)
        with open(path, "wb") as file:
            file.write(content)
        return snapshot


class Repositories:
    """Each repository that a stage touches, before and after it."""

    def __init__(self, git: Git, tree: str, changes: Iterable[Change], owners: Mapping[str, str]) -> None:
        self.git = git
        self.tree = tree
        self.owners = owners
        self.changes = {change.path: change for change in changes}
        self._git_changes = {path: self.changes[path] for path in owners}
        self._by_git_dir = by_git_dir(self.changes, owners)
        self._before: dict[str, Snapshot] = {}
        self._after: dict[str, Snapshot] = {}

    def before(self, git_dir: str) -> Snapshot:
        if git_dir not in self._before:
            self._before[git_dir] = Snapshot(self.git, git_dir)
        return self._before[git_dir]

    def after(self, git_dir: str) -> Snapshot:
        before = self.before(git_dir)
        if git_dir not in self.owners and before.common not in self.owners:
            return before
        if git_dir not in self._after:
            self._after[git_dir] = Snapshot(self.git, git_dir, self._git_changes, self.tree)
        return self._after[git_dir]

    def work_tree_of(self, git_dir: str) -> str:
        """The work tree in which a command most likely used this git directory."""
        own = git_dir_in(self.git.workspace)
        return self.git.workspace if own is not None and common_dir(own) == git_dir else parent_of(git_dir)

    def locate_after(self, path: str) -> tuple[str, Entry | None]:
        """Where to find what a path will hold, and what that is."""
        change = self.changes.get(path)
        return (path, read_entry(path)) if change is None else (self.tree + path, change.after)

    def content_after(self, path: str) -> bytes | None:
        return small_content(*self.locate_after(path), _MOST_BYTES)

    def lasting(self) -> list[str]:
        """The touched git directories that are repositories both before and after."""
        return [
            git_dir
            for git_dir in sorted(set(self.owners.values()))
            if self.changes[git_dir].keeps_folder
            and os.path.isfile(f"{git_dir}/HEAD")
            and self.after(git_dir).read(f"{git_dir}/HEAD")
        ]

    def within(self, git_dir: str) -> dict[str, Change]:
        """The changes in one git directory, by their names there."""
        return self._by_git_dir.get(git_dir, {})
