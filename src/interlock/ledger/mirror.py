"""A mirror: an export in a git repository, with the records in files that never change once full."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from interlock.formats import merkle
from interlock.formats.checkpoint import Checkpoint
from interlock.formats.secrets import scrub
from interlock.ledger import attestations, export, tree
from interlock.ledger.verify import follow_checkpoint, open_earlier, open_key
from interlock.model.errors import LedgerError, VerificationError
from interlock.store import Snapshot

_FILE_RECORDS = 4096
_PATHS = (".gitattributes", export.VKEY, export.CHECKPOINT, export.ATTESTATIONS, export.RECORD_FILES)
_ATTRIBUTES = b"* -text -filter -ident -working-tree-encoding\n"
"""The bytes are hashed, so no checkout may convert them."""
_SETTINGS = ("-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.fsync=committed")
_FOR_LOGINS = ("GIT_SSH", "GIT_ASKPASS", "GIT_SSL", "GIT_TERMINAL_PROMPT", "GIT_CONFIG_", "GIT_EXEC_PATH")
_BESIDE = (b".git", b".ds_store", b"readme", b"license", b"licence")
"""What a new repository may come with."""
_ELSEWHERE = "name a new folder, or a clone of an empty repository"


class Mirrored(NamedTuple):
    size: int
    added: int


class _Repository:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.is_bare = (folder / "objects").is_dir() and (folder / "HEAD").is_file()
        # In a hook, git's variables would lead to another repository.
        self._environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith(_FOR_LOGINS)
        }
        if not self.is_bare and not (folder / ".git").exists():
            folder.mkdir(parents=True, exist_ok=True)
            if any(folder.iterdir()):
                raise LedgerError(f"{folder} has files, and is not a git repository", hint=_ELSEWHERE)
            self.git("init", "--quiet", "--initial-branch=main")

    def git(
        self, *words: str, stdin: int = subprocess.DEVNULL, hint: str = "mend that, and try again"
    ) -> bytes:
        done = subprocess.run(
            ["git", *_SETTINGS, *words],
            stdin=stdin,
            capture_output=True,
            cwd=self.folder,
            env=self._environment,
        )
        if done.returncode:
            said = scrub(" ".join(done.stderr.decode(errors="replace").split()))[:500]
            raise LedgerError(f"`git {words[0]}` failed in {self.folder}: {said}", hint=hint)
        return done.stdout


def write_mirror(snapshot: Snapshot, folder: Path, *, push: bool) -> Mirrored:
    try:
        repository = _Repository(folder)
        branch = os.fsdecode(repository.git("symbolic-ref", "HEAD", hint="Check out a branch.").strip())
        mirrored = _commit(snapshot, repository, branch)
        if not repository.is_bare:
            paths = _PATHS if mirrored.size else _PATHS[:-1]
            repository.git("restore", "--source=HEAD", "--staged", "--worktree", "--", *paths)
        if push:
            hint = "The commit is made. Check the remote `origin`, pull what it has, and mirror again."
            repository.git("push", "--quiet", "origin", branch, hint=hint)
    except OSError as error:
        raise LedgerError(
            f"cannot mirror to {folder}: {error}", hint="It takes git, and a writable folder."
        ) from error
    return mirrored


def _commit(snapshot: Snapshot, repository: _Repository, branch: str) -> Mirrored:
    head = tree.require_head(snapshot)
    signed, keys = follow_checkpoint(head.checkpoint, open_key(head.vkey), "the ledger's checkpoint")
    parent = repository.git("for-each-ref", "--format=%(objectname)", branch).decode().strip()
    committed = repository.git("ls-tree", "--name-only", parent, "--", *_PATHS).split() if parent else []
    small = {
        _PATHS[0]: _ATTRIBUTES,
        export.VKEY: f"{keys.current.vkey}\n".encode(),
        export.CHECKPOINT: head.checkpoint,
        export.ATTESTATIONS: b"".join(attestations.lines(snapshot)),
    }
    size = 0
    if {name.encode() for name in small} <= set(committed):
        had = {name: repository.git("cat-file", "blob", f"{parent}:{name}") for name in small}
        if had == small:
            return Mirrored(signed.size, 0)
        earlier = open_earlier(had[export.CHECKPOINT], keys, f"the checkpoint in {repository.folder}")
        if not tree.extends(snapshot, earlier):
            raise VerificationError(
                f"the ledger does not extend its mirror in {repository.folder}: it went back, or forked",
                hint="Keep that mirror as evidence. After a deliberate restore, mirror to another folder.",
            )
        size = earlier.size
    elif committed or any(os.path.lexists(repository.folder / name) for name in _PATHS):
        raise LedgerError(f"{repository.folder} has files that a mirror would replace", hint=_ELSEWHERE)
    elif _is_project(repository, parent):
        raise LedgerError(f"{repository.folder} is a repository of other work", hint=_ELSEWHERE)
    message = f"{signed.size} records".encode()
    # The script is whole before git sees it, and git moves the branch only at its end, and only forwards.
    with tempfile.TemporaryFile(dir=repository.folder) as script:
        script.write(b"commit %b\ncommitter Interlock <> %d +0000\n" % (os.fsencode(branch), time.time()))
        script.write(_data(message) + f"from {parent}\n".encode() * bool(parent))
        for files in (small.items(), _record_files(snapshot, size - size % _FILE_RECORDS, signed)):
            script.writelines(f"M 644 inline {name}\n".encode() + _data(data) for name, data in files)
        script.write(b"done\n")
        script.seek(0)
        repository.git("fast-import", "--quiet", "--done", stdin=script.fileno())
    repository.git("gc", "--auto", "--quiet")
    return Mirrored(signed.size, signed.size - size)


def _is_project(repository: _Repository, parent: str) -> bool:
    """There `_ATTRIBUTES` would turn off its filters, and a push would publish its commits."""
    names = os.listdir(os.fsencode(repository.folder)) if not repository.is_bare else []
    names += repository.git("ls-tree", "--name-only", "-z", parent).split(b"\0")[:-1] if parent else []
    return any(not name.lower().startswith(_BESIDE) for name in names)


def _data(content: bytes) -> bytes:
    return b"data %d\n%b\n" % (len(content), content)


def _record_files(snapshot: Snapshot, start: int, signed: Checkpoint) -> Iterator[tuple[str, bytes]]:
    """Raises at the end unless they give the signed root: a changed record must not replace a good copy."""
    subtree = tree.subtrees(snapshot)
    levels = [level for level in reversed(range(start.bit_length())) if start >> level & 1]
    frontier = merkle.Frontier(start, (subtree(level, (start >> level) - 1) for level in levels))
    rows = snapshot.stream("SELECT record FROM ledger_records WHERE idx >= ? ORDER BY idx", (start,))
    while leaves := [tree.as_bytes(leaf) for (leaf,) in islice(rows, _FILE_RECORDS)]:
        yield f"{export.RECORD_FILES}/{frontier.size:012}.jsonl", b"\n".join([*leaves, b""])
        frontier.extend(list(map(merkle.leaf_hash, leaves)))
    if (frontier.size, frontier.root()) != (signed.size, signed.root):
        raise VerificationError(
            "the records do not give the signed root, so nothing was mirrored",
            hint="Run `interlock ledger verify` to find what was changed.",
        )
