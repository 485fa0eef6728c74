"""Published vectors, and the means to hold an implementation to them."""
