"""Tasks and candidates in each input form, the build, and the confined processes that run them."""
