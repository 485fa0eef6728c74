"""The diff of an action's files, with secrets masked."""

import difflib
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from interlock.formats.secrets import conceal, scrub
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.judge import is_worth_a_diff, relative
from interlock.model.change import Change, name_of
from interlock.sandbox.git.layout import owners_among
from interlock.sandbox.machine import RealFiles
from interlock.sandbox.stage.journal import landed_manifest
from interlock.sandbox.stage.stage import small_content

_MOST_BYTES = 2 << 20
_MOST_COMPARED_LINES = 5000
"""Matching lines can take quadratic time. A longer stretch is shown as replaced whole."""
_SECRET_FILES = (
    ".env",
    ".env.*",
    "*.env",
    ".envrc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    "*.pem",
    "*.key",
    "id_rsa*",
    "id_ed25519*",
    "id_ecdsa*",
    "credentials",
    "credentials.json",
    "secrets.json",
    "secrets.toml",
    "secrets.y*ml",
    "*.tfvars",
)
_NAME = re.compile(r"""\s*(export\s+)?["']?[A-Za-z_][\w.-]{0,40}["']?\s*[=:](?=[^=]*[^=\s])""")


def diff(home: Home, row: Row, *, reveal: bool = False) -> Iterator[str]:
    if row.kept is None:
        return
    stage = home.stage(row.id)
    landed = row.landing is not None
    manifest = landed_manifest(stage) if landed else stage.manifest()
    old_root, new_root = (stage.undo_store(), "") if landed else ("", stage.tree)
    excerpts, owners = stage.excerpts(), owners_among(manifest)
    changes = [change for change in manifest.changes if is_worth_a_diff(change, owners.get(change.path))]
    names = (name for name in RealFiles().listdir(row.workspace) if _holds_secrets(name))
    linked = {os.path.realpath(f"{row.workspace}/{name}") for name in names}
    # What is lost matters most, and a long diff is cut short.
    for change in sorted(changes, key=lambda change: change.before is None):
        old, new = excerpts.get(change.path, (None, None))
        old = small_content(old_root + change.path, change.before, _MOST_BYTES) if old is None else old
        new = small_content(new_root + change.path, change.after, _MOST_BYTES) if new is None else new
        secret = change.path in linked or _holds_secrets(name_of(change.path))
        name = relative(change.path, row.workspace)
        yield from map(conceal, _file_diff(change, name, old, new, reveal=reveal, secret=secret))


def _holds_secrets(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _SECRET_FILES) and not name.endswith(
        (".example", ".pub")
    )


def _file_diff(
    change: Change, name: str, old: bytes | None, new: bytes | None, *, reveal: bool, secret: bool
) -> Iterator[str]:
    before, after = (
        entry if entry and entry.kind != "folder" else None for entry in (change.before, change.after)
    )
    yield f"diff {name}"
    if before and after and (before.kind, before.mode) != (after.kind, after.mode):
        yield f"{before.kind} {before.mode:o} becomes {after.kind} {after.mode:o}"
    elif (only := before or after) and not (before and after) and only.kind != "file":
        yield f"{'deleted' if before else 'new'} {only.kind}"
    if change.keeps_content:
        return
    sizes = f"{before.size if before else 0:,} bytes before, {after.size if after else 0:,} after"
    if (before and old is None) or (after and new is None):
        yield f"too large to show, or no longer kept: {sizes}"
        return
    if b"\0" in (old or b"") or b"\0" in (new or b""):
        yield f"binary: {sizes}"
        return
    yield f"--- {'a/' + name if before else '/dev/null'}"
    yield f"+++ {'b/' + name if after else '/dev/null'}"
    for hunk in _hunks(_lines(old), _lines(new)):
        yield hunk[0]
        if reveal:
            yield from hunk[1:]
        elif secret:
            yield from (line[0] + _mask_value(line[1:]) for line in hunk[1:])
        else:
            yield from scrub("\n".join(hunk[1:])).split("\n")


def _lines(content: bytes | None) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", (content or b"").decode(errors="surrogateescape"))


def _hunks(old: list[str], new: list[str]) -> Iterator[list[str]]:
    pairs = list(zip(old, new, strict=False))
    start = next((number for number, (one, other) in enumerate(pairs) if one != other), len(pairs))
    tails = zip(reversed(old[start:]), reversed(new[start:]), strict=False)
    end = next((number for number, (one, other) in enumerate(tails) if one != other), len(pairs) - start)
    start, end = max(start - 3, 0), max(end - 3, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    groups = [[("replace", 0, len(old), 0, len(new))]]
    if min(len(old), len(new)) <= _MOST_COMPARED_LINES:
        groups = [list(group) for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()]
    for group in groups:
        spans = ((group[0][1], group[-1][2]), (group[0][3], group[-1][4]))
        ranges = [f"{start + first + (last > first)},{last - first}" for first, last in spans]
        hunk = [f"@@ -{ranges[0]} +{ranges[1]} @@"]
        for tag, old_first, old_last, new_first, new_last in group:
            sides = [("-", old[old_first:old_last]), ("+", new[new_first:new_last])]
            for sign, lines in [(" ", sides[0][1])] if tag == "equal" else sides:
                for line in lines:
                    hunk += [sign + line[:-1]] if line.endswith("\n") else [sign + line, "\\"]
        yield [line if line != "\\" else "\\ No newline at end of file" for line in hunk]


def _mask_value(line: str) -> str:
    if not line.strip() or line == " No newline at end of file":
        return line
    name = _NAME.match(line)
    return f"{name.group() if name else ''}[masked]"
