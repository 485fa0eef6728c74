"""Lets an agent pass one ask rule without a person, once its record has earned that."""
