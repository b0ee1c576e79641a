"""The pre-merge gate."""
