"""Proves a candidate equal to its reference over the reals, or finds an input on which they differ."""
