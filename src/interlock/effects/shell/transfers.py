"""Programs whose paths depend on what is on disk: cp, mv, ln and mkdir."""

import posixpath

from msgspec.structs import replace

from interlock.effects.programs.table import Use
from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.values import Value
from interlock.model.change import is_within


def is_folder(call: Call, word: Value) -> bool:
    path = absolute(word.text, call.state.cwd)
    return path is not None and (
        call.shell.disk.is_folder(path) or call.shell.disk.resolve(path) in call.state.made
    )


def _entry(call: Call, word: Value) -> str | None:
    path = absolute(word.text, call.state.cwd)
    return call.shell.disk.entry(path) if path and word.text else None


def keep_copy(call: Call, source: Value, target: Value) -> bool:
    """Note that content lives on at another path, and say whether it does."""
    old, new = _entry(call, source), _entry(call, target)
    if old is None or new is None or (new.startswith("/dev/") and not new.startswith("/dev/shm/")):
        return False
    if removals := call.shell.report.removals:
        removals.losses.copy(old, new, call.argv, single=call.shell.disk.kind(old) == "file")
    return True


def _replaces_work(call: Call, source: Value, target: Value) -> bool:
    """Putting a new version, or a backup, in a file's place is an edit. Putting another file there is not."""
    old, new, removals = _entry(call, source), _entry(call, target), call.shell.report.removals
    if not old or not new or not removals or call.shell.disk.real_kind(new) != "file":
        return False
    if old in ("/dev/null", "/dev/zero"):
        return True
    stem = posixpath.basename(new)
    other = call.shell.report.places.is_inside(old) and not posixpath.basename(old).startswith(stem)
    return other and call.shell.disk.real_kind(old) == "file" and not removals.trees.is_leftover(old)


def carry(call: Call, source: Value, target: Value, leaving: Use | None, arriving: Use) -> None:
    """Copy, move or link one path to the path that it gets."""
    report, new = call.shell.report, _entry(call, target)
    folder = leaving is not None and is_folder(call, source)
    if arriving == "make" and new and call.shell.disk.kind(new) == "file":
        call.use("read", source)
        return
    if arriving != "make" and not call.has("-b", "--backup") and _replaces_work(call, source, target):
        report.wipe(target, call.state.cwd, call.argv)
    moved = leaving is not None and keep_copy(call, source, target)
    if leaving == "read":
        call.use(leaving, source)
    elif leaving:
        old = _entry(call, source)
        report.flows.read([old] if old else [], source, call.argv, call.argv)
        report.use(leaving, source, call.state.cwd, call.argv, moved=moved)
        made = frozenset(folder for folder in call.state.made if not is_within(folder, old or "/"))
        call.state = replace(call.state, made=made)
    free = new is not None and (report.places.is_inside(new) or "temporary" in report.places.traits(new))
    call.use("make-folder" if folder and free and not is_folder(call, target) else arriving, target)
    hidden = "/." in (new or "").removeprefix(report.places.workspace) or source.text.endswith(("/.", "/"))
    if folder and hidden and new and report.removals and report.places.is_inside(new):
        report.removals.arrive(_entry(call, source) or "/", new, call.argv)


def transfer(call: Call, sources: list[Value], target: Value, leaving: Use | None, arriving: Use) -> None:
    into = call.has("-t") or len(sources) > 1 or is_folder(call, target) or target.text.endswith("/")
    for source in sources:
        name = posixpath.basename(source.text.rstrip("/"))
        destination = Value(posixpath.join(target.text, name)) if into and not call.has("-T") else target
        carry(call, source, destination, leaving, arriving)


def _transfer(call: Call, leaving: Use | None, arriving: Use) -> Value:
    sources, folder = call.operands, call.value("-t")
    if folder or len(sources) > 1 or any(word.many for word in sources):
        transfer(
            call, sources if folder else sources[:-1] or sources, folder or sources[-1], leaving, arriving
        )
    return call.output()


def copy(call: Call) -> Value:
    if call.argv[0] == "install" and call.has("-d"):
        return call.output()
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
        while (parent := posixpath.dirname(parent)).strip("/") and not is_folder(call, Value(parent)):
            call.shell.work.spend(1 + len(parent) // 64)
            parents.append(Value(parent))
        made = call.state.made
        for folder in [*parents[::-1], word] if call.has("-p") else [word]:
            call.use("make-folder", folder)
        if parents and not call.has("-p"):
            # Without its parent the command fails, so a later `cd` may fail too.
            call.state = replace(call.state, made=made)
    return call.output()
