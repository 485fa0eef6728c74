"""The composition root: which capability stands behind each of the gate's seams.

They are named, not imported, so every process has them, and loads one only when it has a use for it.
"""

APPROVALS = "interlock.review.panel.source"
"""Loaded when a rule that names a panel asks."""

GRANTS = "interlock.autonomy.grants"
GRANTS_PART = "certificates"
"""`GRANTS` is loaded once the store has this part's tables, or the policy promotes automatically."""

PARTICIPANTS = {GRANTS_PART: GRANTS}
"""By the part whose tables make it needed. Create those under `Switches.changing`, so that all notice."""

PAYMENTS = "interlock.settlement.runs.purchase"
PAYMENTS_PART = "escrows"
"""`PAYMENTS` is loaded by a priced run, and by whatever ends one that was held or has crashed."""

ORDERS = "interlock.settlement.runs.orders"
COMMISSIONS = "interlock.settlement.runs.commission"
"""Loaded by a priced order: the first on its gateway, and the second on its node."""
