"""Confines a command, and keeps its writes on a stage until they land."""
