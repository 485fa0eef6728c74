"""Agent hosts: translates their tool calls, calls the gate and renders the answer in their dialect."""
