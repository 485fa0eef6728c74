"""A payer's case against a paid run: opened with a bond, and ended by the arbiters' votes or by time."""

import os
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from interlock.formats.money import Amount, coarse
from interlock.gate import keys
from interlock.gate.actions import MovedOnError, now_ms
from interlock.gate.approvals import votes
from interlock.gate.approvals.count import Vote, is_eligible, is_proved, person
from interlock.gate.approvals.yes import NotPermittedError
from interlock.gate.home import Home
from interlock.gate.identity import agents
from interlock.gate.outbox.waking import wake
from interlock.gate.place import Place
from interlock.gate.records import operator
from interlock.gate.rules.policies import policy_for
from interlock.ledger import Record, prepare
from interlock.model.action import could_start_id
from interlock.model.approval import Demand, Proof
from interlock.model.dispute import PAGE, Disputable, Disputables, Dispute, Disputes, Outcome, Ruling
from interlock.model.errors import InterlockError, LimitError, UnknownActionError, VerificationError
from interlock.model.evidence import Evidence
from interlock.model.settings import WHOLE, MoneySettings, basis_points
from interlock.settlement import books, credit
from interlock.settlement.books import AlreadyPostedError
from interlock.settlement.disputes import holdback
from interlock.settlement.disputes.holdback import Held, Hold
from interlock.settlement.disputes.terms import DISPUTE, RULING, Terms, can_arbitrate, subject_of
from interlock.store import Transaction

LONGEST_REASON = 4000
_LIST_HINT = "`interlock money disputes` lists the disputes, and the runs that can have one."


class _Case(Struct, frozen=True):
    id: str
    terms: Terms
    opening: Record
    ruling: Record | None

    @property
    def needs(self) -> Proof:
        return "passkey" if self.terms.demand.passkey else "signature"


def _find(home: Home, text: str, payer: str | None = None) -> Held:
    """By the start of the id of a run or its dispute. With `payer`, only among theirs."""
    start, found = text.strip().lower(), []
    if could_start_id(start):
        whose = () if payer is None else (payer,)
        ranges = " OR ".join(f"({name} >= ? AND {name} < ?)" for name in ("action", "dispute"))
        condition = f"({ranges}) {'AND payer = ?' * len(whose)} LIMIT 2"
        found = holdback.select(home.store, condition, *(start, start + "g") * 2, *whose)
    if len(found) > 1:
        raise UnknownActionError(f"more than one id starts with {start!r}", hint="Give more of it.")
    if not found:
        of = "" if payer is None else f" of {payer}"
        raise UnknownActionError(
            f"no paid run{of} with a holdback has an id that starts with {start[:64]!r}", hint=_LIST_HINT
        )
    return found[0]


def _case(home: Home, held: Held) -> _Case:
    """The terms are the ledger's: a row only says where to look."""
    if held.dispute is None:
        raise UnknownActionError(f"the run {held.hold.action[:12]} has no dispute", hint=_LIST_HINT)
    records = {
        record.kind: record
        for record in home.ledger.of_action(held.hold.action)
        if record.fields.get("dispute") == held.dispute
    }
    if DISPUTE in records:
        terms = msgspec.convert(records[DISPUTE].fields["terms"], Terms)
        if terms.id == held.dispute:
            return _Case(held.dispute, terms, records[DISPUTE], records.get(RULING))
    raise VerificationError(
        f"the dispute {held.dispute[:12]} is not as it was opened", hint="Run `interlock money verify`."
    )


def _shown(home: Home, case: _Case) -> Dispute:
    terms, hold, ruling = case.terms, case.terms.hold, case.ruling
    voters = (
        ruling.fields["votes"] if ruling else terms.voters(votes.valid(votes.tables(home.store), case.id))
    )
    voted = {person(name) for names in voters.values() for name in names}
    return Dispute(
        id=case.id,
        action=hold.action,
        payer=hold.payer,
        vendor=hold.vendor,
        currency=coarse(hold.amount.currency),
        holdback=hold.amount.decimal,
        bond=terms.bond.decimal,
        reason=(case.opening.details or {}).get("reason", ""),
        opened=terms.opened,
        lapses=terms.lapses,
        state=ruling.fields["ruling"] if ruling else "open",
        arbiters=terms.demand.approvers,
        quorum=terms.demand.quorum,
        needs=case.needs,
        votes=voters,
        waiting_for=[] if ruling else [name for name in terms.demand.approvers if person(name) not in voted],
    )


def get(home: Home, id: str, *, payer: str | None = None) -> Dispute:
    return _shown(home, _case(home, _find(home, id, payer)))


