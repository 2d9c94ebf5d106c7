"""How each deployed run is doing, from the stack's state, the run's output and its backend."""
