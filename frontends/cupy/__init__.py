"""CuPy's RawKernel and RawModule."""
