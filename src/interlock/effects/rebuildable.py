"""Tells build output, installed dependencies and caches from work.

Being ignored by git says nothing here: `.env` and `data/` are ignored too.
"""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Protocol

from interlock.model.change import Change, is_folder, name_of, parent_of
from interlock.model.settings import StageSettings

_CACHES = frozenset(
    """__pycache__ .pytest_cache .mypy_cache .ruff_cache .import_linter_cache .hypothesis .pytype .pyre
    .sass-cache .parcel-cache .turbo .vite .nyc_output .zig-cache .ccls-cache""".split()
)
"""Nobody keeps work in these, so git is not even asked."""

_FOLDERS = frozenset(
    """node_modules bower_components jspm_packages .pnpm-store .venv .tox .nox .eggs __pypackages__ htmlcov
    .cache .next .nuxt .output .svelte-kit .angular .astro .docusaurus .expo .gradle .dart_tool .stack-work
    dist-newstyle _build .build DerivedData CMakeFiles autom4te.cache elm-stuff zig-out .libs .deps""".split()
)
_PROJECT_FILES = """package.json pyproject.toml setup.py CMakeLists.txt meson.build Cargo.toml go.mod
    build.gradle build.gradle.kts pom.xml pubspec.yaml Makefile""".split()
_BESIDE = {
    "build": _PROJECT_FILES,
    "dist": _PROJECT_FILES,
    "target": ["Cargo.toml", "pom.xml", "build.sbt", "project.clj", "dbt_project.yml"],
    "coverage": ["package.json", "Gemfile", "pubspec.yaml"],
    "out": ["tsconfig.json", "next.config.js", "next.config.mjs", "next.config.ts", "foundry.toml"],
    "vendor": ["composer.json", "go.mod"],
    "deps": ["mix.exs"],
    "Pods": ["Podfile"],
    "site": ["mkdocs.yml"],
    "_site": ["_config.yml"],
}
"""Common words, which mean build output only next to one of these files."""
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "cmake_install.cmake", "project.assets.json")
"""What tools leave in the folders that they own."""
_OWN_WORK = ("CMakeLists.txt", "pyproject.toml", "setup.py", ".git")
"""A tool was pointed at the source folder itself."""

_CACHE_FILES = (".pyc", ".pyo", "/.DS_Store", "/.coverage", "/.eslintcache", ".tsbuildinfo")
_BUILT_FILES = (".o", ".lo", ".la", ".class", ".gcda", ".gcno", ".rlib", ".gch", ".a", ".so", ".dylib")


class Facts(Protocol):
    def exists(self, path: str, *, staged: bool) -> bool: ...

    def content(self, path: str, limit: int, *, staged: bool) -> bytes: ...

    def tracked(self, paths: Iterable[str]) -> set[str]:
        """Those that git tracks, or that hold a file that it tracks."""


def find_rebuildable(
    changes: Sequence[Change], workspace: str, settings: StageSettings, facts: Facts
) -> set[str]:
    """The changed paths that a build or an install would make again."""
    certain: set[str] = set()
    likely: set[str] = set()
    precious: set[str] = set()
    for change in changes:
        path, parent = change.path, parent_of(change.path)
        if not path.startswith(workspace + "/"):
            continue
        name = path[len(workspace) + 1 :]
        if parent in precious or (settings.precious and _listed(name, settings.precious)):
            precious.add(path)
        elif parent in certain:
            certain.add(path)
        elif is_folder(change.before or change.after):
            if name_of(path) in _CACHES or _listed(name, settings.rebuildable):
                certain.add(path)
            elif parent in likely or _is_output_folder(change, workspace, facts):
                likely.add(path)
        elif path.endswith(_CACHE_FILES):
            certain.add(path)
        elif parent in likely or _is_built_file(change, facts):
            likely.add(path)
    # Whatever its name, a folder in which git tracks files holds work. One that is new holds none.
    existing = {change.path for change in changes if change.before is not None}
    tracked = facts.tracked(path for path in likely & existing if parent_of(path) not in likely)
    for change in changes:
        if change.path in likely:
            (tracked if change.path in tracked or parent_of(change.path) in tracked else certain).add(
                change.path
            )
    return certain


def _listed(name: str, patterns: Iterable[str]) -> bool:
    return any(
        fnmatchcase(name if "/" in pattern.rstrip("/") else name.rpartition("/")[2], pattern.strip("/"))
        for pattern in (
            pattern.removeprefix(".") if pattern.startswith("./") else pattern for pattern in patterns
        )
    )


def _is_output_folder(change: Change, workspace: str, facts: Facts) -> bool:
    path, parent, name = change.path, parent_of(change.path), name_of(change.path)
    if name in _FOLDERS or name.endswith(".egg-info") or (name in ("build", "dist") and parent == workspace):
        return True
    # An existing folder is judged as it was, so that dropping a marker into it changes nothing.
    staged = change.before is None
    if any(facts.exists(f"{parent}/{file}", staged=False) for file in _BESIDE.get(name, ())):
        return True
    marked = any(facts.exists(f"{path}/{marker}", staged=staged) for marker in _MARKERS)
    return marked and not any(facts.exists(f"{path}/{file}", staged=staged) for file in _OWN_WORK)


def _is_built_file(change: Change, facts: Facts) -> bool:
    if change.path.endswith(_BUILT_FILES):
        return True
    before = change.before
    if before is None or before.kind != "file" or not before.mode & 0o100:
        return False
    return facts.content(change.path, 4, staged=False) == b"\x7fELF"
