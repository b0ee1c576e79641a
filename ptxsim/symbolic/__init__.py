"""Runs a launch on unknown data. All threads advance together, as arrays, and leave terms in memory."""
