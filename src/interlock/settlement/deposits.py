"""Money that the operator puts into the books, or takes out of them."""

from functools import partial

from interlock.formats import canonical
from interlock.formats.money import Amount
from interlock.gate.home import Home
from interlock.gate.place import Place
from interlock.gate.records import decision_entry, digest, operator_action
from interlock.ledger import rows
from interlock.model.decision import Decision
from interlock.settlement import accounts, books
from interlock.settlement.books import Booked, Transfer

_COMMANDS = {"deposit": "money deposit", "withdrawal": "money withdraw"}


def deposit(home: Home, account: str, amount: Amount, *, reference: str = "", note: str = "") -> None:
    """A `reference` is taken once, so that a script can safely try again."""
    _record(home, "deposit", accounts.DEPOSITS, account, amount, reference, note)


def withdraw(home: Home, account: str, amount: Amount, *, reference: str = "", note: str = "") -> None:
    _record(home, "withdrawal", account, accounts.DEPOSITS, amount, reference, note)


def _record(
    home: Home, why: str, source: str, target: str, amount: Amount, reference: str, note: str
) -> None:
    """As an action of the operator's, which `log` lists and `ledger erase` can take the note from."""
    account = target if source == accounts.DEPOSITS else source
    args = {name: text for name, text in (("reference", reference), ("note", note)) if text}
    command = f"{_COMMANDS[why]} {account} {amount.typed}"
    id = digest(action := operator_action(Place.here(), command, by=None, **args))
    # A digest, because a reference may be personal and a key cannot be erased.
    key = canonical.digest(ascii(reference)) if reference else id
    transfer = Transfer.between(f"{why}:{key}", why, source, target, amount)
    books.tables(home)
    allowed, fields = Decision("allow", (), ""), {"tool": action.tool, **transfer.fields}
    apply = partial(transfer.apply, despite_debt=True)  # Or a mistaken deposit could not be taken back.
    home.ledger.write(decision_entry(id, action, (), allowed, "committed", also=apply, **fields))


def remarks(home: Home, record: Booked) -> list[str]:
    """The operator's reference and note, unless they were erased."""
    if not (record.kind == "decision" and record.transfer and record.transfer.why in _COMMANDS):
        return []
    details = next(rows.read(home.store, [(record.index,)])).details
    args = details["action"].get("args", {}) if details else {}
    return [args[name] for name in ("reference", "note") if name in args]
