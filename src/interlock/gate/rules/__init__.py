"""Finds, reads and changes the policy that is in force."""
