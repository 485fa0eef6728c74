"""Trims what commands keep outside the workspace: caches, /tmp, notes on it, and background output."""

import os
import stat
import time
from contextlib import suppress

from interlock.gate import actions
from interlock.gate.background import control
from interlock.gate.home import Home
from interlock.model.change import name_of
from interlock.sandbox.stage.disk import remove_tree
from interlock.store import Store, Transaction

_DAY_SECONDS = 24 * 3600


def trim(home: Home, oldest_ms: int, most_bytes: int | None) -> int:
    """Remove what was last used before `oldest_ms`, and of each kind the least recent past `most_bytes`.

    A workspace's caches go whole, since no tool expects half of its own. Returns how many items went.
    """
    last_use = {_key(home, workspace): when for workspace, when in actions.last_uses(home.store).items()}
    in_use, going = _in_use(home, home.store), []
    for kind in ("caches", "tmp", "scratch", "logs"):
        items = list_folder(f"{home.path}/{kind}")
        times = {item.path: last_use.get(item.name) or _changed_ms(item) for item in items}
        total = 0
        for path in sorted(times, key=lambda path: (name_of(path) not in in_use, -times[path])):
            # What is in /tmp may be someone's only copy, so it goes by age alone.
            is_measured = most_bytes is not None and kind != "tmp" and times[path] >= oldest_ms
            total += _size(path) if is_measured else 0
            if name_of(path) not in in_use and (
                times[path] < oldest_ms or (is_measured and total > (most_bytes or 0))
            ):
                going.append(path)

    def take_out(tx: Transaction) -> int:
        # No command can be admitted during a write, so none starts on a folder that is about to go.
        in_use = _in_use(home, tx)
        unused = [path for path in going if name_of(path) not in in_use]
        for path in unused:
            with suppress(FileNotFoundError):
                set_aside(home, path)
        return len(unused)

    count = home.store.write(take_out) if going else 0
    for item in list_folder(f"{home.path}/collected"):
        with suppress(OSError):  # Another process may be at it too.
            remove_tree(item.path)
    return count


def set_aside(home: Home, path: str) -> str:
    """Move something into a folder that is to be removed, if need be by the next `trim`."""
    os.makedirs(folder := f"{home.path}/collected/{os.urandom(8).hex()}", 0o700)
    os.rename(path, f"{folder}/{name_of(path)}")
    return folder


def is_time_to_measure(home: Home) -> bool:
    """Once a day, because caches hold very many files."""
    stamp = f"{home.path}/measured"
    with suppress(FileNotFoundError):
        if abs(time.time() - os.stat(stamp).st_mtime) < _DAY_SECONDS:
            return False
    with open(stamp, "w"):
        return True


def list_folder(folder: str) -> list[os.DirEntry[str]]:
    with suppress(FileNotFoundError):
        return list(os.scandir(folder))
    return []


def _key(home: Home, workspace: bytes) -> str:
    return name_of(home.folder_for("", os.fsdecode(workspace)))


def _in_use(home: Home, source: Store | Transaction) -> set[str]:
    """The names of the workspaces' folders, and of the logs."""
    names = set()
    for id, workspace in source.query("SELECT id, workspace FROM actions WHERE state = 'running'", ()):
        names |= {id, _key(home, workspace)}
    for job in control.jobs(home):
        names |= {job.id, name_of(job.folder)}
    return names


def _changed_ms(item: os.DirEntry[str]) -> int:
    with suppress(FileNotFoundError):
        return item.stat(follow_symlinks=False).st_mtime_ns // 1_000_000
    return 0


def _size(top: str) -> int:
    total, paths = 0, [top]
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                paths += (item.path for item in list_folder(path))
            else:
                total += status.st_blocks * 512 // status.st_nlink
    return total
