"""The commands that follow runs and use their results."""
