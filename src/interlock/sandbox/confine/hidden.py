"""Finds the credentials on this machine."""

import glob
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from interlock.formats.credential_paths import FOR_ROOT, IN_BASE_FOLDERS, IN_HOME, MOVED_BY


def usual_paths(homes: Iterable[str], environment: Mapping[str, str]) -> Iterator[str]:
    """The usual credential paths that exist on this machine."""
    places = [(home, IN_HOME) for home in homes]
    for (variable, default), names in IN_BASE_FOLDERS.items():
        bases = {f"{home}/{default}" for home in homes} | {environment.get(variable, "")}
        places += [(base, names.split()) for base in bases if os.path.isabs(base) and os.path.isdir(base)]
    paths = [f"{folder}/{name}" for folder, names in places for name in names]
    for variable, name in MOVED_BY.items():
        values = environment.get(variable, "").split(":")
        paths += [os.path.join(value, name) for value in values if os.path.isabs(value)]
    with suppress(OSError):
        tickets = f"krb5cc_{os.geteuid()}"
        paths += [f"/tmp/{name}" for name in os.listdir("/tmp") if name.startswith(tickets)]
    for pattern in () if os.geteuid() else FOR_ROOT:
        paths += glob.glob(pattern)
    return (path.rstrip("/") for path in paths if os.access(path.rstrip("/"), os.F_OK))


def targets(path: str) -> Iterator[str]:
    """Where the content of `path` really lies. Dotfile managers fill such folders with links."""
    with suppress(OSError):
        mode = os.stat(path).st_mode
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            yield os.path.realpath(path)
        with os.scandir(path) as entries:
            yield from (os.path.realpath(each) for each in entries if each.is_symlink() and each.is_file())
