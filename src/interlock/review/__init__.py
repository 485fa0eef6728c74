"""Models that review actions, or draft them. Nothing here runs unless the user has configured one."""
