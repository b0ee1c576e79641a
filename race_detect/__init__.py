"""Timing perturbation and happens-before checking."""
