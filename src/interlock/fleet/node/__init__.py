"""The node: it checks each envelope, and runs the order under its own policy."""
