"""Where PyTorch leaves an answer open, makes the reference choose as the candidate did, if that choice is valid."""
