"""What a stage would do to each path."""

from typing import Literal

from msgspec import Struct

EntryKind = Literal["file", "folder", "link", "special"]
OnConflict = Literal["hold", "replace", "skip"]


class Entry(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """What a path holds at one moment. Times are in nanoseconds."""

    kind: EntryKind
    mode: int
    size: int
    mtime: int
    ctime: int
    inode: int
    digest: str = ""
    """Of a file's content or a link's target. Empty where it has not been read."""


class Change(Struct, frozen=True, array_like=True, forbid_unknown_fields=True, gc=False):
    """One absolute path, before and after. A list of changes holds every folder above each path too."""

    path: str
    before: Entry | None
    after: Entry | None
    stale: bool = False
    """Someone else changed the path while the command ran, so `before` is not what the command saw."""
    on_conflict: OnConflict = "hold"
    """What to do if the path no longer holds `before`: `replace` is for what can be rebuilt."""

    @property
    def keeps_folder(self) -> bool:
        return is_folder(self.before) and is_folder(self.after)

    @property
    def keeps_content(self) -> bool:
        """Whether at most the mode and the times differ."""
        before, after = self.before, self.after
        if before is None or after is None or before.kind != after.kind:
            return False
        return before.kind in ("folder", "special") or (before.digest == after.digest != "")

    @property
    def only_touches(self) -> bool:
        """Whether at most the times differ."""
        return self.keeps_content and self.before.mode == self.after.mode  # type: ignore[union-attr]


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "folder"


def is_file(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == "file"


def parent_of(path: str) -> str:
    return path[: path.rindex("/")]


def name_of(path: str) -> str:
    return path[path.rindex("/") + 1 :]


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def in_tree_order(changes: "list[Change]") -> "list[Change]":
    """Sort so that each folder comes directly before all that it holds."""
    return sorted(changes, key=lambda change: change.path.replace("/", "\0"))
