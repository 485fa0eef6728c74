"""Who is calling: agents, people and gateways."""
