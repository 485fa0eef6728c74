"""The gateway's side of an order: deciding on it, queueing it, and seeing it through."""
