collect_ignore = ["library"]  # it needs a GPU, and is run as a user's suite
