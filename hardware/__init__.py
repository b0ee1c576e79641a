"""The second back end: runs a trace on a real GPU, in a process that holds none of the candidate's host code."""
