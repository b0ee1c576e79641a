"""`validate serve` and `validate mcp`. Each needs an extra."""
