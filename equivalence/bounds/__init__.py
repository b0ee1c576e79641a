"""Proves that accesses are in bounds at every size, or finds the size that breaks one."""
