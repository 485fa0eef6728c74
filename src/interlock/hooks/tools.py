"""What the hosts' own tools do. They differ in little but their names."""

import glob
import hashlib
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from interlock.effects.shell.patches import read_patch
from interlock.gate.calls.propose import Touches
from interlock.gate.place import Place
from interlock.hooks.payload import MOST_BYTES, Fields, PayloadError
from interlock.model.errors import InterlockError, LimitError

_PATH = ("file_path", "path", "notebook_path", "dir_path")
_URL = re.compile(r"(?i)https?:[/\\]*[^\s<>\"'`/\\?#]+")
_MOST_MATCHES = 5000


class Use(Struct, frozen=True):
    """A script, or a tool's arguments as they are to be recorded. Without `touches`, it could do anything."""

    script: str | None = None
    args: dict[str, Any] | None = None
    touches: Touches | None = None
    folder: str = ""
    """Where a script starts, if the call says."""


Tool = Callable[[Fields, Place], Use]


def table(tools: Mapping[Tool, str]) -> dict[str, Tool]:
    return {name: tool for tool, names in tools.items() for name in names.split()}


def unknown(given: Fields, place: Place) -> Use:
    return Use(args=given.values)


def harmless(given: Fields, place: Place) -> Use:
    return Use(args=given.values, touches=Touches())


def shell(given: Fields, place: Place) -> Use:
    folder = given.get(str, "dir_path", "working_directory", "workdir", "cwd")
    return Use(script=given.need(str, "command"), folder=folder or "")


def shell_input(given: Fields, place: Place) -> Use:
    return Use(script=given.need(str, "input"))


def monitor(given: Fields, place: Place) -> Use:
    if "ws" not in given:
        return shell(given, place)
    if given.get(str, "command") is not None:
        raise PayloadError("it has both command and ws")
    return Use(args=given.values, touches=Touches(hosts=[_host(given.inner("ws").need(str, "url"))]))


def leave_worktree(given: Fields, place: Place) -> Use:
    return (unknown if given.get(bool, "discard_changes") else harmless)(given, place)


def read(given: Fields, place: Place) -> Use:
    return Use(args=given.values, touches=Touches(reads=[_path(given, place)]))


def listing(given: Fields, place: Place) -> Use:
    return Use(args=given.values, touches=Touches(lists=[_resolve(given.get(str, *_PATH) or ".", place)]))


def search(given: Fields, place: Place) -> Use:
    folder = _resolve(given.get(str, *_PATH) or ".", place)
    # A filter that names one file, such as `.env` or `.env*`, makes the search a read of that file.
    name = (given.get(str, "glob", "include_pattern") or "").removeprefix("**/").strip("*")
    named = [f"{folder}/{name}"] if name and not glob.has_magic(name) else []
    return Use(args=given.values, touches=Touches(reads=[folder, *named]))


def read_many(given: Fields, place: Place) -> Use:
    given.need(list, "include")
    paths = []
    for pattern in given.texts("include"):
        matches = glob.iglob(pattern, root_dir=place.cwd, recursive=True, include_hidden=True)
        paths += list(islice(matches, _MOST_MATCHES + 1)) or [pattern]
        if len(paths) > _MOST_MATCHES:
            raise LimitError(f"this reads more than {_MOST_MATCHES:,} files", hint="Use a narrower pattern.")
    return Use(args=given.values, touches=Touches(reads=[_resolve(path, place) for path in paths]))


def write(given: Fields, place: Place) -> Use:
    content = given.need(str, "content", "contents", "file_text")
    return _changing(given, Touches(writes={_path(given, place): _encode(content)}))


def edit(given: Fields, place: Place) -> Use:
    path = _path(given, place)
    old, new = given.need(str, "old_string", "old_str"), given.get(str, "new_string", "new_str") or ""
    times = -1 if given.get(bool, "replace_all", "allow_multiple") else 1
    expected = None
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= MOST_BYTES:
            with open(path, "rb") as file:
                content = file.read()
            # Hosts match loosely, and then the result is anyone's guess.
            if old and _encode(old) in content:
                expected = content.replace(_encode(old), _encode(new), times)
    return _changing(given, Touches(writes={path: expected}))


def rewrite(given: Fields, place: Place) -> Use:
    """Any change to one file, with a result that the call does not spell out."""
    return _changing(given, Touches(writes={_path(given, place): None}))


def write_or_rewrite(given: Fields, place: Place) -> Use:
    return (write if "content" in given or "contents" in given else rewrite)(given, place)


def editor(given: Fields, place: Place) -> Use:
    tool = {"view": read, "create": write, "str_replace": edit}.get(given.need(str, "command"), rewrite)
    return tool(given, place)


def delete(given: Fields, place: Place) -> Use:
    return _changing(given, Touches(deletes=[_path(given, place)]))


def patch(given: Fields, place: Place) -> Use:
    written, deletes = read_patch(
        given.need(str, "command", "input", "patch"), lambda path: _resolve(path, place)
    )
    if not (written or deletes):
        raise PayloadError("the patch names no file")
    writes = {path: None if text is None else _encode(text) for path, text in written.items()}
    return _changing(given, Touches(writes=writes, deletes=deletes))


def fetch(given: Fields, place: Place) -> Use:
    url = given.get(str, "url")
    if url and (local := re.match(r"(?i)\s*file:(?://[^/]*)?([^?#]+)", url)):
        return Use(args=given.values, touches=Touches(reads=[_resolve(unquote(local[1]), place)]))
    urls: Iterable[str] = (
        [url] if url else (each.rstrip(".,;:!)") for each in _URL.findall(given.need(str, "prompt")))
    )
    return Use(args=given.values, touches=Touches(hosts=sorted(set(map(_host, urls)))))


def _host(url: str) -> str:
    """As a browser reads it, since the hosts use the same rules."""
    rest = re.sub(r"(?i)^(?:https?|wss?|ftp):/*", "", url.strip().replace("\\", "/"))
    with suppress(ValueError):
        if host := urlsplit(f"//{rest}").hostname:
            return unicodedata.normalize("NFKC", unquote(host)).replace("\u3002", ".").lower().rstrip(".")
    raise PayloadError("its URL names no host")


def _path(given: Fields, place: Place) -> str:
    return _resolve(given.need(str, *_PATH), place)


def _resolve(path: str, place: Place) -> str:
    """Hosts forgive stray spaces, a `~`, and the `@` with which people mention a file."""
    path = path.strip()
    if not path or re.search("[\0\ud800-\udc7f\udd00-\udfff]", path):
        raise PayloadError("a path is empty, or holds a character that no file name can")
    if path.partition("/")[0] == "~":
        path = place.user_home + path[1:]
    elif path.startswith("@") and not os.path.lexists(f"{place.cwd}/{path}"):
        path = path[1:] if os.path.lexists(os.path.join(place.cwd, path[1:])) else path
    whole = os.path.join(place.cwd, path)
    plain = os.path.normpath(whole)
    if ".." in path and os.path.realpath(whole) != os.path.realpath(plain):
        raise InterlockError(
            f"{path} has `..` after a link, so it could mean either of two files",
            hint="Give the path without `..`.",
        )
    return plain


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _changing(given: Fields, touches: Touches) -> Use:
    """File content stays out of the ledger, and the model's remarks out of what an approval covers."""
    args = {name: value for name, value in given.values.items() if name in _PATH}
    rest = {name: value for name, value in given.values.items() if name not in ("instruction", "description")}
    args["digest"] = hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()
    return Use(args=args, touches=touches)
