"""Does what has fallen due. Any process may, at any time, unless it holds a workspace's lock."""

from contextlib import suppress
from typing import Final, get_args

from interlock.composition import PAYMENTS_PART
from interlock.fleet.dispatch import paying
from interlock.gate import actions, seams
from interlock.gate.actions import MovedOnError, Row, named_by, now_ms
from interlock.gate.home import Home
from interlock.gate.keeping import collect
from interlock.gate.stages.landing import exclusive, recover
from interlock.model.errors import RecoveryError
from interlock.settlement import credit
from interlock.settlement.disputes import holdback
from interlock.settlement.runs import escrow
from interlock.store import Transaction

_UNPAID: Final[tuple[escrow.Why, ...]] = get_args(escrow.Why)
"""An action that ends in one of these states costs nothing."""


def sweep(home: Home) -> None:
    """Before balances are shown or used."""
    if seams.has_part(home, PAYMENTS_PART):
        recover(home)
        settle(home)
        paying.settle(home)
        credit.gather(home)


def settle(home: Home) -> None:
    """Refund the runs that have ended unpaid or too late, and release the holdbacks that are due."""
    # One look for both, since every priced run comes here and mostly finds neither.
    query = f"""SELECT action FROM escrows JOIN actions ON {named_by("escrows.action")}
        WHERE escrows.expires IS NOT NULL AND (state NOT IN ('running', 'held') OR escrows.expires <= ?)
        UNION ALL SELECT NULL WHERE EXISTS (SELECT 1 FROM holdbacks WHERE due <= ?)"""
    escrow.tables(home)
    for (id,) in holdback.tables(home).query(query, (now := now_ms(), now)):
        if id is None:
            holdback.sweep(home)
        else:
            with suppress(MovedOnError, RecoveryError):
                _end(home, home.find(id))


def _end(home: Home, row: Row) -> None:
    def expire(tx: Transaction) -> None:
        actions.advance(tx, row.id, "held", "expired", fingerprint=None, kept=collect.RECORD_BYTES)

    stage = home.stage(row.id)
    if row.state == "running":  # With no escrow, it can no longer land.
        escrow.refund(home, row.id, "expired")
    elif row.state == "held":
        with exclusive(home, row.workspace):
            if escrow.refund(home, row.id, "expired", expire):
                stage.drop_contents()
    elif why := next((each for each in _UNPAID if each == row.state), None):
        # First, so that no crash leaves work that is readable and refunded.
        stage.drop_contents()
        escrow.refund(home, row.id, why)
