"""Runs a command through the pipeline."""
