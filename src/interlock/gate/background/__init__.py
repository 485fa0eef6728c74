"""Commands that last, and the processes that commands leave running."""
