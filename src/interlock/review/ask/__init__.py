"""Turns a request in words into commands, each of which goes through the gate. See docs/ask.md."""
