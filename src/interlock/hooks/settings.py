"""One host's settings file, with and without Interlock's hooks."""

import os
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from interlock.gate.place import Place
from interlock.gate.rules.user_files import UNCHANGED
from interlock.hooks import jsontext
from interlock.hooks.edited import Edited, at
from interlock.hooks.hosts import OR_BLOCK, Host
from interlock.hooks.wrapper import PREFIX, launcher_path
from interlock.model.errors import InterlockError


class Ours(Struct, frozen=True):
    hooks: dict[str, list[Any]]
    """By event."""
    prefix: str | None = None

    def __bool__(self) -> bool:
        return bool(self.hooks) or self.prefix is not None


class Settings(Edited[Ours]):
    def __init__(self, host: Host, place: Place) -> None:
        self._launcher = os.path.basename(launcher_path(place))
        self._events = (*host.events, *host.before_mcp)
        super().__init__(host, host.path(place), f"{host.path(place)}.interlock-backup")

    def _usable(self, text: str | None) -> str:
        return text if text and text.lstrip("\ufeff").strip() else self.host.blank

    def _load(self, text: str | None) -> dict[str, Any]:
        values = self._json(self._usable(text))
        for key in ("hooks", "env"):
            if not isinstance(values.get(key, {}), dict):
                raise InterlockError(f'{self.path}: "{key}" must be an object', hint=UNCHANGED)
        for event in self._events:
            if not isinstance(values.get("hooks", {}).get(event, []), list):
                raise InterlockError(f'{self.path}: "hooks.{event}" must be a list', hint=UNCHANGED)
        return values

    def _is_our_hook(self, hook: Any) -> bool:
        """Wherever Interlock was installed then, and also as a person would have typed it."""
        if not isinstance(hook, dict):
            return False
        arguments = hook["args"] if isinstance(hook.get("args"), list) else []
        line = " ".join(map(str, [hook.get("command") or hook.get("bash"), *arguments])).removesuffix(
            OR_BLOCK
        )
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

    def _part(self, values: dict[str, Any]) -> Ours:
        hooks: dict[str, list[Any]] = {}
        prefix = None
        for section, key, *rest in self._places(values):
            if section == "env":
                prefix = values["env"][key]
            else:
                hooks.setdefault(str(key), []).append(values["hooks"][key][rest[0]])
        return Ours(hooks, prefix)

    def adding(self, text: str | None, ours: Ours) -> str:
        text = self._usable(text)
        for event in self._events:
            for entry in ours.hooks.get(event, ()):
                text = jsontext.add(text, ("hooks", event), entry, to_list=True)
        if ours.prefix is not None:
            text = jsontext.add(text, ("env", PREFIX), ours.prefix, to_list=False)
        return text

    def _removing(self, text: str) -> str:
        while path := next(self._places(values := jsontext.load(text)), None):
            while len(path) > 1 and len(at(values, path[:-1])) == 1:
                path = path[:-1]
            text = jsontext.remove(text, path)
        return text
