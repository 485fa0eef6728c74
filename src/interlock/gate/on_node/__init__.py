"""On a gateway: actions whose question, stage or undo is a node's. Only the database is used here."""
