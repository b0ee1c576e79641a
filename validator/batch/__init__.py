"""Audits of whole search runs."""
