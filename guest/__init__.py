"""The candidate's own process, made to look like a machine with one GPU. Nothing that it says is trusted."""
