"""Differential testing: runs candidate and reference on the same inputs, and says what a difference means."""
