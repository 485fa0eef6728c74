"""Reads the one-liners and here-documents that are given to interpreters."""
