"""Reads back what happened, and puts it into words."""
