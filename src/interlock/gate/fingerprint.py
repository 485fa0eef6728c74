"""What an approval of a question covers."""

import hashlib
import os
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from interlock.gate.records import digest, pack_effects
from interlock.gate.running.versions import version_of_file
from interlock.model.action import Action
from interlock.model.decision import Decision
from interlock.model.effect import Effect


def fingerprint(action: Action, effects: Sequence[Effect], decision: Decision, files: Collection[str]) -> str:
    """What a retry has in common with the first try.

    The effects bring in the values of variables and globs. The rules are there because a person
    who answered one question has not answered another that the policy has gained since.
    One of the `files` that ends in `/` stands for all in that folder.
    """
    contents = {}
    for path in files:
        with suppress(OSError, ValueError):
            if path.endswith("/") and os.path.isdir(path):
                contents[path] = _version_of_folder(path)
            elif os.path.isfile(path):
                contents[path] = version_of_file(path)
    same = replace(action, nonce="", expires=0)
    return digest([same, pack_effects(effects), decision.rules, sorted(contents.items())])


def _version_of_folder(top: str) -> str:
    """Of all beneath it, but git's own files, which a mere `git status` changes."""
    version = hashlib.sha256()
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(set(folders) - {".git"})
        for name in sorted(folders + files):
            with suppress(OSError):
                status = os.lstat(path := os.path.join(folder, name))
                changed = 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns
                version.update(os.fsencode(f"{path}\0{status.st_ino} {changed}\0"))
    return version.hexdigest()
