"""The connection between a gateway and a node: mutual TLS, which the node dials."""
