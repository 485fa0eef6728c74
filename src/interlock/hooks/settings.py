"""One host's settings file, with and without Interlock's part of it."""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from interlock.gate.place import Place
from interlock.hooks import jsontext
from interlock.hooks.hosts import Host
from interlock.hooks.wrapper import PREFIX, launcher_path
from interlock.model.errors import InterlockError

_MOST_BYTES = 16 << 20


class Ours(Struct, frozen=True):
    hooks: dict[str, list[Any]]
    """By event."""
    prefix: str | None = None


class Settings:
    def __init__(self, host: Host, place: Place) -> None:
        self.host = host
        self.path = host.path(place)
        self.backup = f"{self.path}.interlock-backup"
        self._launcher = os.path.basename(launcher_path(place))
        self.text = _read(self.path)
        """None if there is no file."""
        self.values = self._load(self.text)

    def _usable(self, text: str | None) -> str:
        return text if text and text.lstrip("\ufeff").strip() else self.host.blank

    def _load(self, text: str | None) -> dict[str, Any]:
        hint = "Correct the file and try again. It has not been changed."
        if text and "\0" in text:
            raise InterlockError(f"{self.path} is not UTF-8 text (it may be UTF-16)", hint=hint)
        try:
            values = jsontext.load(self._usable(text), comments=self.host.comments)
        except json.JSONDecodeError as error:
            where = f"{self.path}, line {error.lineno}, column {error.colno}"
            problem = (
                f"{self.host.title} allows no comments here"
                if error.doc[error.pos :][:1] == "/"
                else error.msg
            )
            raise InterlockError(f"{where}: not valid JSON ({problem})", hint=hint) from None
        except (ValueError, RecursionError):
            raise InterlockError(
                f"{self.path} nests too deeply or has too long a number", hint=hint
            ) from None
        if not isinstance(values, dict):
            raise InterlockError(f"{self.path} does not hold a JSON object", hint=hint)
        for key in ("hooks", "env"):
            if not isinstance(values.get(key, {}), dict):
                raise InterlockError(f'{self.path}: "{key}" must be an object', hint=hint)
        for event in self.host.events:
            if not isinstance(values.get("hooks", {}).get(event, []), list):
                raise InterlockError(f'{self.path}: "hooks.{event}" must be a list', hint=hint)
        return values

    def _is_our_hook(self, hook: Any) -> bool:
        """Wherever Interlock was installed then, and also as a person would have typed it."""
        if not isinstance(hook, dict):
            return False
        arguments = hook["args"] if isinstance(hook.get("args"), list) else []
        line = " ".join(map(str, [hook.get("command") or hook.get("bash"), *arguments]))
        return bool(re.search(rf"(^|[/ ])interlock(/client\.py)?['\"]? hook {self.host.name}$", line))

    def _places(self, values: dict[str, Any]) -> Iterator[tuple[str | int, ...]]:
        for event, entries in values.get("hooks", {}).items():
            for index, entry in enumerate(entries if isinstance(entries, list) else ()):
                grouped = entry.get("hooks") if isinstance(entry, dict) else None
                hooks = grouped if isinstance(grouped, list) else [entry]
                ours = [position for position, hook in enumerate(hooks) if self._is_our_hook(hook)]
                if ours:
                    yield ("hooks", event, index) + (() if len(ours) == len(hooks) else ("hooks", ours[0]))
        if os.path.basename(str(values.get("env", {}).get(PREFIX))) == self._launcher:
            yield "env", PREFIX

    def ours(self) -> Ours:
        hooks: dict[str, list[Any]] = {}
        prefix = None
        for section, key, *rest in self._places(self.values):
            if section == "env":
                prefix = self.values["env"][key]
            else:
                hooks.setdefault(str(key), []).append(self.values["hooks"][key][rest[0]])
        return Ours(hooks, prefix)

    def adding(self, text: str | None, ours: Ours) -> str:
        text = self._usable(text)
        for event in self.host.events:
            for entry in ours.hooks.get(event, ()):
                text = jsontext.add(text, ("hooks", event), entry, to_list=True)
        if ours.prefix is not None:
            text = jsontext.add(text, ("env", PREFIX), ours.prefix, to_list=False)
        return text

    def original(self) -> str | None:
        """The file without Interlock's part. Byte for byte, or None for no file, if nobody has edited it."""
        ours = self.ours()
        if self.text is None or ours == Ours({}):
            return self.text
        # The backup is believed only if installing over it gives just what is there now.
        for candidate in (_read(self.backup), None):
            with suppress(InterlockError):
                is_clean = not any(self._places(self._load(candidate)))
                if is_clean and self.adding(candidate, ours) == self.text:
                    return candidate
        text = self.text
        while path := next(self._places(values := jsontext.load(text)), None):
            while len(path) > 1 and len(_at(values, path[:-1])) == 1:
                path = path[:-1]
            text = jsontext.remove(text, path)
        return text

    def save(self, text: str | None, *, backup: str | None = None) -> None:
        target = os.path.realpath(self.path)
        if self.text is not None and not os.access(target, os.W_OK):
            raise InterlockError(f"{target} is read-only", hint="Make it writable and try again.")
        if _read(self.path) != self.text:
            raise InterlockError(f"{self.path} has just been changed by another program", hint="Try again.")
        if text is None:
            os.unlink(target)
            return
        self._load(text)
        like = os.stat(target) if self.text is not None else None
        if backup is not None:
            write_atomically(self.backup, backup, like)
        write_atomically(target, text, like)

    def drop_backup_if(self, restored: str | None) -> None:
        if restored is not None and _read(self.backup) == restored:
            os.unlink(self.backup)


def _at(value: Any, path: jsontext.Path) -> Any:
    for step in path:
        value = value[step]
    return value


def _read(path: str) -> str | None:
    if not os.path.exists(path):
        return None
    if not os.path.isfile(path) or os.path.getsize(path) > _MOST_BYTES:
        raise InterlockError(f"{path} is not a file of at most {_MOST_BYTES >> 20} MB", hint="Move it away.")
    with open(path, encoding="utf-8", errors="surrogateescape", newline="") as file:
        return file.read()


def write_atomically(path: str, text: str, like: os.stat_result | None, mode: int = 0o600) -> None:
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".interlock-")
    try:
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape", newline="") as file:
            if like is not None:
                with suppress(PermissionError):
                    os.fchown(descriptor, like.st_uid, like.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode) if like else mode)
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
