"""What becomes of a stage: judged, then landed, held, dropped or undone."""
