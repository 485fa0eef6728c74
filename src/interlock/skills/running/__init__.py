"""A pathway's run: what it declares, what its steps get, and what they leave."""
