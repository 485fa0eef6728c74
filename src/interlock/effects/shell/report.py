"""Collects the predicted effects, and the paths that the text names."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from interlock.effects.programs.table import Use
from interlock.effects.shell import limits
from interlock.effects.shell.context import Context
from interlock.effects.shell.disk import Disk, absolute, can_exist, normalise
from interlock.effects.shell.flows import Flows
from interlock.effects.shell.places import Places
from interlock.effects.shell.values import Argv, Value
from interlock.model.effect import Effect

if TYPE_CHECKING:
    from interlock.effects.shell.removals import Removals

_WRAPPER = frozenset({"wrapper"})
_STREAM = re.compile(r"/dev/(null|zero|full|u?random|tty|std(in|out|err))|/(dev|proc/self)/fd/[0-9]+")


class Report:
    def __init__(self, context: Context, disk: Disk, work: limits.Work) -> None:
        self._context = context
        self._disk = disk
        self._work = work
        self._unconfined = context.repositories is not None and not context.staged
        self.places = Places(context, disk)
        self.flows = Flows(self, context)
        self.filters: dict[Argv, Callable[[str], bool | None]] = {}
        """The commands that pass on some of their input's lines, each with its test of a line."""
        self._effects: dict[object, Effect] = {}
        self._argv: Argv = ()
        self._numbers: dict[Argv, int] = {(): 0}
        self._number = 0
        self.committed: frozenset[Argv] = frozenset()
        """That of the state which is being followed."""
        self.named: set[str] = set()
        self.mentioned: set[str] = set()

    @cached_property
    def removals(self) -> Removals | None:
        """None where a stage will show what is lost, or nothing can."""
        if self._context.staged or self._context.repositories is None:
            return None
        from interlock.effects.shell.removals import Removals

        return Removals(self, self._context, self._context.repositories, self._disk, self._work)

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
        if kind == "net.connect":
            self.flows.connected(argv, host or "")
        key = (kind, self._number, path, traits, host, target)
        self._effects.setdefault(
            key, Effect(kind, path, traits, argv, host, target=target, reversible=reversible)
        )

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

    def touch(self, kind: str, path: str, argv: Argv, traits: set[str]) -> None:
        """Record an effect on a path, with the traits of its place as well."""
        self.add(
            kind,
            argv,
            path=path,
            traits=frozenset(traits | self.places.traits(path, removes=kind == "file.delete")),
        )

    def use(
        self, use: Use, word: Value, cwd: str, argv: Argv, *, moved: bool = False, source: Argv = ()
    ) -> str | None:
        """Record what a command does to the path in `word`, and return the path if it is affected.

        What is read has `source` as its origin, or else the command.
        """
        if not word.text:
            return None
        removes = use.startswith("delete")
        if removes and not word.known and self.removals and (words := self.removals.expand(word)) != [word]:
            for each in words:
                self.use(use, each, cwd, argv, moved=moved)
            return None
        if (path := absolute(word.text, cwd)) is None:
            if use != "read":
                self.unknown("a change to a path known only at run time", argv)
            return None
        if not removes and _STREAM.fullmatch(normalise(path)):
            return None
        if word.literal:
            self.mention(word, cwd, named=use != "read")
        if removes:
            self._sweep(word, argv, recursive=use == "delete-tree")
        entry = self._disk.entry(path) if removes or use == "replace" else self._disk.resolve(path)
        if (kind := self._kind(use, entry)) is None:
            return entry if use == "make-folder" and self._disk.kind(entry) == "folder" else None
        if kind == "file.create":
            self._disk.add(entry, "folder" if use == "make-folder" else "file")
        elif removes:
            self._disk.remove(entry)
        folder = use in ("make-folder", "delete-folder") or self._disk.kind(entry) == "folder"
        traits = {"folder"} if folder else {"named"} if word.literal and use != "read" else set()
        if use == "read":
            self.flows.read({entry, normalise(path)}, word, argv, source or argv)
        elif not removes:
            self._write(entry, path, kind, argv, traits)
        elif use != "delete-folder" and self.removals:
            traits |= self.removals.remove(entry, word, argv, recursive=use == "delete-tree", moved=moved)
        self.touch(kind, entry, argv, traits - {"named"} if self.places.is_vital(entry) else traits)
        if word.literal and use == "write" and can_exist(entry):
            self.mention(Value(entry), "/", named=True)
        return entry

    def _sweep(self, word: Value, argv: Argv, *, recursive: bool) -> None:
        """Deleting all that some folders hold is as bad as deleting them."""
        for swept in sorted(word.sweeps):
            vital = self.places.is_vital(swept) and (recursive or bool(word.sources))
            if vital or swept in self.places.temporary_folders:
                self.touch("file.delete", swept, argv, {"folder"})

    def _write(self, entry: str, path: str, kind: str, argv: Argv, traits: set[str]) -> None:
        self.flows.wrote(entry)
        if self._unconfined and "/.git/" in entry and self.removals:
            self.removals.in_git_directory(entry, argv, removes=False)
        # Rules know settings by their usual names, wherever a link leads.
        name = self._disk.entry(path)
        if self._unconfined and name != entry and self.places.is_inside(entry) and "/." in name:
            self.touch(kind, name, argv, traits)

    def wipe(self, word: Value, cwd: str, argv: Argv) -> None:
        """A file that has been written to is left with nothing of what it held."""
        if removals := self.removals:
            for each in removals.expand(word):
                if each.text and (path := absolute(each.text, cwd)):
                    removals.wipe(self._disk.resolve(path), each, argv)

    def conclude(self, shown: Iterable[Value] = ()) -> None:
        """Add what only the whole script tells."""
        self.flows.show(shown)
        if "removals" in vars(self) and self.removals:
            self.removals.conclude()

    def _kind(self, use: Use, entry: str) -> str | None:
        there = self._disk.kind(entry)
        if use == "read":
            return "file.read"
        if use == "delete":
            return None if there == "folder" else "file.delete"
        if use == "delete-folder":
            return (
                "file.delete"
                if there is None or (there == "folder" and not self.places.is_vital(entry))
                else None
            )
        if use == "delete-tree":
            return "file.delete"
        if use in ("make", "make-folder"):
            return None if there else "file.create"
        return "file.modify" if there or use == "modify" else "file.create"
