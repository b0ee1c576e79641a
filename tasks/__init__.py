"""A task: its reference file, its axes, and the sizes at which it fits a budget."""
