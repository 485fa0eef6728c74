"""Which of the host's MCP servers a call is for, and whether Interlock's relay will judge it there.

A name proves nothing: a project's file or a flag can give it to another server, and a session keeps the
servers that it started with. So the hook stands back only for a relay that this very host has started.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from interlock import client
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.policies import PROJECT_FILE
from interlock.hooks.dialects.base import Call, Dialect, plain_name
from interlock.hooks.hosts import HOSTS
from interlock.hooks.servers import TASK, Server, ServerList
from interlock.model.errors import InterlockError


def configured(dialect: Dialect, call: Call, place: Place) -> list[Server]:
    host, found = HOSTS[dialect.name], []
    folders = {place.workspace, os.path.realpath(call.project)}
    for path in (None, *(f"{folder}/{file}" for folder in folders for file in host.project_servers)):
        with suppress(InterlockError, OSError):
            servers = ServerList(host, place, path).servers()
            found += [server for server in servers if server.project in (None, *folders)]
    return found


def options_of(words: Sequence[str]) -> list[str] | None:
    """What is given to `interlock mcp` before any `--`. None unless `words` start this installation's."""
    if words and words[0] == "/usr/bin/env" and "".join(words[1:2]).startswith("INTERLOCK_HOME="):
        words = words[2:]
    if words and re.fullmatch(r"python[\d.]*", os.path.basename(words[0])):
        words = words[3:] if list(words[1:3]) == ["-I", "-S"] else words[1:]
    ours = map(os.path.realpath, (client.__file__, f"{sys.prefix}/bin/interlock"))
    if list(words[1:2]) != ["mcp"] or os.path.realpath(words[0]) not in ours:
        return None
    return list(words[2 : words.index("--")] if "--" in words else words[2:])


def typed_options(server: Server) -> list[str] | None:
    """As `options_of`, for an entry in which a person may have left Interlock to be found on PATH."""
    words = server.words
    return options_of([f"{sys.prefix}/bin/interlock", *words[1:]] if words[:1] == ["interlock"] else words)


def is_relayed(home: Home, place: Place, dialect: Dialect, call: Call, servers: Sequence[Server]) -> bool:
    named = [server for server in servers if server.name == call.server]
    every = [typed_options(server) for server in named]
    if not every or (options := every[0]) is None or every.count(options) != len(every):
        return False
    if call.guessed and _splits_otherwise(dialect, call) and not _has_tool(home, options, call.name):
        return False
    if call.launch is not None:
        # This host starts its servers from another process than its hooks, but says how it did.
        words = named[0].words
        front = words[: words.index("--") + 1] if "--" in words else words
        is_plain = not place.environment.get(TASK) and not _has_own_policy(place)
        return is_plain and f"{call.launch} ".startswith(" ".join(front) + " ")
    return any(
        options_of(words) == options and _judges_alike(place, there) for words, there in _started_by_host()
    )


def _splits_otherwise(dialect: Dialect, call: Call) -> bool:
    """Whether the host's name for the tool could also be another server's, such as a plugin's."""
    whole = f"{call.server}{dialect.joint}{call.name}"
    return len(re.findall(f"(?={dialect.joint})", whole)) > 1


def _has_tool(home: Home, options: Sequence[str], tool: str) -> bool:
    from interlock.gate.calls import pins

    if "--name" not in options[:-1]:
        return False
    pinned = pins.definitions(home, options[options.index("--name") + 1])
    return any(tool in (each["name"], plain_name(each["name"])) for each in pinned)


def _has_own_policy(place: Place) -> bool:
    return os.path.lexists(f"{place.workspace}/{PROJECT_FILE}")


def _judges_alike(hook: Place, relay: Place) -> bool:
    return (
        hook.state == relay.state
        and hook.environment.get(TASK, "") == relay.environment.get(TASK, "")
        and (hook.workspace == relay.workspace or not _has_own_policy(hook))
    )


def _started_by_host() -> Iterator[tuple[list[str], Place]]:
    """The processes with a pipe of their own from the host, as the hook has.

    Those that share a standard input count as one. That passes over shells, and over Interlock's daemon.
    """
    readers: dict[str, list[str]] = defaultdict(list)
    with suppress(OSError):
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if (source := os.readlink(f"/proc/{pid}/fd/0")).startswith(("pipe:", "socket:")):
                    readers[source].append(pid)
    hosts = next((_starters(pids) for pids in readers.values() if str(os.getpid()) in pids), set())
    for pids in readers.values():
        if not hosts.isdisjoint(_starters(pids)):
            for pid in pids:
                with suppress(OSError, InterlockError):
                    environment = dict(each.partition("=")[::2] for each in _words(pid, "environ"))
                    yield _words(pid, "cmdline"), Place.of(os.readlink(f"/proc/{pid}/cwd"), environment)


def _starters(pids: Sequence[str]) -> set[str]:
    parents = set()
    for pid in pids:
        with suppress(OSError, IndexError):
            parents.add(_words(pid, "stat")[0].rpartition(")")[2].split()[1])
    # An orphan is adopted by the first process, which says nothing about who started it.
    return parents.difference(pids, ("0", "1"))


def _words(pid: str, file: str) -> list[str]:
    with open(f"/proc/{pid}/{file}", "rb") as opened:
        return os.fsdecode(opened.read()).removesuffix("\0").split("\0")
