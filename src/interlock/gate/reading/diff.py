"""The diff of an action's files, with secrets masked."""

import difflib
import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from interlock.formats.secret_marks import warning_for
from interlock.formats.secrets import REDACTED, conceal, scrub
from interlock.gate.actions import Row
from interlock.gate.home import Home
from interlock.gate.stages.judge import is_worth_a_diff, relative
from interlock.model.change import Change, Entry, EntryKind, name_of
from interlock.sandbox.git.layout import owners_among
from interlock.sandbox.machine import RealFiles
from interlock.sandbox.stage.journal import landed_manifest
from interlock.sandbox.stage.stage import Stage, small_content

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
_NOT_SHOWN = {
    "binary": "binary",
    "too-large": "too large to show",
    "gone": "changed since, or no longer kept",
}
NO_NEWLINE = "\\ No newline at end of file"

Sign = Literal[" ", "+", "-"]
Content = Literal["text", "same", "binary", "too-large", "gone"]
_Step = tuple[str, int, int, int, int]
"""As difflib gives it: a tag, then a range of old lines and one of new lines."""


class DiffLine(Struct, frozen=True, gc=False):
    """`old` and `new` are its numbers. `newline` is false for a last line that has no end."""

    sign: Sign
    old: int | None
    new: int | None
    text: str
    newline: bool


class Hunk(Struct, frozen=True):
    header: str
    lines: list[DiffLine]


class Side(Struct, frozen=True):
    """`mode` is in octal."""

    kind: EntryKind
    mode: str
    size: int


class FileDiff(Struct, frozen=True):
    """Only `text` has hunks, and a link's text is its target. `notes` say what the hunks cannot."""

    path: str
    before: Side | None
    after: Side | None
    content: Content
    notes: list[str]
    hunks: list[Hunk] = []
    masked: bool = False


class Sides:
    """Both sides of the files that an action changes, whether or not it has landed."""

    def __init__(self, stage: Stage, workspace: str, *, landed: bool) -> None:
        self.workspace = workspace
        self.manifest = landed_manifest(stage) if landed else stage.manifest()
        self.owners = owners_among(self.manifest)
        self._roots = (stage.undo_store(), "") if landed else ("", stage.tree)
        self._excerpts = stage.excerpts()
        names = (name for name in RealFiles().listdir(workspace) if _holds_secrets(name))
        self._linked = {os.path.realpath(f"{workspace}/{name}") for name in names}

    def compare(self, change: Change, *, reveal: bool = False, hide: Callable[[str], str] = str) -> FileDiff:
        """`hide` masks more, line for line, before all else."""
        before, after = _side(change.before), _side(change.after)
        name, notes = relative(change.path, self.workspace), list(_besides_content(before, after))
        if change.keeps_content or not (before or after):
            return FileDiff(name, before, after, "same", notes)
        entries, excerpts = (change.before, change.after), self._excerpts.get(change.path, (None, None))
        old, new = (
            _content(root + change.path, entry) if excerpt is None else excerpt
            for root, entry, excerpt in zip(self._roots, entries, excerpts, strict=True)
        )
        sizes = before.size if before else 0, after.size if after else 0
        if old is None or new is None or b"\0" in old or b"\0" in new:
            content: Content = "too-large" if max(sizes) > _MOST_BYTES else "gone"
            content = content if old is None or new is None else "binary"
            note = f"{_NOT_SHOWN[content]}: {sizes[0]:,} bytes before, {sizes[1]:,} after"
            return FileDiff(name, before, after, content, [*notes, note])
        secret = change.path in self._linked or _holds_secrets(name_of(change.path))
        real = _lines(old), _lines(new)
        mask = conceal if reveal else _mask_values if secret else lambda text: scrub(hide(text))
        shown = [_masked(lines, mask) for lines in real]
        groups = _groups(*real)
        hunks = [_hunk(group, *shown) for group in groups]
        masked = shown != list(real) and hunks != [_hunk(group, *real) for group in groups]
        return FileDiff(name, before, after, "text", notes, hunks, masked)


def diff(home: Home, row: Row, *, reveal: bool = False) -> Iterator[str]:
    """As text that `patch` takes, without what can be rebuilt and git's own files."""
    if row.kept is None:
        return
    home.require_here(row.id)
    sides = Sides(home.stage(row.id), row.workspace, landed=row.landing is not None)
    changes = (each for each in sides.manifest.changes if is_worth_a_diff(each, sides.owners.get(each.path)))
    # What is lost matters most, and a long diff is cut short.
    for change in sorted(changes, key=lambda change: change.before is None):
        yield from map(conceal, unified(sides.compare(change, reveal=reveal)))


