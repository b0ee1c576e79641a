"""A kernel library with seeded faults, for `validate run`."""
