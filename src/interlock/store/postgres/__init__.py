"""All that is particular to PostgreSQL. Only a home that uses it imports this: the driver is slow to load."""
