"""The trainer's image: dependencies that a builder makes rarely, and a small layer of code."""
