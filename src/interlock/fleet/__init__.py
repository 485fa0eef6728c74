"""Gateways and the nodes that dial out to them. Each node keeps the last word."""
