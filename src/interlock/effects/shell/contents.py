"""Programs that discard a file's content in place, or change who may use it."""

import re

from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.values import Value, join

_MODE = re.compile(r"[0-7]{1,5}|(?:[ugoa]*(?:[-+=][rwxXstugo]*)+,?)+")
_SET_ID = re.compile(r"0?[4-7][0-7]{3}$|(?:.*,)?[ua]*[+=][rwxX]*s|(?:.*,)?ug[+=][rwxX]*s")
_OWNER_ONLY = re.compile(r"0?[467]00|(?:go|og)[-=][rwx]*")
_RECKLESS = re.compile(r"[0-7]*[2367]$|0?[0-3][0-7]{2}$|0$|(?:.*,)?(?:\w*[ao]\w*\+\w*w|[ua]*-\w*r)")
_BLANK_DEVICES = ("if=/dev/null", "if=/dev/zero", "if=/dev/random", "if=/dev/urandom", "count=0")
_DELETES_EVERY_LINE = re.compile(r"(?:1,\$|/\.\*/|/\^/)?d|s/\.\*//g?")


def wipe(call: Call) -> Value:
    """`truncate`, `shred`, `dd` and `sed -i`, in the forms that keep nothing."""
    words = call.operands
    if call.argv[0] == "dd":
        blank = any(word.text in _BLANK_DEVICES for word in words)
        words = [word.derive(word.text[3:]) for word in words if blank and word.text.startswith("of=")]
    elif call.argv[0] == "sed":
        script = join(call.values("-e") or words[:1], ";").text
        words = (
            words[not call.has("-e") :] if call.has("-i") and _DELETES_EVERY_LINE.fullmatch(script) else []
        )
    elif call.fits("-s=+*|>*|%*"):
        words = []
    for word in words:
        call.shell.report.wipe(word, call.state.cwd, call.argv)
    return call.output()


def chmod(call: Call) -> Value:
    words = [w for w in call.words if _MODE.fullmatch(w.text[:40]) or not w.text.startswith("-")]
    if not words:
        return call.output()
    mode = "" if call.has("--reference") else words.pop(0).text[:40]
    report = call.shell.report
    if _SET_ID.match(mode):
        call.cause("system.elevate", "a program that runs as its owner")
    for word in words:
        path = call.shell.disk.resolve(absolute(word.text, call.state.cwd) or "/")
        tightens = _OWNER_ONLY.fullmatch(mode) and not call.has("-R") and not report.places.is_vital(path)
        if tightens and report.flows.is_secret(path):
            continue
        call.use("modify", word)
        whole = report.places.workspace in (path, *word.sweeps) or path.endswith("/.git")
        if call.has("-R") and whole and _RECKLESS.match(mode) and not call.shell.context.staged:
            call.cause("system.damage", f"the mode {mode} for the whole workspace")
    # What the files hold stays as it is.
    report.flows.frames[-1].written.clear()
    return call.output()
