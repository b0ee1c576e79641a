"""Each harness's way of writing down a task and a candidate. Nothing here runs a user's code."""
