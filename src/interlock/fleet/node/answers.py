"""A node's end of approvals and undo. It believes only the keys on its own list."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from interlock.fleet.link.dialler import Dialler
from interlock.fleet.link.link import Link
from interlock.fleet.node import register, trust
from interlock.fleet.node.outcomes import scrubber_of
from interlock.fleet.questions.messages import HostQuestion, Look, Sight
from interlock.fleet.vault.finding import without_secrets
from interlock.gate import actions, keys
from interlock.gate.access import hosts
from interlock.gate.actions import Row, now_ms
from interlock.gate.approvals import review, state_of, votes
from interlock.gate.approvals.ballot import Ballot, ballot_of, policy_over
from interlock.gate.approvals.motion import gateways_rules, undoing
from interlock.gate.approvals.yes import NotPermittedError, Yes
from interlock.gate.home import Home
from interlock.gate.inbox import picture
from interlock.gate.inbox.lines import has_landed
from interlock.gate.keys import proof
from interlock.gate.on_node import copies
from interlock.gate.on_node.answers import NodeAnswer, Reply
from interlock.gate.on_node.copies import Standing
from interlock.gate.place import Place
from interlock.gate.reading import listing
from interlock.gate.reading.history import Story, story
from interlock.gate.remote.wire import Frame
from interlock.gate.stages import undo
from interlock.ledger import tree
from interlock.model.errors import InterlockError, UnknownActionError
from interlock.model.report import Changes
from interlock.store import Store, Transaction

BARE = "the gateway"
"""Whoever it names, its unsigned word is one voice. No registered name has a space."""
_LOOK_SECONDS = 0.2
_MOST_PATHS = 1000
_SCHEMA = ("CREATE TABLE node_followed (id TEXT PRIMARY KEY, told TEXT NOT NULL)",)
_MARK = f"""state || ' ' || COALESCE(undone_by, '') || ' '
    || CAST({tree.BY_ACTION.newest("actions.id")} AS TEXT)
    || CASE WHEN kept IS NULL THEN ' gone' ELSE '' END"""
"""It changes whenever an action's standing does."""


def _tables(home: Home) -> Store:
    home.store.ensure("node_followed", _SCHEMA)
    return home.store


def _ordered(home: Home, id: str) -> Story:
    """What is done on this machine itself is not the gateway's to see, reject or undo."""
    row = actions.get(home.store, id)
    if row is None or _order_behind(home, told := story(home, row)) is None:
        raise UnknownActionError(f"no order has led to {id[:12]} here", hint="See `interlock log` there.")
    return told


def _order_behind(home: Home, told: Story) -> str | None:
    """The action itself, or the one that wanted the connection that it asks about."""
    if (asker := told.records[0].fields.get("connection_of")) and (row := actions.get(home.store, asker)):
        told = story(home, row)
    return told.row.id if told.action and told.action.node else None


def _runs_of(home: Home, id: str) -> list[str]:
    return [taken.run for taken in register.select(register.tables(home), "action = ?", id)]


def _is_only_gateways(told: Story) -> bool:
    theirs = gateways_rules(told.outcome) if told.outcome and told.row.state == "held" else []
    return bool(theirs) and set(told.rules) <= set(theirs)


def _ballot(home: Home, place: Place, told: Story) -> Ballot | None:
    row = told.row
    if row.is_pending:
        ballot = state_of(home, row, place=place)
    elif has_landed(home, row):
        motion = undoing(told, policy_over(home, place, row))
        ballot = ballot_of(told, motion, motion.count(votes.tables(home.store), now_ms()))
        ballot = replace(ballot, confirm="", must_confirm=False, others=(), expires=None)
    else:
        return None
    is_word_enough = not ballot.demands and (trust.takes_bare_word(home) or _is_only_gateways(told))
    return ballot if is_word_enough else replace(ballot, needs=ballot.needs or "signature")


