"""Runs in a confined process, since it executes traces."""
