"""What the hosts' own tools do. They differ in little but their names."""

import glob
import hashlib
import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from interlock.effects.shell.patches import is_unclear, read_patch
from interlock.gate.calls.propose import Touches
from interlock.gate.place import Place
from interlock.hooks.paths import alternatives, file_in, host_in, resolve
from interlock.hooks.payload import Fields, PayloadError
from interlock.model.errors import InterlockError

_PATH = ("file_path", "path", "notebook_path", "dir_path")
_MOST_EDITED_BYTES = 32 << 20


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
    return Use(args=given.values, touches=Touches(hosts=[host_in(given.inner("ws").need(str, "url"))]))


def leave_worktree(given: Fields, place: Place) -> Use:
    return (unknown if given.get(bool, "discard_changes") else harmless)(given, place)


def read(given: Fields, place: Place) -> Use:
    return Use(args=given.values, touches=Touches(reads=[_path(given, place)]))


def listing(given: Fields, place: Place) -> Use:
    return Use(args=given.values, touches=Touches(lists=_searched(given, place)))


def search(given: Fields, place: Place) -> Use:
    """A filter that names a file, such as `.env` or `.env*`, makes the search a read of that file."""
    filters = alternatives(given.get(str, "glob", "include_pattern") or "")
    names = (word.removeprefix("**/").strip("*") for each in filters for word in (each, *_words(each)))
    named = [name for name in dict.fromkeys(names) if name and not glob.has_magic(name)]
    folders = _searched(given, place)
    reads = [*folders, *(f"{folder}/{name}" for folder in folders for name in named)]
    return Use(args=given.values, touches=Touches(reads=reads))


def _searched(given: Fields, place: Place) -> list[str]:
    """`paths` is a list, or one text in which the host looks for several."""
    several = given.values.get("paths")
    listed = [several, *_words(several)] if isinstance(several, str) else given.texts("paths")
    named = dict.fromkeys(filter(None, (given.get(str, *_PATH, "target_directory"), *listed)))
    return [resolve(path, place) for path in named or (".",)]


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def resource(given: Fields, place: Place) -> Use:
    """An MCP resource. Gemini CLI puts the server's name before its URI, and Cursor can save it to a file."""
    uri = given.need(str, "uri")
    path = file_in(uri, place) or file_in(uri.partition(":")[2], place)
    saved_as = given.get(str, "downloadPath", "download_path")
    writes = {resolve(saved_as, place): None} if saved_as else {}
    return Use(args=given.values, touches=Touches(reads=[path] if path else (), writes=writes))


def write(given: Fields, place: Place) -> Use:
    content = given.need(str, "content", "contents", "file_text")
    return _changing(given, Touches(writes={_path(given, place): _encode(content)}))


def edit(given: Fields, place: Place) -> Use:
    path = _path(given, place)
    old = _encode(given.need(str, "old_string", "old_str"))
    new = _encode(given.get(str, "new_string", "new_str") or "")
    expected = None
    with suppress(OSError):
        if old and os.path.isfile(path) and os.path.getsize(path) <= _MOST_EDITED_BYTES:
            with open(path, "rb") as file:
                content = file.read()
            times = content.count(old) if given.get(bool, "replace_all", "allow_multiple") else 1
            # Hosts match loosely, and then the result is anyone's guess.
            if old in content and times * len(new) <= _MOST_EDITED_BYTES:
                expected = content.replace(old, new, times)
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
    def file_of(path: str) -> str:
        if is_unclear(path):
            raise InterlockError(
                f"{path!r} could mean either of two files",
                hint="Give the path without a control character, and with no space or `~` at its start.",
            )
        return resolve(path, place)

    written, deletes = read_patch(given.need(str, "command", "input", "patch"), file_of)
    if not (written or deletes):
        raise PayloadError("the patch names no file")
    writes = {path: None if text is None else _encode(text) for path, text in written.items()}
    return _changing(given, Touches(writes=writes, deletes=deletes))


def fetch(given: Fields, place: Place) -> Use:
    path = file_in(url := given.need(str, "url"), place)
    return Use(args=given.values, touches=Touches(reads=[path]) if path else Touches(hosts=[host_in(url)]))


def _path(given: Fields, place: Place) -> str:
    return resolve(given.need(str, *_PATH), place)


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _changing(given: Fields, touches: Touches) -> Use:
    """File content stays out of the ledger, and the model's remarks out of what an approval covers."""
    args = {name: value for name, value in given.values.items() if name in _PATH}
    rest = {name: value for name, value in given.values.items() if name not in ("instruction", "description")}
    args["digest"] = hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()
    return Use(args=args, touches=touches)
