"""The read-only copies in the home, each in a folder that is named by its skill's hash."""

import hashlib
import os
import stat
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import Final

import msgspec

from interlock.gate import actions
from interlock.gate.home import Home
from interlock.sandbox.stage.disk import remove_tree
from interlock.skills.library.pinned import DriftError, File, Pinned
from interlock.skills.library.tree import MOST_BYTES, Content

CLOCK_TICK_NS: Final = 20_000_000
"""Two writes that are closer than this can leave a file with the same times."""
_FOLDER_MODE: Final = 0o555
_CHUNK_BYTES: Final = 1 << 20
_MOST_STAMPS: Final = 4096
_stamps: dict[str, str] = {}
"""By folder, for copies that have been hashed since their pin's stamp went stale, as after a restore."""


def root(home: Home) -> str:
    return f"{home.path}/library"


def folders_of(paths: Collection[str]) -> set[str]:
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _mode(executable: bool) -> int:
    return 0o555 if executable else 0o444


def write(folder: str, contents: Mapping[str, Content]) -> None:
    folders = [folder, *(f"{folder}/{path}" for path in sorted(folders_of(contents)))]
    for path in folders:
        os.mkdir(path, 0o700)
    for path, content in contents.items():
        with open(f"{folder}/{path}", "xb") as file:
            file.write(content.data)
            os.fchmod(file.fileno(), _mode(content.executable))
    for path in folders:
        os.chmod(path, _FOLDER_MODE)


def drift(name: str, problem: str) -> DriftError:
    return DriftError(
        f"the skill {name} has drifted from its pin: {problem}",
        hint=f"Find out what changed it. Then add it again, or run `interlock skill remove {name}`.",
    )


def verify(pinned: Pinned, *, thorough: bool = False) -> None:
    """Raise `DriftError`, naming a file, unless the copy is as it was pinned."""
    stamp_of(pinned, () if thorough else (pinned.stamp, _stamps.get(pinned.folder, "")))


def stamp_of(pinned: Pinned, known: Collection[str] = ()) -> str:
    """Check the copy. Its bytes are not read if its stamp is `known`: no write leaves a ctime as it was."""
    settled = time.time_ns() - CLOCK_TICK_NS
    try:
        statuses = _statuses(pinned)
        marks = [(each.st_ino, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
        stamp = hashlib.sha256(msgspec.json.encode(marks)).hexdigest()
        if stamp in known:
            return stamp
        for path in pinned.files:
            read(pinned, path, 0)
    except OSError as error:
        where = os.path.relpath(error.filename or pinned.folder, pinned.folder)
        raise drift(
            pinned.name, f"{'its folder' if where == '.' else where} cannot be read: {error.strerror}"
        ) from None
    # A file system that counts whole seconds, or a file that was only just written, could hide a write.
    if not all(ctime < settled and ctime % 10**9 for _, _, ctime in marks):
        return ""
    if len(_stamps) >= _MOST_STAMPS:
        _stamps.clear()
    _stamps[pinned.folder] = stamp
    return stamp


def read(pinned: Pinned, path: str, most: int = MOST_BYTES) -> bytes:
    """Its first bytes, once all of them have been compared with the pin."""
    file = pinned.files[path]
    with open(
        os.open(f"{pinned.folder}/{path}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb"
    ) as opened:
        data = opened.read(min(most, file.size)) or b""
        digest, left = hashlib.sha256(data), file.size + 1 - len(data)
        while left and (chunk := opened.read(min(left, _CHUNK_BYTES))):
            digest.update(chunk)
            left -= len(chunk)
    if digest.hexdigest() != file.sha256:
        raise drift(pinned.name, f"{path} was changed")
    return data


def _statuses(pinned: Pinned) -> list[os.stat_result]:
    """Those of the files, in order, once all but their bytes is seen to be right."""
    folders = folders_of(pinned.files)
    found: dict[str, os.stat_result] = {}
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        with os.scandir(f"{pinned.folder}/{prefix}") as entries:
            for entry in entries:
                path = prefix + entry.name
                if path not in pinned.files and path not in folders:
                    raise drift(pinned.name, f"{path} was added")
                status = found[path] = entry.stat(follow_symlinks=False)
                if stat.S_IFMT(status.st_mode) != (stat.S_IFDIR if path in folders else stat.S_IFREG):
                    raise drift(pinned.name, f"{path} was replaced by another kind of file")
                if path in folders:
                    waiting.append(f"{path}/")
    # Files first: whoever changes one often has to open up its folder too, which says less.
    expected: dict[str, File | None] = {**pinned.files, **dict.fromkeys(folders)}
    for path, file in expected.items():
        if problem := _difference(found.get(path), file):
            raise drift(pinned.name, f"{path} {problem}")
    if problem := _difference(os.lstat(pinned.folder), None):
        raise drift(pinned.name, f"its folder {problem}")
    return [found[path] for path in pinned.files]


def _difference(status: os.stat_result | None, file: File | None) -> str | None:
    mode = _mode(file.executable) if file else _FOLDER_MODE
    if status is None:
        return "was removed"
    if file and status.st_size != file.size:
        return "was changed"
    if stat.S_IMODE(status.st_mode) != mode:
        return f"has the mode {stat.S_IMODE(status.st_mode):o}, not {mode:o}"
    return None


@contextmanager
def _locked(folder: str, *, alone: bool) -> Iterator[None]:
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def using(pinned: Pinned) -> Iterator[None]:
    """Verify the copy, and keep it from being collected meanwhile."""
    with ExitStack() as stack:
        with suppress(OSError):  # `verify` says what is wrong with it
            stack.enter_context(_locked(pinned.folder, alone=False))
        verify(pinned)
        yield


def sweep(home: Home, pinned: Collection[str]) -> None:
    """Remove all but the copies with these hashes, those in use, and those of unfinished actions."""
    names = os.listdir(root(home)) if os.path.isdir(root(home)) else []
    spare = [name for name in names if name not in pinned]
    if not spare:
        return
    rows = actions.select(home.store, "state IN ('asked', 'held', 'running')")
    unfinished = [row for row in rows if row.is_pending or row.state == "running"]
    records = [record for row in unfinished for record in home.ledger.of_action(row.id)[:1]]
    needed = msgspec.json.encode([(record.fields, record.details) for record in records])
    for name in spare:
        path = f"{root(home)}/{name}"
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif os.fsencode(name) not in needed:
            with suppress(BlockingIOError):
                if not os.access(path, os.R_OK):
                    os.chmod(path, _FOLDER_MODE)
                with _locked(path, alone=True):
                    remove_tree(path)
