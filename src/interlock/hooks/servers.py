"""A host's list of MCP servers, with and without the relay in front of each."""

import hashlib
import os
import tomllib
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from interlock.gate.place import Place
from interlock.gate.rules.user_files import UNCHANGED
from interlock.hooks import jsontext
from interlock.hooks.edited import Edited, at
from interlock.hooks.hosts import Host
from interlock.model.errors import InterlockError

Where = tuple[str, ...]
Fronts = dict[Where, list[str]]
"""For each wrapped server, the words that stand before its own command."""
_Shift = tuple[Where, list[str], int]
"""A server, and either the words to put before its command or how many to take from there."""
TASK = "INTERLOCK_TASK"


class Server(Struct, frozen=True):
    where: Where
    entry: dict[str, Any]

    @property
    def name(self) -> str:
        return self.where[-1]

    @property
    def project(self) -> str | None:
        """The one folder in which Claude Code uses it, if there is one."""
        return self.where[1] if self.where[0] == "projects" else None

    @property
    def words(self) -> list[str]:
        """Empty unless it is started by a command."""
        arguments = self.entry.get("args", [])
        words = [self.entry.get("command"), *arguments] if isinstance(arguments, list) else [None]
        return [word for word in words if word is not None] if all(isinstance(w, str) for w in words) else []

    @property
    def may_move_home(self) -> bool:
        """Its variables reach the relay too, which would then find another policy and ledger."""
        variables = self.entry.get("env")
        names = variables.keys() if isinstance(variables, dict) else set()
        return bool(names & {"HOME", "XDG_STATE_HOME"}) or "envFile" in self.entry

    @property
    def why_not(self) -> str | None:
        """Why the relay cannot be put in front of it."""
        entry, words = self.entry, self.words
        if entry.keys() & {"url", "httpUrl", "tcp"} or entry.get("type", "stdio") not in ("stdio", "local"):
            return "the host connects to it by itself, and may sign in there"
        if any(entry.get(key, "local") != "local" for key in ("environment_id", "experimental_environment")):
            return "it runs on another machine"
        if not words or not words[0] or not isinstance(entry.get("env_vars", []), list):
            return "its entry is not a command with a list of arguments"
        if len(words[0].split()) > 1 and not os.path.isfile(words[0]):
            return 'its "command" holds spaces: move the arguments to "args"'
        if not self.name or not self.name.isprintable() or "$" in self.name:
            return "its name cannot be passed on as it is"
        return None


class ServerList(Edited[Fronts]):
    def __init__(self, host: Host, place: Place, path: str | None = None) -> None:
        path = path or host.path(place, host.servers)
        # Such a file can hold tokens, and no staged command sees Interlock's home.
        name = f"{hashlib.sha256(os.fsencode(path)).hexdigest()[:12]}-{os.path.basename(path)}"
        self._is_toml = path.endswith(".toml")
        super().__init__(host, path, f"{place.state}/backups/{name}")

    def _load(self, text: str | None) -> dict[str, Any]:
        if not text or not text.lstrip("\ufeff").strip():
            return {}
        if not self._is_toml:
            return self._json(text)
        try:
            return tomllib.loads(text.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise InterlockError(f"{self.path}: not valid TOML ({error})", hint=UNCHANGED) from None

    def servers(self) -> list[Server]:
        return list(self._servers(self.values))

    def _servers(self, values: dict[str, Any]) -> Iterator[Server]:
        key = "mcp_servers" if self._is_toml else "mcpServers"
        tables: dict[Where, Any] = {(key,): values.get(key)}
        for folder, project in _items(values.get("projects") if self.host.name == "claude-code" else None):
            tables["projects", folder, key] = project.get(key)
        for where, table in tables.items():
            yield from (Server((*where, name), entry) for name, entry in _items(table))

    def _part(self, values: dict[str, Any]) -> Fronts:
        """Wherever Interlock was installed then. What a person has wrapped by hand is theirs."""
        fronts = {}
        for server in self._servers(values):
            words = server.words
            start = 2 if words[:1] == ["/usr/bin/env"] else 0
            match words[start + 1 :]:
                case ["-I", "-S", client, "mcp", "--agent", self.host.name, "--name", _, "--", _, *_]:
                    if client.endswith("/interlock/client.py"):
                        fronts[server.where] = words[: start + 10]
        return fronts

    def adding(self, text: str | None, ours: Fronts) -> str | None:
        if text is None:
            return None
        commands = {server.where for server in self._servers(self._load(text)) if server.words}
        return self._shifting(text, [(where, front, 0) for where, front in ours.items() if where in commands])

    def _removing(self, text: str) -> str:
        fronts = self._part(self._load(text))
        return self._shifting(text, [(where, [], len(front)) for where, front in fronts.items()])

    def _shifting(self, text: str, shifts: Sequence[_Shift]) -> str:
        if not shifts:
            return text
        expected = self._load(text)
        text = (_shift_toml if self._is_toml else jsontext.shift_commands)(text, shifts)
        found = self._load(text)
        for where, front, gone in shifts:
            words = front + Server(where, at(expected, where)).words[gone:]
            at(expected, where).update(command=words[0], args=words[1:])
            for values in (expected, found):
                at(values, where).pop("env_vars", None)
        if found != expected:
            raise InterlockError(
                f"{self.path} is laid out in a way that Interlock cannot edit safely",
                hint="Change its servers by hand. It has not been changed.",
            )
        return text


def _items(table: Any) -> list[tuple[str, dict[str, Any]]]:
    return [item for item in table.items() if isinstance(item[1], dict)] if isinstance(table, dict) else []


def _shift_toml(text: str, shifts: Sequence[_Shift]) -> str:
    import tomlkit

    mark = "\ufeff" * text.startswith("\ufeff")
    document = tomlkit.parse(text.removeprefix(mark))
    for where, front, gone in shifts:
        entry = at(document, where)
        arguments = entry.setdefault("args", [])
        for word in reversed([*front, str(entry["command"])][1:]):
            arguments.insert(0, word)
        entry["command"] = str(arguments[gone - 1]) if gone else front[0]
        for _ in range(gone):
            del arguments[0]
        # Codex gives a server only a few variables, and those that are listed here. The name is added even
        # if its owner has listed it, so that taking one away leaves theirs.
        passed = entry.setdefault("env_vars", [])
        if not gone:
            passed.append(TASK)
        elif TASK in passed:
            del passed[max(index for index, name in enumerate(passed) if name == TASK)]
        if not passed:
            del entry["env_vars"]
    changed = mark + tomlkit.dumps(document)
    # tomlkit ends its own new lines with a bare line feed.
    only_crlf = text.count("\n") == text.count("\r\n") > 0
    return changed.replace("\r\n", "\n").replace("\n", "\r\n") if only_crlf else changed
