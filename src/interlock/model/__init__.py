"""Frozen types that every part shares."""