def _page(
    home: Home, time: str, condition: str, *values: object, payer: str | None, before: str | None, limit: int
) -> tuple[list[Held], str | None]:
    """Latest first, by the column `time`. With where the next page starts, unless this is the last."""
    if payer is not None:
        condition, values = f"{condition} AND payer = ?", (*values, payer)
    if before is not None:
        moment, _, run = before.partition("-")
        condition, values = f"{condition} AND ({time}, action) < (?, ?)", (*values, int(moment), run)
    order = f"ORDER BY {time} DESC, action DESC LIMIT ?"
    found = holdback.select(home.store, f"{condition} {order}", *values, limit + 1)
    if len(found) <= limit:
        return found, None
    last = found[limit - 1]
    return found[:limit], f"{getattr(last, time)}-{last.hold.action}"


def listed(
    home: Home,
    state: Literal["open", "ended"] | None = None,
    *,
    payer: str | None = None,
    before: str | None = None,
    limit: int = PAGE,
) -> Disputes:
    """Newest first."""
    states = {"open": " AND state = 'disputed'", "ended": " AND state = 'ended'", None: ""}
    condition = f"opened IS NOT NULL{states[state]}"
    found, next = _page(home, "opened", condition, payer=payer, before=before, limit=limit)
    return Disputes([_shown(home, _case(home, held)) for held in found], next)


def disputable(
    home: Home, *, payer: str | None = None, before: str | None = None, limit: int = PAGE
) -> Disputables:
    """Newest first."""
    condition = "due > ? AND state = 'held'"
    found, next = _page(home, "due", condition, now_ms(), payer=payer, before=before, limit=limit)
    runs = [
        Disputable(
            action=hold.action,
            payer=hold.payer,
            vendor=hold.vendor,
            currency=coarse(hold.amount.currency),
            amount=hold.amount.decimal,
            ends=hold.ends,
        )
        for hold in (held.hold for held in found)
    ]
    return Disputables(runs, next)


