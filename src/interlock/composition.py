"""The composition root: which capability stands behind each of the gate's seams.

They are named, not imported, so every process has them, and loads one only when it has a use for it.
"""

APPROVALS = "interlock.review.panel.source"
"""Loaded when a rule that names a panel asks."""
