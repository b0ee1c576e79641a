"""Held-out trials of a Metal kernel."""
