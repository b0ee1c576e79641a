"""Plain data that every part shares: trials, traces, records and findings."""
