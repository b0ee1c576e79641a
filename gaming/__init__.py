"""Checks for candidates that subvert their evaluation."""
