"""The report's data types and their renderers."""
