"""Builds a candidate's C++ against a thin stand-in for the torch headers, and caches the result."""
