"""What protection a host's settings really give."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from interlock.gate.place import Place
from interlock.hooks import wrapper
from interlock.hooks.dialects import DIALECTS
from interlock.hooks.hosts import HOSTS
from interlock.hooks.settings import Settings
from interlock.model.errors import InterlockError
from interlock.sandbox.confine import Check


def has_own_sandbox(settings: Settings) -> bool:
    sandbox = settings.values.get("sandbox")
    return isinstance(sandbox, dict) and sandbox.get("enabled") is True


def is_installed(name: str, place: Place) -> bool:
    with suppress(InterlockError, OSError):
        return HOSTS[name].before[0] in Settings(HOSTS[name], place).ours().hooks
    return False


def checks(place: Place) -> Iterator[Check]:
    """One for each host that this user has."""
    for host in HOSTS.values():
        if os.path.isdir(host.path(place).removesuffix(host.file)):
            try:
                yield check(Settings(host, place), place)
            except (InterlockError, OSError) as error:
                yield Check(host.name, False, str(error), getattr(error, "hint", ""))


def check(settings: Settings, place: Place) -> Check:
    host, ours = settings.host, settings.ours()
    again = f"Run `interlock install {host.name}`."
    if host.before[0] not in ours.hooks:
        return Check(host.name, False, "none, because Interlock is not installed there", again, is_note=True)
    if not host.byte_order_mark and (settings.text or "").startswith("\ufeff"):
        detail = f"none, because {host.title} cannot read a file that starts with a byte-order mark"
        return Check(host.name, False, detail, f"Save {settings.path} as UTF-8 without one.")
    if switch := host.switched_off(settings.values, os.path.dirname(settings.path)):
        return Check(host.name, False, f"the hook is off, because of {switch}", "Remove that setting.")
    if missing := next(_missing_programs(ours.hooks[host.before[0]]), None):
        return Check(host.name, False, f"broken, because {missing} is gone", again)
    if ours.prefix is None:
        asking = f"{host.title} asks you" if DIALECTS[host.name].asking("") else "you run `interlock approve`"
        detail = "hook only. Tool calls are judged by their text, recorded, and run unconfined"
        notes = f"Undo covers the host's file tools, but not its shell. When a rule asks, {asking}."
        return Check(host.name, True, detail, f"{notes}\n{host.caveat}".strip())
    if ours.prefix != wrapper.launcher_path(place) or not wrapper.has_launcher(place):
        return Check(host.name, False, f"{ours.prefix} is not this home's current launcher", again)
    if has_own_sandbox(settings):
        fix = f"Turn it off, or run `interlock install {host.name}` to keep the hook alone."
        return Check(host.name, False, "shell commands fail inside Claude Code's own sandbox", fix)
    return Check(
        host.name,
        True,
        "staged shell and hook. Shell commands run confined, and their changes are judged before they land",
        "Other tools are judged by their arguments. Undo covers the shell and the file tools.\n"
        "Staged commands reach a host once you have approved it: see `interlock pending`.",
    )


def _missing_programs(entries: list[Any]) -> Iterator[str]:
    for entry in entries:
        for hook in entry.get("hooks", [entry]):
            with suppress(ValueError, TypeError, AttributeError):
                command = hook.get("command") or hook["bash"]
                words = [command, *hook["args"]] if "args" in hook else shlex.split(command)
                yield from (word for word in words if os.path.isabs(word) and not os.path.exists(word))