def standing_of(home: Home, place: Place, id: str) -> Standing:
    serial = time.time_ns() // 1000  # before the row is read, so that an older state never has a later one
    told, scrub = _ordered(home, id), scrubber_of(home, id).text
    if ballot := _ballot(home, place, told):
        others = tuple(replace(each, excepted=tuple(map(scrub, each.excepted))) for each in ballot.others)
        ballot = replace(ballot, others=others, confirm=ballot.confirm and _name_to_type(told, ballot, scrub))
    answers = [each for each in told.records if each.kind in ("approval", "rejection")]
    outcomes = [each for each in told.records if each.kind == "outcome" and "skill" in each.fields]
    landed = [each.index for each in outcomes[1:] if each.fields["outcome"] == "committed"]
    return Standing(
        id=id,
        serial=serial,
        state=told.row.state,
        expires=told.row.expires,
        workspace=told.row.workspace.encode(errors="replace").decode(),
        salt=told.action.nonce if told.action else "",
        ballot=ballot,
        by=answers[-1].fields["by"] if answers else "",
        note=scrub(told.status.note)[:4000].replace("\0", ""),
        landing=home.ledger.receipt(landed[0]) if landed else None,
    )


def _name_to_type(told: Story, ballot: Ballot, scrub: Callable[[str], str]) -> str:
    """The id stands in for a name that must stay here."""
    return ballot.confirm if scrub(ballot.confirm) == ballot.confirm else told.row.id[:6]


def take(home: Home, place: Place, answer: NodeAnswer) -> Reply:
    """Act on an answer from the gateway, or record why not."""
    told, vault = _ordered(home, answer.id), scrubber_of(home, answer.id)
    place = replace(place, cwd=told.row.workspace, workspace=told.row.workspace)
    try:
        changes = _act(home, place, told, answer)
    except InterlockError as error:
        details = {"problem": str(error), "by": answer.by}
        home.ledger.append("refusal", answer.id, {"verb": answer.verb}, details)
        problem, hint = (vault.text(text)[:4000] for text in (str(error), error.hint))
        return Reply(standing=standing_of(home, place, answer.id), problem=problem, hint=hint)
    if changes is not None:
        lists = (changes.created, changes.modified, changes.deleted, changes.git)
        changes = vault.value(Changes(*(paths[:_MOST_PATHS] for paths in lists)))
    return Reply(standing=standing_of(home, place, answer.id), changes=changes)


def _act(home: Home, place: Place, told: Story, answer: NodeAnswer) -> Changes | None:
    row = told.row
    if answer.verb == "reject":  # A no can only tighten, so it needs no proof.
        review.reject(home, row.id, answer.note, by=BARE)
        return None
    if answer.verb == "undo":
        return _undo(home, place, told, answer)
    if not row.is_pending:
        raise InterlockError(
            f"{row.id[:12]} awaits no answer: its state is {told.status.state}",
            hint="See `interlock log` there.",
        )
    ballot = _ballot(home, place, told)
    yes = _yes(home, row, answer, ballot)
    typed = yes.confirm
    if ballot and (typed or "").strip().lower() == _name_to_type(
        told, ballot, scrubber_of(home, row.id).text
    ):
        typed = ballot.confirm
    counted = review.approve(
        home,
        place,
        row.id,
        answer.excepted,
        remember=answer.remember,
        by=yes.by,
        confirm=typed,
        subject=yes.subject,
        evidence=yes.evidence,
        released=True,
    )
    return counted.report.changes if counted.report else None


def _undo(home: Home, place: Place, told: Story, answer: NodeAnswer) -> Changes | None:
    row = told.row
    rows = undo.named(home, row.id)
    yes = _yes(home, row, answer, _ballot(home, place, told))
    review.check_may_answer(home, row, yes.by)
    motion = undoing(told, policy_over(home, place, row), answer.excepted)
    name = ballot_of(told, motion, motion.count(votes.tables(home.store), now_ms())).confirm
    details = {"except": answer.excepted}
    if replace(yes, confirm=name).cast(home, told, motion, "undo", details, lambda tx: None).needed:
        return None
    return undo.undo(home, place, rows, answer.excepted, by=yes.by).changes


def _yes(home: Home, row: Row, answer: NodeAnswer, ballot: Ballot | None) -> Yes:
    evidence = answer.evidence
    if evidence is not None and keys.is_usable(home.store, evidence.key):
        proof.check(home, row.id, evidence, longest=proof.NODE_LIFETIME_MS)
        return Yes(keys.owner(evidence), answer.confirm, answer.subject, evidence)
    if ballot is not None and ballot.needs is None:
        return Yes(BARE, answer.confirm, answer.subject, None)
    there = f"`interlock {answer.verb} {row.id[:12]}`"
    if evidence is not None:
        raise NotPermittedError(
            f"it does not trust the key that {answer.by} has signed with",
            hint=f"On the node, run `interlock node trust {answer.by} PUBLIC_KEY_FILE` (for a passkey, "
            f"`interlock node trust --from LIST`) and answer again, or run {there} there.",
        )
    word = (
        ""
        if ballot is None or ballot.demands
        else " `interlock node trust --gateway` there makes an unsigned yes enough."
    )
    raise NotPermittedError(
        "it takes only a yes that is signed with a key that it trusts",
        hint="Sign with --key FILE or a passkey, after `interlock node trust NAME PUBLIC_KEY_FILE` "
        f"on the node, or run {there} there.{word}",
    )


