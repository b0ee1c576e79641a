"""The audit of a Metal kernel, whose task builds its inputs, dispatches and compares in one method."""
