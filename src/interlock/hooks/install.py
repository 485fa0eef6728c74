"""Adds Interlock to a host's settings, and takes it out again."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from interlock import client
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.rules.user_files import write_atomically
from interlock.hooks import protection, wrapper
from interlock.hooks.dialects import CLAUDE_CODE
from interlock.hooks.hosts import HOSTS, Host
from interlock.hooks.relayed import typed_options
from interlock.hooks.servers import Fronts, ServerList
from interlock.hooks.settings import Ours, Settings
from interlock.model.errors import InterlockError
from interlock.sandbox import confine
from interlock.sandbox.confine import find_program
from interlock.sandbox.stage.disk import remove_tree


def _interlock(place: Place, *words: str, names_home: bool = False) -> list[str]:
    argv = [*client.command(), *words]
    # The host may be started without the variables that chose this home.
    if names_home or place.state != os.path.realpath(client.home_of({}, place.user_home)):
        argv = ["/usr/bin/env", f"INTERLOCK_HOME={place.state}", *argv]
    return argv


def _hooks(host: Host, place: Place, *, wraps: bool) -> dict[str, list[Any]]:
    argv = _interlock(place, "hook", host.name)
    events = (*host.events, *(host.before_mcp if wraps else ()))
    return {event: [host.entry(argv, event not in host.after)] for event in events}


def _servers_if_wrapped(host: Host, place: Place) -> ServerList | None:
    """A list that has nothing of Interlock's need not even be readable."""
    with suppress(OSError), open(host.path(place, host.servers), "rb") as file:
        if b"/interlock/client.py" in file.read():
            return ServerList(host, place)
    return None


def _fronts(servers: ServerList, place: Place, *, more: bool) -> Fronts:
    wrapped = servers.ours()
    return {
        server.where: _interlock(
            place,
            "mcp",
            "--agent",
            servers.host.name,
            "--name",
            server.name,
            "--",
            names_home=server.may_move_home,
        )
        for server in servers.servers()
        if server.where in wrapped or (more and not server.why_not and typed_options(server) is None)
    }


def _wrap(servers: ServerList, fronts: Fronts) -> Iterator[str]:
    if not fronts:
        if servers.restore():
            yield f"The MCP servers in {servers.path} start as they did before. Restart {servers.host.title}."
        return
    names = ", ".join(dict.fromkeys(where[-1] for where in fronts))
    if servers.ours() == fronts:
        yield f"Interlock's relay is already in front of: {names}."
        return
    original = servers.original()
    servers.save(servers.adding(original, fronts), backup=original)
    yield f"Put Interlock's relay in front of these MCP servers in {servers.path}: {names}."
    yield f"The file without the relay is in {servers.backup}."
    yield f"Restart {servers.host.title}. Then `interlock mcp policy NAME` drafts rules for a server's tools."


def _left_alone(servers: ServerList, place: Place) -> Iterator[str]:
    if not (found := servers.servers()):
        yield f"There are no MCP servers in {servers.path}."
    wrapped = servers.ours()
    left = [(server, server.why_not) for server in found if server.where not in wrapped]
    for file in servers.host.project_servers:
        if (path := f"{place.workspace}/{file}") != servers.path:
            with suppress(InterlockError, OSError):
                shared = ServerList(servers.host, place, path).servers()
                left += [(server, f"it is in the project's {file}, which others share") for server in shared]
    for server, why in left:
        if typed_options(server) is None:
            yield f"Left {server.name} alone: {why}. The hook judges its calls."


def install(name: str, place: Place, *, hook_only: bool, mcp: bool | None = None) -> Iterator[str]:
    """With `mcp` None, the servers that are wrapped stay so, and no others are."""
    settings = Settings(host := HOSTS[name], place)
    servers = ServerList(host, place) if mcp else _servers_if_wrapped(host, place)
    fronts = _fronts(servers, place, more=bool(mcp)) if servers and mcp is not False else {}
    home = Home.of(place)
    prefix = None
    if host.name == CLAUDE_CODE.name:
        why_not = "You chose --hook-only." if hook_only else _set_up_launcher(home, place, settings)
        prefix = None if why_not else wrapper.launcher_path(place)
    wanted = Ours(_hooks(host, place, wraps=bool(fronts)), prefix)
    if settings.ours() == wanted:
        yield f"Interlock is already in {settings.path}."
    else:
        # In a file that has both, the servers are wrapped last, so that each layer comes off exactly.
        if servers and servers.path == settings.path and servers.restore():
            settings = Settings(host, place)
        original = settings.original()
        settings.save(settings.adding(original, wanted), backup=original)
        yield f"Added Interlock to {settings.path}."
        if original is not None:
            yield f"The file as it was without Interlock is in {settings.backup}."
        yield f"Restart {host.title} for this to take effect."
    if servers:
        yield from _wrap(ServerList(host, place), fronts)
    if mcp:
        yield from _left_alone(ServerList(host, place), place)
    check = protection.check(Settings(host, place), place)
    if not check.ok:
        raise InterlockError(f"protection: {check.detail}", hint=check.fix)
    yield ""
    yield f"Protection: {check.detail}."
    if host.name == CLAUDE_CODE.name and why_not:
        yield f"The shell is not staged. {why_not}"
    yield from check.fix.splitlines()


def uninstall(name: str, place: Place) -> Iterator[str]:
    if servers := _servers_if_wrapped(host := HOSTS[name], place):
        yield from _wrap(servers, {})
    if not (settings := Settings(host, place)).restore():
        yield f"Interlock is not in {settings.path}."
        return
    # The launcher stays, since sessions that are running still start their commands through it.
    yield f"Removed Interlock from {settings.path}. Restart {host.title} for this to take effect."


def _set_up_launcher(home: Home, place: Place, settings: Settings) -> str | None:
    """Returns why the shell cannot be staged, if it cannot."""
    path = wrapper.launcher_path(place)
    set_there = wrapper.PREFIX in settings.values.get("env", {}) and settings.ours().prefix is None
    if set_there or os.path.basename(place.environment.get(wrapper.PREFIX) or path) != os.path.basename(path):
        return f"{wrapper.PREFIX} is already set. Remove it and install again."
    if protection.has_own_sandbox(settings):
        return "Interlock cannot start inside Claude Code's own sandbox. Turn that off and install again."
    if " -" in path:
        return "Claude Code would split the path of Interlock's home at ' -'. Choose another INTERLOCK_HOME."
    bash = find_program("bash", f"/usr/bin:/bin:{place.environment.get('PATH', '')}", place.workspace)
    if bash is None:
        return "There is no bash on PATH."
    scratch = tempfile.mkdtemp(dir=home.path)
    try:
        for check in confine.diagnose(scratch):
            if not check.ok:
                return f"The self-test failed: {check.detail}. Fix: {check.fix}"
    finally:
        remove_tree(scratch)
    write_atomically(path, wrapper.launcher_text(place, bash), None, 0o700)
    try:
        subprocess.run([path, ":"], env={"CLAUDE_PROJECT_DIR": "/"}, stdin=subprocess.DEVNULL, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        return f"Programs cannot be run from Interlock's home ({error}). Choose another INTERLOCK_HOME."
    return None
