"""A file of the user's that Interlock adds to, and can give back as it was."""

import json
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Generic, TypeVar

from interlock.gate.rules.user_files import UNCHANGED, read, rewrite, unchanged, write_atomically
from interlock.hooks import jsontext
from interlock.hooks.hosts import Host
from interlock.model.errors import InterlockError

Part = TypeVar("Part")


class Edited(ABC, Generic[Part]):
    """`Part` describes what Interlock has added, and is false if that is nothing."""

    def __init__(self, host: Host, path: str, backup: str) -> None:
        self.host, self.path, self.backup = host, path, backup
        self.text = read(path)
        """None if there is no file."""
        self.values = self._load(self.text)

    @abstractmethod
    def _load(self, text: str | None) -> dict[str, Any]: ...

    @abstractmethod
    def _part(self, values: dict[str, Any]) -> Part: ...

    @abstractmethod
    def adding(self, text: str | None, ours: Part) -> str | None: ...

    @abstractmethod
    def _removing(self, text: str) -> str: ...

    def ours(self) -> Part:
        return self._part(self.values)

    def original(self) -> str | None:
        """The file without Interlock's part. Byte for byte, or None for no file, if nobody has edited it."""
        if self.text is None or not (ours := self.ours()):
            return self.text
        # The backup is believed only if installing over it gives just what is there now.
        for candidate in (read(self.backup), None):
            with suppress(InterlockError):
                if not self._part(self._load(candidate)) and self.adding(candidate, ours) == self.text:
                    return candidate
        return self._removing(self.text)

    def restore(self) -> bool:
        """Return whether there was anything to take out."""
        if (original := self.original()) == self.text:
            return False
        self.save(original)
        if original is not None and read(self.backup) == original:
            os.unlink(self.backup)
        return True

    def save(self, text: str | None, *, backup: str | None = None) -> None:
        target = unchanged(self.path, self.text)
        if text is None:
            os.unlink(target)
            return
        self._load(text)
        if backup is not None:
            write_atomically(self.backup, backup, os.stat(target))
        rewrite(self.path, self.text, text)

    def _json(self, text: str) -> dict[str, Any]:
        try:
            values = jsontext.load(text, comments=self.host.comments)
        except json.JSONDecodeError as error:
            where = f"{self.path}, line {error.lineno}, column {error.colno}"
            problem = (
                f"{self.host.title} allows no comments here"
                if error.doc[error.pos :][:1] == "/"
                else error.msg
            )
            raise InterlockError(f"{where}: not valid JSON ({problem})", hint=UNCHANGED) from None
        except (ValueError, RecursionError):
            raise InterlockError(
                f"{self.path} nests too deeply or has too long a number", hint=UNCHANGED
            ) from None
        if not isinstance(values, dict):
            raise InterlockError(f"{self.path} does not hold a JSON object", hint=UNCHANGED)
        return values


def at(value: Any, path: jsontext.Path) -> Any:
    for step in path:
        value = value[step]
    return value
