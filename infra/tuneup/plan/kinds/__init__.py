"""The kinds of work that a stack can run, a file for each."""
