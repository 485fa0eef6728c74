"""One priced run, from its quote to its payout or refund, and the proof of that."""