def unified(file: FileDiff) -> Iterator[str]:
    yield f"diff {file.path}"
    yield from file.notes
    if file.content == "text":
        yield f"--- {'a/' + file.path if file.before else '/dev/null'}"
        yield f"+++ {'b/' + file.path if file.after else '/dev/null'}"
    for hunk in file.hunks:
        yield hunk.header
        for line in hunk.lines:
            yield line.sign + line.text
            if not line.newline:
                yield NO_NEWLINE


def _holds_secrets(name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in _SECRET_FILES) and not name.endswith(
        (".example", ".pub")
    )


def _side(entry: Entry | None) -> Side | None:
    return Side(entry.kind, f"{entry.mode:o}", entry.size) if entry and entry.kind != "folder" else None


def _besides_content(before: Side | None, after: Side | None) -> Iterator[str]:
    if before and after:
        if (before.kind, before.mode) != (after.kind, after.mode):
            yield f"{before.kind} {before.mode} becomes {after.kind} {after.mode}"
        elif after.kind == "link":
            yield "link to another target"
    elif (only := before or after) and only.kind != "file":
        yield f"{'deleted' if before else 'new'} {only.kind}"
    elif after and int(after.mode, 8) & 0o7111:
        yield f"new file with mode {after.mode}"


def _content(path: str, entry: Entry | None) -> bytes | None:
    if entry is None or entry.kind in ("folder", "special"):
        return b""
    return small_content(path, entry, _MOST_BYTES)


def _lines(content: bytes) -> list[str]:
    return _split(content.decode(errors="surrogateescape"))


def _split(text: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _masked(lines: list[str], mask: Callable[[str], str]) -> list[str]:
    """Line for line. The whole file is masked, since a hunk can lie in the middle of a secret."""
    shown = _split(mask("".join(lines)))
    if len(shown) == len(lines):
        return shown
    # A secret of several lines has become one word.
    aligned, rest = [], shown[::-1]
    for line in lines:
        start, found, _ = rest[-1].partition(REDACTED) if rest else ("", "", "")
        is_its_own = line.startswith(start) if found else line == start
        aligned.append(rest.pop() if is_its_own else f"{REDACTED}\n")
    return aligned


def _mask_values(text: str) -> str:
    def mask(line: re.Match[str]) -> str:
        name = _NAME.match(line.group())
        if not (text := line.group().strip()):
            return line.group()
        value = re.sub(r"""^(["'])(.*)\1$""", r"\2", line.group()[name.end() if name else 0 :].strip())
        warning = (
            "" if text.startswith(("#", "-----")) and not re.search("[;&|`$]", text) else warning_for(value)
        )
        return f"{conceal(name.group()) if name else ''}[masked]{warning}"

    return re.sub(r"[^\n]+", mask, text)


def _groups(old: list[str], new: list[str]) -> list[list[_Step]]:
    if old == new:
        return []
    pairs = list(zip(old, new, strict=False))
    start = next((number for number, (one, other) in enumerate(pairs) if one != other), len(pairs))
    tails = zip(reversed(old[start:]), reversed(new[start:]), strict=False)
    end = next((number for number, (one, other) in enumerate(tails) if one != other), len(pairs) - start)
    start, end = max(start - 3, 0), max(end - 3, 0)
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if min(len(old), len(new)) > _MOST_COMPARED_LINES:
        return [[("replace", start, start + len(old), start, start + len(new))]]
    return [
        [(tag, start + a, start + b, start + c, start + d) for tag, a, b, c, d in group]
        for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes()
    ]


def _hunk(group: list[_Step], old: list[str], new: list[str]) -> Hunk:
    def line(sign: Sign, old_number: int | None, new_number: int | None, text: str) -> DiffLine:
        return DiffLine(sign, old_number, new_number, text.removesuffix("\n"), text.endswith("\n"))

    lines: list[DiffLine] = []
    for tag, old_first, old_last, new_first, new_last in group:
        if tag == "equal":
            shift = new_first - old_first
            lines += (line(" ", at + 1, at + shift + 1, old[at]) for at in range(old_first, old_last))
        else:
            lines += (line("-", at + 1, None, old[at]) for at in range(old_first, old_last))
            lines += (line("+", None, at + 1, new[at]) for at in range(new_first, new_last))
    spans = ((group[0][1], group[-1][2]), (group[0][3], group[-1][4]))
    ranges = [f"{first + (last > first)},{last - first}" for first, last in spans]
    return Hunk(f"@@ -{ranges[0]} +{ranges[1]} @@", lines)
