"""tar, zip, the compressors and rsync, which read and write whole folders."""

import posixpath
import re

from interlock.effects.shell.call import Call
from interlock.effects.shell.disk import absolute
from interlock.effects.shell.transfers import carry, is_folder, keep_copy
from interlock.effects.shell.values import EMPTY, Value, texts
from interlock.model.effect import UNKNOWN_TEXT

_REMOTE = re.compile(r"[\w+.-]+://|[^/:]+:")
_ENDINGS = {"gzip": ".gz", "pigz": ".gz", "bzip2": ".bz2", "xz": ".xz", "lzma": ".lzma"}


def _under(folder: Value | None, word: Value) -> Value:
    return word.derive(posixpath.join(folder.text, word.text)) if folder else word


def _pack(call: Call, archive: Value | None, members: list[Value], *, moves: bool) -> None:
    for member in members:
        call.use("read", member)
        if archive and not call.has("--exclude", "-x"):
            keep_copy(call, member, _under(archive, Value(posixpath.basename(member.text.rstrip("/")))))
        if moves:
            call.shell.report.use("delete-tree", member, call.state.cwd, call.argv, moved=bool(archive))
    if archive:
        call.use("write", archive)


def _unpack(call: Call, folder: Value | None, members: list[Value]) -> None:
    """What the archive holds is not read, so only members that the command names are known."""
    for member in members or [Value(UNKNOWN_TEXT)]:
        call.use("write", _under(folder or Value("."), member.derive(member.text.lstrip("/"))))


def tar(call: Call) -> Value:
    if call.words and not call.words[0].text.startswith("-"):
        # In `tar czf a.tgz`, the letters take their values from the words that follow, in order.
        words, rest = [], call.words[:0:-1]
        for letter in call.words[0].text[:40]:
            option = call.program.spellings.get("-" + letter)
            words += [Value("-" + letter), *([rest.pop()] if option and option.takes and rest else [])]
        call = Call(call.shell, call.state, call.argv, words + rest[::-1], call.program)
    folder, archive = call.value("-C"), call.value("-f")
    archive = None if archive is None or archive.text == "-" else archive
    if call.has("-c", "-r"):
        _pack(
            call, archive, [_under(folder, word) for word in call.operands], moves=call.has("--remove-files")
        )
    elif archive:
        call.use("read", archive)
    if call.has("-x") and not call.has("-O"):
        _unpack(call, folder, call.operands)
        if call.has("--recursive-unlink"):
            call.use("delete-tree", _under(folder or Value("."), Value(UNKNOWN_TEXT)))
    return call.output()


def zip_files(call: Call) -> Value:
    """`zip` and `unzip`."""
    # The patterns after -x are excluded.
    excluded = call.words[texts(call.words).index("-x") :] if "-x" in call.argv else []
    archive, *members = call.operands[: len(call.operands) - len(excluded[1:])] or [EMPTY]
    if call.argv[0] == "zip":
        _pack(call, None if archive.text == "-" else archive, members, moves=call.has("-m"))
    else:
        call.use("read", archive)
        if not call.has("-l"):
            _unpack(call, call.value("-d"), members)
    return call.output()


def compress(call: Call) -> Value:
    """Each file makes way for one with a longer or shorter name."""
    ending = "" if call.has("-d") else _ENDINGS.get(call.argv[0], "")
    for word in call.operands:
        call.use("read", word)
        if not call.has("-c") and word.text != "-":
            target = word.derive(word.text + ending if ending else posixpath.splitext(word.text)[0])
            carry(call, word, target, "read" if call.has("-k") else "delete-tree", "write")
    return call.output()


def rsync(call: Call) -> Value:
    *sources, target = call.operands or [EMPTY]
    deletes = call.has("--delete")
    for word in call.operands:
        if _REMOTE.match(word.text):
            call.connect(word.text)
    for source in sources:
        remote = _REMOTE.match(source.text)
        if _REMOTE.match(target.text):
            call.use("read", source)
            if call.has("--remove-source-files"):
                call.use("delete-tree", source)
            continue
        name = posixpath.basename(source.text[remote.end() if remote else 0 :])
        into = call.has("-a", "-r") or is_folder(call, target) or target.text.endswith("/")
        destination = _under(target, Value(name)) if into and name not in ("", ".") else target
        if deletes:
            _delete_extra(call, None if remote else source, destination)
        if remote:
            call.use("write", destination)
        elif call.has("--exclude", "--include"):
            call.use("read", source)
            call.use("write", destination)
        else:
            carry(
                call,
                source,
                destination,
                "delete-tree" if call.has("--remove-source-files") else "read",
                "write",
            )
    if deletes and _REMOTE.match(target.text):
        call.cause("remote.destroy", target.text)
    return call.output()


def _delete_extra(call: Call, source: Value | None, target: Value) -> None:
    """Delete what the target has and the source lacks."""
    disk, cwd = call.shell.disk, call.state.cwd
    here, there = absolute(source.text, cwd) if source else None, absolute(target.text, cwd)
    inside = there is not None and call.shell.report.places.is_inside(disk.resolve(there))
    names = disk.names(there) if there and inside else None
    kept = disk.names(here) if here else []
    if names is None or kept is None:
        call.use("delete-tree", _under(target, Value(UNKNOWN_TEXT)))
        return
    spared = {
        word.text.strip("/") for word in call.values("--exclude") if "--delete-excluded" not in call.argv
    }
    for name in sorted(set(names) - spared):
        inner = _under(target, Value(name))
        if source is None or name not in kept:
            call.use("delete-tree", inner)
        elif is_folder(call, inner):
            with call.shell.deeper():
                _delete_extra(call, _under(source, Value(name)), inner)
