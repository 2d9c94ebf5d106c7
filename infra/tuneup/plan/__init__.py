"""Decide ids, names, placement and grants from the settings. Nothing here does any I/O."""
