"""Trials of a Metal kernel, through its task's own code."""
