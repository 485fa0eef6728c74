"""What a command may reach beyond its sandbox: hosts, secrets and sockets."""
