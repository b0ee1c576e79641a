"""Confined processes for untrusted code: references, builds, candidates and trace replays."""
