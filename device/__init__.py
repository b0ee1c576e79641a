"""The simulated device as torch sees it: the trace of what a candidate asks of it, and the machine that runs one."""
