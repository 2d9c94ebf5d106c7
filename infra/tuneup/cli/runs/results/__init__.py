"""Runs' outputs: where they are, what they hold, and copies of them on this machine."""
