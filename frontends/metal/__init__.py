"""The Metal Shading Language, rewritten as CUDA."""
