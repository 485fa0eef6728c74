"""What is known about programs, as data, and the parser of their options."""
