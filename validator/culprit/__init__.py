"""Finds the line at fault behind a wrong value. It moves a finding's location, and never changes a verdict."""
