"""Actions that their caller carries out itself, with no stage."""
