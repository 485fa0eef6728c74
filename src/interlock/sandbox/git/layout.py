"""Where git keeps what."""

import os
from collections.abc import Iterable, Mapping

from interlock.model.change import Change, is_folder, is_within, name_of, parent_of
from interlock.sandbox.stage.entries import read_entry, read_file
from interlock.sandbox.stage.stage import Manifest

_MOST_POINTER_BYTES = 8192


def read_small(path: str, limit: int = _MOST_POINTER_BYTES) -> bytes:
    """A regular file's content, or nothing. A command may have left a pipe or a huge file there."""
    try:
        path = os.path.realpath(path)
        entry = read_entry(path)
        return read_file(path) if entry and entry.kind == "file" and entry.size <= limit else b""
    except OSError:
        return b""


def follow_pointer(content: bytes, folder: str) -> str:
    """The folder that a `.git`, `commondir` or `gitdir` file in `folder` points at."""
    text = os.fsdecode(content.removeprefix(b"gitdir: ").rstrip(b"\r\n")).replace("\0", "")
    return os.path.realpath(os.path.join(folder, text))


def git_dir_in(work_tree: str) -> str | None:
    marker = work_tree.rstrip("/") + "/.git"
    if os.path.isdir(marker):
        git_dir = os.path.realpath(marker)
    elif (pointer := read_small(marker)).startswith(b"gitdir: "):
        git_dir = follow_pointer(pointer, work_tree)
    else:
        return None
    return git_dir if os.path.isfile(f"{git_dir}/HEAD") else None


def enclosing_work_tree(folder: str) -> str | None:
    while git_dir_in(folder) is None:
        if folder == os.path.dirname(folder):
            return None
        folder = os.path.dirname(folder)
    return folder


def common_dir(git_dir: str) -> str:
    """Where the refs and objects are: elsewhere, for a linked worktree."""
    pointer = read_small(f"{git_dir}/commondir")
    return follow_pointer(pointer, git_dir) if pointer else git_dir


def outside_git_dir(workspace: str) -> str | None:
    """The git directory of a linked worktree or submodule, which belongs on the stage too.

    The workspace's `.git` file could point anywhere, so the directory must point back.
    """
    git_dir = git_dir_in(workspace)
    if git_dir is None or is_within(git_dir, workspace):
        return None
    common = common_dir(git_dir)
    if common != git_dir:
        back = follow_pointer(read_small(f"{git_dir}/gitdir"), git_dir)
        points_back = back == f"{workspace}/.git" and parent_of(git_dir) == f"{common}/worktrees"
    else:
        lines = (line.strip() for line in read_small(f"{git_dir}/config", 1 << 20).splitlines())
        values = (line.partition(b"=")[2].strip(b' "') for line in lines if line.startswith(b"worktree"))
        points_back = any(follow_pointer(value, git_dir) == workspace for value in values)
    return common if points_back and not is_within(workspace, common) else None


def find_git_dirs(changes: Iterable[Change], tree: str, roots: tuple[str, ...]) -> dict[str, str]:
    """For each changed path that is or lies in a git directory, the innermost one."""
    owners: dict[str, str] = {}
    for change in changes:
        path = change.path
        owner = owners.get(parent_of(path))
        if owner is None and not path.endswith(".git") and path not in roots[1:]:
            continue
        if is_folder(change.before) or is_folder(change.after):
            nested = owner is not None and path.startswith((f"{owner}/modules/", f"{owner}/worktrees/"))
            candidate = nested or (owner is None and path != roots[0])
            has_head = os.path.lexists(f"{path}/HEAD") or os.path.lexists(f"{tree}{path}/HEAD")
            if candidate and (has_head or name_of(path) == ".git"):
                owner = path
        if owner is not None:
            owners[path] = owner
    return owners


def owners_among(manifest: Manifest) -> dict[str, str]:
    """The same as `find_git_dirs`, from the git directories that it found earlier."""
    git_dirs = set(manifest.git_dirs)
    owners: dict[str, str] = {}
    for change in manifest.changes if git_dirs else ():
        if owner := change.path if change.path in git_dirs else owners.get(parent_of(change.path)):
            owners[change.path] = owner
    return owners


def by_git_dir(changes: Mapping[str, Change], owners: Mapping[str, str]) -> dict[str, dict[str, Change]]:
    """The changes in each git directory, by their names there."""
    found: dict[str, dict[str, Change]] = {}
    for path, git_dir in owners.items():
        if path != git_dir:
            found.setdefault(git_dir, {})[path[len(git_dir) + 1 :]] = changes[path]
    return found


def is_object(name: str) -> bool:
    """Whether a path within a git directory is in a content-addressed store."""
    return (name + "/").startswith(("objects/", "lfs/objects/"))


def is_ref_storage(name: str) -> bool:
    return name == "packed-refs" or name.startswith(("refs/", "reftable/"))