def _terms(hold: Hold, settings: MoneySettings) -> Terms:
    arbiters = {person(name): name for name in settings.arbiters if can_arbitrate(name, hold)}
    if len(arbiters) < settings.quorum:
        raise InterlockError(
            f"a dispute needs {settings.quorum} arbiters who have no part in the run, and "
            + (f"there is only {', '.join(arbiters.values())}" if arbiters else "there are none"),
            hint="Name them as `arbiters` under [money] in the policy. No bond was taken.",
        )
    passkey, now = settings.passkey, now_ms()
    return Terms(
        hold=hold,
        # Rounded up, or a cheap run could be disputed for nothing.
        bond=Amount(-(-hold.cost.units * basis_points(settings.bond) // WHOLE), hold.cost.currency),
        demand=Demand(tuple(arbiters.values()), settings.quorum, passkey=passkey, signature=not passkey),
        opened=now,
        lapses=now + settings.arbitration_seconds * 1000,
        nonce=os.urandom(16).hex(),
    )


def _check_disputable(held: Held) -> None:
    run = held.hold.action[:12]
    if held.dispute is not None:
        raise MovedOnError(
            f"the run {run} has been disputed already, and that happens once",
            hint=f"`interlock money disputes {held.dispute[:12]}` shows the dispute.",
        )
    if held.state != "held" or held.hold.ends <= now_ms():
        raise MovedOnError(f"the time to dispute the run {run} has ended", hint="No bond was taken.")


def open(home: Home, place: Place, run: str, reason: str, *, by: str | None = None) -> Dispute:
    """`by` must be the payer. Without it the operator, who owns the agents, acts for the payer."""
    if not (reason := reason.strip()):
        raise InterlockError(
            "a dispute needs a reason", hint="Tell the arbiters what was wrong with the run."
        )
    if len(reason) > LONGEST_REASON:
        raise LimitError(f"a reason has up to {LONGEST_REASON:,} characters", hint="Give a shorter one.")
    _check_disputable(held := _find(home, run, by))
    if by is not None and (obstacle := agents.obstacle(home.store, by)):
        raise NotPermittedError(f"{by} is {obstacle.rule}", hint="The operator can open the dispute for it.")
    terms = _terms(hold := held.hold, policy_for(home, place).settings.money)
    id, stake = terms.id, terms.stake()
    credit.cover(home, hold.payers_account, terms.bond)

    def begin(tx: Transaction) -> None:
        _check_disputable(holdback.select(tx, "action = ?", hold.action)[0])
        stake.apply(tx)
        query = "UPDATE holdbacks SET state = 'disputed', dispute = ?, opened = ?, due = ? WHERE action = ?"
        tx.execute(query, (id, terms.opened, terms.lapses, hold.action))

    fields = {"dispute": id, "by": by or operator(), "terms": msgspec.to_builtins(terms), **stake.fields}
    home.ledger.write(prepare(DISPUTE, hold.action, fields, {"reason": reason}, also=begin, then=wake))
    return get(home, id)


def _check_arbiter(case: _Case, vote: Vote) -> None:
    demands, short = [case.terms.demand], case.id[:12]
    if not can_arbitrate(vote.by, case.terms.hold):
        raise NotPermittedError(
            f"{vote.by} cannot be an arbiter of {short}",
            hint="Nobody who paid for the run or earns from it can, and no model.",
        )
    if not is_eligible(vote.by, demands):
        raise NotPermittedError(
            f"{vote.by} is not among the arbiters of {short}: {', '.join(case.terms.demand.approvers)}",
            hint="They were fixed when the dispute was opened.",
        )
    if not is_proved(vote.proof, demands):
        raise NotPermittedError(
            f"a vote on {short} needs a passkey", hint="Vote in the dashboard: `interlock ui`."
        )


def vote(home: Home, id: str, outcome: Outcome, evidence: Evidence) -> Dispute:
    """`evidence` comes from `keys.verify`, and is over `subject_of` the dispute and this outcome."""
    case = _case(home, _find(home, id))
    terms, id, by = case.terms, case.id, keys.owner(evidence)
    _check_arbiter(case, cast := Vote(by, subject_of(id, outcome), now_ms(), evidence.kind))

    def count(tx: Transaction) -> None:
        is_open = holdback.select(tx, "dispute = ? AND state = 'disputed'", id)
        if not is_open or terms.lapses <= now_ms() or terms.decided(votes.valid(tx, id)):
            raise MovedOnError(
                f"the dispute {id[:12]} is over", hint=f"`interlock money disputes {id[:12]}` shows how."
            )
        if obstacle := agents.obstacle(tx, by):
            raise NotPermittedError(f"{by} is {obstacle.rule}", hint="Their vote would not count.")
        if any(person(each.by) == person(by) for each in votes.valid(tx, id)):
            raise MovedOnError(f"{by} has voted on {id[:12]} already", hint="A vote is final.")
        keys.spend(tx, evidence, id, by, cast.subject)
        votes.cast(tx, id, cast, evidence.key)
        if terms.decided(votes.valid(tx, id)):
            # So that the next sweep makes the ruling, should this process die first.
            tx.execute("UPDATE holdbacks SET due = ? WHERE dispute = ?", (cast.time, id))

    votes.tables(home.store)
    fields = {"by": by, "of": DISPUTE, "for": outcome, "subject": cast.subject, "needs": case.needs}
    try:
        home.ledger.append("vote", id, fields | keys.fields(evidence), also=count)
    finally:
        conclude(home, id, now_ms())
    return get(home, id)


def conclude(home: Home, id: str, now: int) -> None:
    """Move the money, if the votes or the time say where to."""
    while (case := _case(home, _find(home, id))).ruling is None:
        with suppress(MovedOnError):
            _rule(home, case, now)
            return


def _rule(home: Home, case: _Case, now: int) -> None:
    terms, hold = case.terms, case.terms.hold
    cast = votes.valid(votes.tables(home.store), case.id)

    def check_votes(tx: Transaction) -> None:
        if set(votes.valid(tx, case.id)) != set(cast):
            raise MovedOnError("the votes have changed meanwhile")

    def wait(tx: Transaction) -> None:
        check_votes(tx)
        query = "UPDATE holdbacks SET due = ? WHERE dispute = ? AND state = 'disputed'"
        tx.execute(query, (terms.lapses, case.id))

    def end(tx: Transaction) -> None:
        check_votes(tx)
        holdback.end(tx, hold)

    ruling: Ruling | None = terms.decided(cast) or ("lapsed" if terms.lapses <= now else None)
    if ruling is None:
        # A quorum whose ruling a crash put off may have lost a vote since.
        home.store.write(wait)
        return
    fields = {
        "dispute": case.id,
        "payer": hold.payer,
        "vendor": hold.vendor,
        "ruling": ruling,
        "votes": terms.voters(cast),
        "at": now,
    }
    with suppress(AlreadyPostedError):
        books.post(home, RULING, hold.action, terms.transfer(ruling), fields, also=end)
