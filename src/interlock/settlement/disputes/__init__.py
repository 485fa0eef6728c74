"""What follows a payout: the holdback, and the payer's case against the run."""
