"""The pipeline that every action takes: decide, ask, record, stage, judge, land, undo."""
