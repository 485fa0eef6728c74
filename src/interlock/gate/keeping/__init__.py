"""Looks after a home: backups, erasing, collecting and moving."""
