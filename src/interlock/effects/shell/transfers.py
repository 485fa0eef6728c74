"""Programs whose paths depend on what is on disk: cp, mv, ln and mkdir."""

import posixpath

from msgspec.structs import replace

from interlock.effects.programs.table import Use
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.values import Value


def _is_folder(call: Call, word: Value) -> bool:
    path = absolute(word.text, call.state.cwd)
    return path is not None and (
        call.shell.disk.is_folder(path) or call.shell.disk.resolve(path) in call.state.made
    )


def _transfer(call: Call, leaving: Use | None, arriving: Use) -> Value:
    sources, folder = call.operands, call.value("-t")
    if folder is None and len(sources) < 2 and not any(word.many for word in sources):
        return call.output()
    target = folder or sources[-1]
    sources = sources if folder else sources[:-1] or sources
    into = not call.has("-T") and (folder or len(sources) > 1 or _is_folder(call, target))
    for source in sources:
        name = posixpath.basename(source.text.rstrip("/"))
        destination = Value(posixpath.join(target.text, name)) if into else target
        new_folder = leaving and _is_folder(call, source) and not _is_folder(call, destination)
        if leaving:
            call.use(leaving, source)
        call.use("make-folder" if new_folder else arriving, destination)
    return call.output()


def copy(call: Call) -> Value:
    return _transfer(call, "read", "make" if call.has("-n") else "write")


def move(call: Call) -> Value:
    return _transfer(call, "delete-tree", "make" if call.has("-n") else "replace")


def link(call: Call) -> Value:
    if len(call.operands) == 1 and not call.has("-t"):
        call.operands.append(Value("."))
    return _transfer(call, None, "replace" if call.has("-f") else "make")


def mkdir(call: Call) -> Value:
    for word in call.operands:
        parents = []
        parent = word.text.rstrip("/")
        while (parent := posixpath.dirname(parent)).strip("/") and not _is_folder(call, Value(parent)):
            call.shell.work.spend(1 + len(parent) // 64)
            parents.append(Value(parent))
        made = call.state.made
        for folder in [*parents[::-1], word] if call.has("-p") else [word]:
            call.use("make-folder", folder)
        if parents and not call.has("-p"):
            # Without its parent the command fails, so a later `cd` may fail too.
            call.state = replace(call.state, made=made)
    return call.output()
