"""A database counts the statements that it has run, so an edit to one never reaches an existing home."""

import json

from stored_lab import SCHEMAS, edited, schemas


def test_statements_are_only_added_at_the_end():
    kept, present = json.loads(SCHEMAS.read_text()), schemas()
    assert not edited(kept, present), "put these parts' statements back, and add the change at the end"
    assert present == kept, "note the new statements with `python tests/stored_lab.py schemas`"
