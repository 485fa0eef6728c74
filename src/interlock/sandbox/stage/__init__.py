"""The stage: what a command changed, and how that lands or is taken back."""
