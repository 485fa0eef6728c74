"""A gateway's end of what its nodes ask about, hold and can undo."""
