"""A warm process that carries out commands in a client's stead."""
