"""A command's way out: HTTP forwarding, CONNECT and SOCKS5 on one port. It holds no rule."""
