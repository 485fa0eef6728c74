"""Collects the predicted effects, and the paths that the text names."""

import re

from interlock.effects.programs.table import Use
from interlock.effects.shell.context import Context
from interlock.effects.shell.disk import Disk, absolute, can_exist, normalise, within
from interlock.effects.shell.values import Argv, Value
from interlock.model.effect import Effect

_WRAPPER = frozenset({"wrapper"})
_STREAM = re.compile(r"/dev/(null|zero|full|u?random|tty|std(in|out|err))|/(dev|proc/self)/fd/[0-9]+")


class Report:
    def __init__(self, context: Context, disk: Disk) -> None:
        self._disk = disk
        self._workspace = disk.resolve(context.workspace)
        self._home = disk.resolve(context.home)
        self._effects: dict[object, Effect] = {}
        self._argv: Argv = ()
        self._numbers: dict[Argv, int] = {(): 0}
        self._number = 0
        self.named: set[str] = set()
        self.mentioned: set[str] = set()

    @property
    def effects(self) -> tuple[Effect, ...]:
        return tuple(self._effects.values())

    def add(
        self,
        kind: str,
        argv: Argv,
        *,
        path: str | None = None,
        traits: frozenset[str] = frozenset(),
        host: str | None = None,
        target: str | None = None,
        reversible: bool = True,
    ) -> None:
        # A command with n operands has n effects. Hashing its argv for each would be quadratic.
        if argv is not self._argv:
            self._argv, self._number = argv, self._numbers.setdefault(argv, len(self._numbers))
        key = (kind, self._number, path, traits, host, target)
        self._effects.setdefault(key, Effect(kind, path, traits, argv, host, target=target, reversible=reversible))

    def execute(self, argv: Argv, *, wrapper: bool = False) -> None:
        self.add("process.exec", argv, traits=_WRAPPER if wrapper else frozenset())

    def unknown(self, what: str, argv: Argv = ()) -> None:
        self.add("unknown", argv, target=what)

    def mention(self, word: Value, cwd: str, *, named: bool = False) -> None:
        path = absolute(word.text, cwd)
        if word.text and word.known and path and not _STREAM.fullmatch(path) and can_exist(path):
            entry = self._disk.entry(path)
            self.mentioned.add(entry)
            if named:
                self.named.add(entry)

    def use(self, use: Use, word: Value, cwd: str, argv: Argv) -> str | None:
        """Record what a command does to the path in `word`, and return the path if it is affected."""
        if not word.text:
            return None
        if (path := absolute(word.text, cwd)) is None:
            if use != "read":
                self.unknown("a change to a path known only at run time", argv)
            return None
        removes = use.startswith("delete")
        if not removes and _STREAM.fullmatch(normalise(path)):
            return None
        if word.literal:
            self.mention(word, cwd, named=use != "read")
        if use == "delete-tree" or (removes and word.sources):
            for swept in sorted(filter(self._is_vital, word.sweeps)):
                self.add("file.delete", argv, path=swept, traits=self._traits(swept, True, False))
        entry = self._disk.entry(path) if removes or use == "replace" else self._disk.resolve(path)
        if (kind := self._kind(use, entry)) is None:
            return entry if use == "make-folder" and self._disk.kind(entry) == "folder" else None
        if kind == "file.create":
            self._disk.add(entry, "folder" if use == "make-folder" else "file")
        elif removes:
            self._disk.remove(entry)
        folder = use in ("make-folder", "delete-folder") or self._disk.kind(entry) == "folder"
        named = word.literal and use != "read" and not folder
        self.add(kind, argv, path=entry, traits=self._traits(entry, folder, named))
        if word.literal and use == "write" and can_exist(entry):
            self.mention(Value(entry), "/", named=True)
        return entry

    def _kind(self, use: Use, entry: str) -> str | None:
        there = self._disk.kind(entry)
        if use == "read":
            return "file.read"
        if use == "delete":
            return None if there == "folder" else "file.delete"
        if use == "delete-folder":
            return (
                "file.delete" if there is None or (there == "folder" and not self._is_vital(entry)) else None
            )
        if use == "delete-tree":
            return "file.delete"
        if use in ("make", "make-folder"):
            return None if there else "file.create"
        return "file.modify" if there or use == "modify" else "file.create"

    def _is_vital(self, path: str) -> bool:
        return within(self._home, path) or (within(self._workspace, path) and path != self._workspace)

    def _traits(self, path: str, folder: bool, named: bool) -> frozenset[str]:
        outside, vital = not within(path, self._workspace), self._is_vital(path)
        holds = {"outside": outside, "vital": vital, "folder": folder or vital, "named": named and not vital}
        return frozenset(trait for trait, applies in holds.items() if applies)
