"""Mechanical repairs. Rules guess at edits, and only an audit decides whether one is right."""
