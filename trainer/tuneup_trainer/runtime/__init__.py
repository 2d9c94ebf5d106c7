"""The trainer as a process: how it starts, logs and ends. Importing this needs no torch."""
