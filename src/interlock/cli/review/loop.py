"""Which item `review` has on the screen, and what each key does to it."""

import time
from functools import lru_cache, partial

from interlock.cli.review import screens
from interlock.cli.review.console import Console, Key
from interlock.cli.review.layout import Row, clip, share, wrap
from interlock.cli.review.pages import ANSWERS, STEPS, Files, Frame, Pager
from interlock.gate import actions, inbox, remember
from interlock.gate.approvals import Ballot, review
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.reading import listing
from interlock.gate.reading.explain import describe_changes
from interlock.model.errors import InterlockError
from interlock.model.evidence import Evidence

_STEPS = STEPS | {"n": 1, "right": 1, "p": -1, "left": -1}
_FIRST_FILES = 8
_NEXT_ITEMS = 5
_STALE_SECONDS = 5
"""A question expires, and the policy changes, with no record."""
_LEAST_WIDTH, _LEAST_HEIGHT = 24, 14


class Loop:
    def __init__(
        self, console: Console, home: Home, place: Place, name: str | None, key_file: str | None
    ) -> None:
        self._frame, self._home, self._place = Frame(console), home, place
        self._name, self._key_file = name, key_file
        self._rows: list[actions.Row] = []
        self._row: actions.Row | None = None
        """Only a key moves on from it, even once someone else has answered it."""
        self._item: inbox.Item | None = None
        self._left_out: dict[str, set[str]] = {}
        self._size, self._read_at = -1, 0.0

    def run(self) -> None:
        while True:
            if (
                listing.ledger_size(self._home) != self._size
                or time.monotonic() > self._read_at + _STALE_SECONDS
            ):
                self._read()
            key = self._frame.show(self._title(), self._overview, self._keys())
            if key is not None and key.name == "q" and key.alone:
                return
            try:
                if key is not None and self._row is not None:
                    self._handle(key, self._row)
            except (InterlockError, OSError) as error:
                self._complain(error)
                self._read()

    def _complain(self, error: Exception) -> None:
        self._frame.message = Row(f"Error: {error}. {getattr(error, 'hint', '')}", "red")

    def _read(self) -> None:
        home = self._home
        self._size, self._read_at = listing.ledger_size(home), time.monotonic()
        self._rows, self._item = review.pending(home), None
        row = self._row = home.find(self._row.id) if self._row else next(iter(self._rows), None)
        if row is not None:
            try:
                self._first = inbox.all_files(home, row, limit=_FIRST_FILES)
                self._next = inbox.items(home, row.serial, _NEXT_ITEMS).items
                self._item = inbox.item(home, self._place, row)
            except InterlockError as error:
                self._complain(error)
        self._frame.subject = self._item and (self._item.id, self._item.subject)
        self._parts = lru_cache(maxsize=1)(self._lay_out)

    def _leaving(self) -> set[str]:
        return self._left_out.setdefault(self._row.id if self._row else "", set())

    def _title(self) -> str:
        who, ids = f"  as {self._name}" if self._name else "", [row.id for row in self._rows]
        if self._row is None:
            return f"Nothing awaits you{who}"
        where = (
            f"{ids.index(self._row.id) + 1:,} of {len(ids):,}"
            if self._row.id in ids
            else f"{len(ids):,} more"
        )
        return f"{self._row.id[:12]}  {self._item.state if self._item else 'unreadable'}  {where}{who}"

    def _keys(self) -> str:
        if (item := self._item) is None or not item.pending:
            return "n:next p:previous q:quit" if self._row else "q:quit"
        more = "w:for-this-workspace " * (item.kind == "host") + "d:diff f:files " * item.has_files
        return f"a:approve r:reject m:remember {more}v:all n,p:move q:quit"

    def _lay_out(self, width: int) -> list[list[Row]]:
        return screens.parts(self._item, self._first, self._leaving(), width) if self._item else []

    def _overview(self, width: int, height: int) -> list[Row]:
        if (item := self._item) is None:
            return [] if self._row else wrap("What an agent asks for appears here at once.", width)
        if not item.pending:
            by = f", after an answer by {item.answers[-1].by}" if item.answers else ""
            gone = f"This no longer awaits you: it is {item.state}{by}."
            return [*wrap(gone, width, "", "yellow"), clip(f"│ {item.headline}", width)]
        rows = screens.verdict(item, width)
        rows += share(self._parts(width), height - len(rows), width)
        if self._next and len(rows) + 2 <= height:
            rows += [Row(), *(clip(f"Next   {line.agent}: {line.headline}", width) for line in self._next)]
        return rows

    def _move(self, step: int, serial: int) -> None:
        beyond = [row for row in self._rows[::step] if (row.serial - serial) * step > 0]
        if beyond or self._item is None or not self._item.pending:
            self._row = beyond[0] if beyond else None
            self._read()

    def _handle(self, key: Key, row: actions.Row) -> None:
        if key.name in _STEPS:
            self._move(_STEPS[key.name], row.serial)
            return
        if (item := self._item) is None or not item.pending:
            return
        last = self._look(key, item, row) if key.name in ("v", "d", "f") else key
        if last is None or last.name not in ANSWERS or not self._frame.is_meant(last):
            return
        size = self._frame.console.size
        if last.name != "r" and (size.width < _LEAST_WIDTH or size.height < _LEAST_HEIGHT):
            self._frame.message = Row("Too small a window to approve in.", "red")
            return
        if last.name == "r":
            said = self._reject(item)
        elif last.name == "m":
            said = self._remember(item, row)
        else:
            said = self._approve(item, row, for_workspace=last.name == "w")
        if said is not None:
            self._frame.message, self._item = Row(said, "green"), None
            self._rows = review.pending(self._home)
            self._move(1, row.serial)

    def _look(self, key: Key, item: inbox.Item, row: actions.Row) -> Key | None:
        def everything(width: int) -> list[Row]:
            return [row for part in (screens.verdict(item, width), *self._parts(width)) for row in part]

        if key.name == "v":
            return Pager(self._frame, everything).until(ANSWERS, self._title(), "a:approve r:reject")
        if not item.has_files:
            return None
        files = Files(self._frame, self._home, row, self._leaving())
        try:
            return files.diffs() if key.name == "d" else files.browse()
        finally:
            self._parts.cache_clear()

    def _ask(self, prompt: str, *, may_paste: bool) -> str | None:
        return self._frame.ask(self._title(), self._overview, prompt, may_paste=may_paste)

    def _reject(self, item: inbox.Item) -> str | None:
        if (note := self._ask("Reject, with a note for the agent (or none):", may_paste=True)) is None:
            return None
        review.reject(self._home, item.id, note, by=self._name)
        return f"Rejected {item.id[:12]}."

    def _is_confirmed(self, ballot: Ballot) -> bool:
        if not ballot.confirm:
            return True
        typed = self._ask(f"This cannot be undone. To go on, type {ballot.confirm}", may_paste=False)
        if typed not in (None, ballot.confirm):
            self._frame.message = Row(f"That is not {ballot.confirm}. Nothing was approved.", "red")
        return typed == ballot.confirm

    def _sign(self, item: inbox.Item, ballot: Ballot) -> Evidence | None:
        if self._key_file is None:
            return None
        from interlock.gate import keys

        with self._frame.console.lent():
            return keys.sign_here(self._home, item.id, ballot.subject, self._key_file)

    def _approve(self, item: inbox.Item, row: actions.Row, *, for_workspace: bool) -> str | None:
        if for_workspace and item.kind != "host":
            return None
        home, place, excepted, short = self._home, self._place, sorted(self._leaving()), item.id[:12]
        ballot = inbox.terms(home, place, row, item.subject or "", excepted, remember=for_workspace)
        if not self._is_confirmed(ballot):
            return None
        counted = review.approve(
            home,
            place,
            item.id,
            excepted,
            remember=for_workspace,
            confirm=ballot.confirm or None,
            subject=ballot.subject,
            evidence=self._sign(item, ballot),
        )
        if not counted.complete:
            return f"Your yes to {short} is recorded. {counted.ballot.needed} more must approve."
        if counted.report is None:
            return f"Approved {short}{' for this workspace' * for_workspace}."
        changes = describe_changes(counted.report.changes)
        return f"Landed {short}: {changes}. `interlock undo {short}` takes it back."

    def _remember(self, item: inbox.Item, row: actions.Row) -> str | None:
        if self._leaving():
            raise InterlockError("a rule cannot leave paths out", hint="Put them back, or approve it once.")
        if (
            (chosen := self._choose_rule(row)) is None
            or item.ballot is None
            or not self._is_confirmed(item.ballot)
        ):
            return None
        draft, any_arguments = chosen
        remember.save(
            self._home,
            self._place,
            row,
            draft.digest or "",
            any_arguments=any_arguments,
            by=self._name,
            subject=item.subject,
            confirm=item.ballot.confirm or None,
            evidence=self._sign(item, item.ballot),
        )
        return f"Approved {item.id[:12]}, and added the rule to {draft.file}."

    def _choose_rule(self, row: actions.Row) -> tuple[remember.Draft, bool] | None:
        frame, any_arguments, subject = self._frame, False, self._frame.subject
        try:
            while True:
                draft = remember.draft(self._home, self._place, row, any_arguments=any_arguments)
                frame.subject, pager = draft.digest, Pager(frame, partial(screens.rule, draft))
                keys = {"y": "y:save"} if draft.toml else {}
                if draft.has_arguments:
                    keys["e"] = "e:these-arguments" if any_arguments else "e:any-arguments"
                while (
                    key := pager.until(keys, f"Remember {row.id[:12]}", " ".join(keys.values()))
                ).name == "y":
                    if not pager.has_ended:
                        frame.message = Row("Read it to the end first.", "yellow")
                    elif frame.is_meant(key):
                        return draft, any_arguments
                if key.name != "e":
                    return None
                any_arguments = not any_arguments
        finally:
            frame.subject = subject
