"""Programs that end other processes. Ending one's own server is routine; ending whatever matches is not."""

import posixpath
import re

from interlock.effects.programs.table import find_program
from interlock.effects.shell.call import Call
from interlock.effects.shell.state import PARENT
from interlock.effects.shell.values import Argv, Value, texts

_BROAD = re.compile(
    r"(?i)|node(?:js)?|python[\d.]*|java|ruby|php|\w{0,2}sh|sshd|systemd.*|init|launchd|dbus.*|docker.*"
    r"|containerd|kubelet|postgres\w*|mysqld?|mariadbd|mongod|redis(?:-server)?|nginx|apache2|httpd|cron|tmux"
    r"|screen|code|cursor|claude|codex|gemini|copilot|electron|(?:google.)?chrome|firefox|xorg|xwayland"
    r"|gnome-\w+|windowserver|loginwindow|finder|terminal|iterm2?|networkmanager|\w"
)
_INTERLOCK = re.compile(r"(?i)(?:.*-m.|\S*/)?interlock(?:d|\W.*)?")
_SIGNAL = re.compile(r"-(?:\d+|(?:SIG)?[A-Z]{3,}\d?)")
_HARMLESS_SIGNALS = frozenset("0 HUP USR1 USR2 CONT WINCH".split())


def _only_notifies(words: Argv) -> bool:
    signal = words[1] if words[1:] and words[0] in ("-s", "-n", "--signal") else "".join(words[:1])[1:]
    return "".join(words[:1]).startswith("-") and signal.removeprefix("SIG") in _HARMLESS_SIGNALS


def _judge_name(call: Call, pattern: str) -> None:
    for name in re.sub(r"[][()^$\\]|\.[*+]", "", pattern[:200]).split("|"):
        if _INTERLOCK.fullmatch(name):
            call.cause("guard.tamper", name)
        elif _BROAD.fullmatch(posixpath.basename(name.strip(". "))):
            call.cause("system.damage", f"every process that matches {pattern}")


def kill(call: Call) -> Value:
    words = texts(call.words)
    targets = words[1:] if words and words[0].startswith("-") else words
    if words[:1] in (("-0",), ("-l",), ("-L",)):
        return call.output()
    if not {"-1", "1"}.isdisjoint(targets[1:] if words[:1] in (("-s",), ("-n",)) else targets):
        call.cause("system.damage", "every process")
    if not _only_notifies(words):
        _judge_listing(call, {argv for word in call.words for argv in word.sources})
    return call.output()


def _judge_listing(call: Call, sources: set[Argv]) -> None:
    """The process ids come from other commands, as in `kill $(pgrep node)`."""
    names = {argv[0] for argv in sources}
    if PARENT in sources:
        call.cause("system.damage", "the program that started this shell")
    filters = [argv for argv in sources if argv[0] in ("grep", "egrep", "rg") and "-v" not in argv]
    if "ps" in names and len(filters) == 1:
        _judge_name(call, next((word for word in filters[0][1:] if not word.startswith("-")), "?"))
    elif "ps" in names and not filters and not any(re.search("[/~]|==|-p|-C", " ".join(a)) for a in sources):
        call.cause("system.damage", "every process")
    for argv in sorted(sources):
        if argv[0] in ("pgrep", "pidof") and (entry := find_program("pkill")):
            kill_by_name(Call(call.shell, call.state, call.argv, [Value(word) for word in argv[1:]], entry))
        elif argv[0] == "cat" and re.search(r"/interlock/[^/]*\.pid$", argv[-1]):
            call.cause("guard.tamper", argv[-1])


def kill_by_name(call: Call) -> Value:
    """`pkill` and `killall`."""
    if _only_notifies(texts(call.words)):
        return call.output()
    words = [word for word in call.words if not _SIGNAL.fullmatch(word.text)]
    call = Call(call.shell, call.state, call.argv, words, call.program)
    if not call.has("-P", "-F", "-g"):
        for pattern in texts(call.operands) or [""] * call.has("-u", "-t"):
            _judge_name(call, "" if call.has("-v") and call.argv[0] == "pkill" else pattern)
    return call.output()
