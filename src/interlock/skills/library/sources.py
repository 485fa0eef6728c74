"""Finds the skills that `skill add` is pointed at: in a folder, a git repository or the starter library."""

import os
import posixpath
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from glob import glob
from typing import Final

from msgspec import Struct

from interlock.gate.place import Place
from interlock.skills.library import git, lineage
from interlock.skills.library.tree import is_skill
from interlock.skills.skill import SkillError

_STARTER: Final = os.path.join(os.path.dirname(os.path.dirname(__file__)), "starter")
_MARKER: Final = "skill.toml"
_DEPTHS: Final = ("*", "*/*")


class Found(Struct, frozen=True):
    folder: str
    name: str
    origin: str


@contextmanager
def found(
    place: Place, source: str, *, ref: str | None = None, inside: str = "", token: str | None = None
) -> Iterator[list[Found]]:
    """`inside` is a sub-folder. With a `ref`, a folder is read as a repository."""
    source = source.strip()
    inside = posixpath.normpath(inside).strip("/").removeprefix("./")
    inside = "" if inside == "." else inside
    if not git.is_url(source):
        if "#" in source and not os.path.lexists(os.path.join(place.cwd, source)):
            source, ref = _without_ref(source, ref)
        folder = os.path.abspath(os.path.join(place.cwd, source))
        if source.startswith("starter:") and not os.path.lexists(folder):
            if ref is not None or inside:
                raise SkillError("a starter skill has no ref and no sub-folder", hint="Give its name alone.")
            yield _starter(source.removeprefix("starter:"))
            return
        if not (source and os.path.isdir(folder)):
            shown = "that" if "@" in source else repr(source)  # a mistyped URL may hold a token
            hint = "Give a skill's folder, a git URL such as https://HOST/PATH#REF, or starter:NAME."
            raise SkillError(f"{shown} is not a folder", hint=hint)
        if ref is None and not _is_bare_repository(folder):
            yield _in_folder(os.path.normpath(f"{folder}/{inside}"))
            return
        source = folder
    elif "#" in source.rpartition("@")[2]:
        source, ref = _without_ref(source, ref)
    remote = git.remote(source, token)
    with tempfile.TemporaryDirectory(prefix="interlock-skill-") as scratch:
        os.mkdir(f"{scratch}/git")
        commit = git.Commit(remote, "HEAD" if ref is None else ref, f"{scratch}/git", place.environment)
        yield _in_commit(commit, remote.url, inside, scratch)


def elders_first(skills: list[Found]) -> list[Found]:
    """In an order in which each finds its ancestors pinned. What cannot be read is left for its own check."""
    from interlock.skills import reading

    parents: dict[str, tuple[str, ...]] = {each.name: () for each in skills}
    for each in skills if len(skills) > 1 else ():
        with suppress(SkillError):
            parents[each.name] = reading.read(each.folder, each.name).parents
    rank = {name: number for number, name in enumerate(lineage.elders_first(parents))}
    return sorted(skills, key=lambda each: rank[each.name])


def _without_ref(source: str, ref: str | None) -> tuple[str, str]:
    source, _, fragment = source.rpartition("#")
    if ref not in (None, fragment):
        raise SkillError("the URL and --ref name different refs", hint="Give only one.")
    return source, fragment


def _is_bare_repository(folder: str) -> bool:
    return all(os.path.exists(f"{folder}/{name}") for name in ("HEAD", "objects", "refs"))


def _outermost(markers: Iterable[str]) -> list[str]:
    """The folders of these files, but for those within another, which would be its fixtures."""
    folders = set(map(posixpath.dirname, markers))
    if "" in folders:
        return [""]
    return sorted(folder for folder in folders if posixpath.dirname(folder) not in folders)


def _below(folder: str) -> list[str]:
    return _outermost(path for depth in _DEPTHS for path in glob(f"{depth}/{_MARKER}", root_dir=folder))


def _in_folder(folder: str) -> list[Found]:
    is_one = is_skill(folder)
    folders = [folder] if is_one else [f"{folder}/{path}" for path in _below(folder)]
    if not folders:
        raise _none_in(folder, os.path.exists(f"{folder}/index.json"))
    for path in folders:
        if not is_one and os.path.realpath(path) != os.path.realpath(folder) + path[len(folder) :]:
            raise SkillError(f"{path} lies behind a symbolic link", hint="Add that skill by its own path.")
    return [Found(path, os.path.basename(path), path) for path in folders]


def _none_in(where: str, is_chip: bool) -> SkillError:
    hint = "For a skillChip, use `interlock skill import`." if is_chip else "`interlock skill new` makes one."
    return SkillError(f"there is no {_MARKER} in {where}, or up to two folders below it", hint=hint)


def _starter(name: str) -> list[Found]:
    names = _below(_STARTER)
    if name not in (*names, "all"):
        raise SkillError(f"no starter skill is named {name!r}", hint=f"Use all, or: {', '.join(names)}.")
    return [Found(f"{_STARTER}/{each}", each, f"starter:{each}") for each in names if name in (each, "all")]


def _within(blobs: dict[str, git.Blob], folder: str) -> dict[str, git.Blob]:
    prefix = folder and f"{folder}/"
    return {path.removeprefix(prefix): blob for path, blob in blobs.items() if path.startswith(prefix)}


def _by_folder(blobs: dict[str, git.Blob], folders: list[str]) -> dict[str, dict[str, git.Blob]]:
    """`_within` for each, in one pass."""
    found: dict[str, dict[str, git.Blob]] = {folder: {} for folder in folders}
    for path, blob in blobs.items():
        names = path.split("/", len(_DEPTHS))
        for depth in range(len(names)):
            if (folder := "/".join(names[:depth])) in found:
                found[folder]["/".join(names[depth:])] = blob
    return found


def _in_commit(commit: git.Commit, url: str, inside: str, scratch: str) -> list[Found]:
    blobs = _within(commit.blobs(), inside)
    folders = _outermost(
        path
        for path in blobs
        if posixpath.basename(path) == _MARKER and path.count("/") <= len(_DEPTHS) and "/." not in f"/{path}"
    )
    if not folders:
        raise _none_in(
            f"{url} at {commit.id[:12]}" + f", folder {inside}" * bool(inside), "index.json" in blobs
        )
    skills, own = [], _by_folder(blobs, folders)
    for number, folder in enumerate(folders):
        path = "/".join(filter(None, (inside, folder)))
        origin = f"{url}#{commit.id}" + f":{path}" * bool(path)
        name = (path or url.rstrip("/").removesuffix(".git")).rstrip("/").replace(":", "/").rpartition("/")[2]
        commit.write(own[folder], f"{scratch}/{number}", origin)
        skills.append(Found(f"{scratch}/{number}", name, origin))
    return skills
