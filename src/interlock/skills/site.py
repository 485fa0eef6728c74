"""Writes the catalogue as a static site, with the dashboard's own rendering code."""

import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from interlock.formats.modules import joined
from interlock.formats.secrets import scrub
from interlock.gate.actions import now_ms
from interlock.gate.home import Home
from interlock.model.errors import InterlockError
from interlock.skills import library, view
from interlock.skills.library import Pinned
from interlock.skills.view import Code, SkillView

_MANIFEST = "interlock-site.json"
"""The digests of what exports have written, which is all that the next may replace."""
_Digests = dict[Annotated[str, Meta(pattern=r"\A\w[\w.-]*\Z")], set[str]]
_ELSEWHERE = "Export to a new or empty folder. Nothing was changed."
_STYLES = ("tokens.css", "base.css", "inbox.css", "history.css", "skills.css")
_ABSOLUTE = re.compile(r"""(?<![\w.}/~-])(?<!http:)(?<!https:)~?/[^\s'"`]+""")
_PAGE = """<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta http-equiv="content-security-policy" content="default-src 'none'; script-src 'self' file:;
      style-src 'self' file:; img-src 'self' file:; base-uri 'none'; form-action 'none'">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <meta name="color-scheme" content="light dark">
    <title>Skills · Interlock</title>
    <link rel="icon" href="icon.svg">
    <link rel="stylesheet" href="site.css">
    <script defer src="site.js"></script>
  </head>
  <body>
    <noscript>This catalogue needs JavaScript.</noscript>
  </body>
</html>
"""


def export(home: Home, web: Path, folder: Path) -> list[SkillView]:
    """`web` holds the dashboard's files. Returns the skills as the site shows them."""
    files = {
        "site.js": joined(web, "skills/site.js"),
        "site.css": b"\n".join((web / name).read_bytes() for name in _STYLES),
        "icon.svg": (web / "icon.svg").read_bytes(),
    }
    skills, lines = [], []
    for pinned in library.listing(home):
        skill = _public(view.whole(home, pinned))
        data = _script({"skill": skill, "code": [] if skill.drift else list(_code(pinned))})
        name = f"skill-{_digest(data)[:20]}.js"
        files[name] = data
        skills.append(skill)
        lines.append({**msgspec.to_builtins(view.line(pinned)), "file": name})
    blocked = [each.name for each in skills if each.drift]
    files["library.js"] = _script({"skills": lines, "blocked": blocked, "time": now_ms()})
    files["index.html"] = _PAGE.encode()
    try:
        _write(folder, files)
    except OSError as error:
        raise InterlockError(
            f"cannot export to {folder}: {error.strerror}", hint="Name a folder that you can write to."
        ) from None
    return skills


def _public(skill: SkillView) -> SkillView:
    """Without what tells of this machine: a source that is a folder, and what the tests printed."""
    pathways = [
        replace(
            one, results=[replace(each, reason=_pathless(each.reason), output="") for each in one.results]
        )
        for one in skill.pathways
    ]
    source = skill.source if (skill.source or "").startswith("https://") else None
    return replace(skill, source=source, pathways=pathways, drift=skill.drift and _pathless(skill.drift))


def _pathless(text: str) -> str:
    return _ABSOLUTE.sub("…", scrub(text))


def _code(pinned: Pinned) -> Iterator[dict[str, str]]:
    steps = {step.path for pathway in pinned.skill.pathways.values() for step in pathway.scripts}
    for path in pinned.files:
        # An author can overlook a hidden file, such as `.env`, and a site is for others to read.
        is_hidden = "/." in f"/{path}" and path not in steps
        code = Code("", "Hidden files are not exported.") if is_hidden else view.code(pinned, path)
        yield {"path": path, "text": code.text, "note": code.note}


def _script(data: object) -> bytes:
    # As an object literal, JSON would give a key `__proto__` a meaning.
    text = json.dumps(msgspec.to_builtins(data), separators=(",", ":"))
    return f"document.currentScript.data = JSON.parse({json.dumps(text)});\n".encode()


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write(folder: Path, files: dict[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _earlier(folder)
    for name in earlier.keys() | files.keys():
        path = folder / name
        is_ours = (
            not path.is_symlink() and path.is_file() and _digest(path.read_bytes()) in earlier.get(name, ())
        )
        if os.path.lexists(path) and not is_ours:
            raise InterlockError(f"{path} is not as an earlier export left it", hint=_ELSEWHERE)
    now = {name: {_digest(data)} for name, data in files.items()}
    # Both versions are listed until the end, so an export that is cut short can be repeated.
    both = earlier | {name: digests | earlier.get(name, set()) for name, digests in now.items()}
    for name, data in {_MANIFEST: msgspec.json.encode(both), **files}.items():
        _replace(folder / name, data)
    for name in earlier.keys() - files.keys():
        (folder / name).unlink(missing_ok=True)
    _replace(folder / _MANIFEST, msgspec.json.encode(now))


def _earlier(folder: Path) -> _Digests:
    if set(os.listdir(folder)) <= {".git"}:
        return {}
    try:
        return msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Digests)
    except (FileNotFoundError, msgspec.DecodeError):
        raise InterlockError(f"{folder} holds files, and is not an earlier export", hint=_ELSEWHERE) from None


def _replace(path: Path, data: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        Path(scratch, path.name).write_bytes(data)
        os.replace(Path(scratch, path.name), path)