class Answering:
    """Answers the gateway, and tells it of every change, such as an answer that was given here."""

    def __init__(self, dialler: Dialler) -> None:
        self._dialler, self._home, self._place = dialler, dialler.home, dialler.place
        self._store = _tables(self._home)
        dialler.handlers.on(Look, lambda _, look: asyncio.to_thread(self._sight, look.id))
        dialler.handlers.on(NodeAnswer, lambda _, answer: asyncio.to_thread(self._take, answer))
        dialler.on_up.append(self._keep_telling)

    def _take(self, answer: NodeAnswer) -> Reply:
        with _kept_home():
            return take(Home.of(self._place), self._place, answer)

    def _sight(self, id: str) -> Sight:
        home = Home.of(self._place)  # which learns of secrets that were stored meanwhile
        row = _ordered(home, id).row
        statement = "INSERT INTO node_followed VALUES (?, '') ON CONFLICT DO NOTHING"
        runs = _runs_of(home, id) if row.landing else []

        def follow(tx: Transaction) -> None:
            tx.execute(statement, (id,))
            for run in runs[:1]:
                copies.add_alias(tx, id, run)

        copies.tables(home).write(follow)
        with _kept_home():
            standing = standing_of(home, self._place, id)
            scrub = scrubber_of(home, id).text
            shown = picture.take(home, row, scrub, without_secrets) if row.kept is not None else None
        return Sight(standing, shown or picture.Picture())

    async def _keep_telling(self, link: Link) -> None:
        """Every change has a record, so the ledger's size says when to look."""
        size = -1
        while link.is_up:
            with suppress(InterlockError):
                if (now := listing.ledger_size(self._home)) != size:
                    for question in await asyncio.to_thread(lambda: list(self._host_questions())):
                        await link.ask(question, bool)
                    for id, mark in await asyncio.to_thread(self._untold):
                        await self._tell(link, id, mark)
                    size = now
            await asyncio.sleep(_LOOK_SECONDS)

    def _host_questions(self) -> Iterator[HostQuestion]:
        """They come up during a run, so no outcome tells of them."""
        home, frame = self._home, Frame(self._place.workspace, self._place.user_home)
        condition = "state = 'asked' AND expires > ? AND id NOT IN (SELECT id FROM node_followed)"
        for row in actions.select(self._store, condition, now_ms()):
            asked = story(home, row)
            if (host := hosts.asked_about(asked)) and (order := _order_behind(home, asked)):
                scrub = scrubber_of(home, order).value
                for run in _runs_of(home, order)[:1]:
                    yield HostQuestion(row.id, run, scrub(host), scrub(frame.reasons(asked.matches)))

    def _untold(self) -> list[tuple[str, str]]:
        mark = f"{_MARK} || '{' word' * trust.takes_bare_word(self._home)}'"
        followed = f"node_followed JOIN actions ON {actions.named_by('node_followed.id')}"
        query = f"SELECT actions.id, {mark} FROM {followed} WHERE told <> {mark}"
        return [(id, mark) for id, mark in self._store.query(query)]

    async def _tell(self, link: Link, id: str, mark: str) -> None:
        statement: tuple[str, tuple[str, ...]] = "DELETE FROM node_followed WHERE id = ?", (id,)
        with suppress(UnknownActionError):  # Its details have been erased.
            standing = await asyncio.to_thread(standing_of, self._home, self._place, id)
            if await link.ask(standing, bool) and (standing.ballot or standing.state == "approved"):
                statement = "UPDATE node_followed SET told = ? WHERE id = ?", (mark, id)
        await asyncio.to_thread(self._store.write, lambda tx: tx.execute(*statement))


@contextmanager
def _kept_home() -> Iterator[None]:
    """An error's text can name what must not leave this machine."""
    try:
        yield
    except UnknownActionError:
        raise
    except InterlockError as error:
        raise InterlockError(f"it has met a {type(error).__name__}", hint="Try it on the node.") from error
