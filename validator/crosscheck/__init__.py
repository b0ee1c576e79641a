"""Compares the simulator with a GPU."""
