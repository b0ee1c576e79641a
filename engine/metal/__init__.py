"""Runs Metal kernels: a translation to CUDA, and a stand-in for the module that a task dispatches through."""
