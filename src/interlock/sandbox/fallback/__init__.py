"""The level `confined`: a command writes the real workspace, and a snapshot gives undo."""
