"""The Metal suites: tasks that draw their own inputs, make their own dispatches, and check the result."""
