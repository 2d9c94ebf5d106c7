"""Keep what the libraries work out anew for every run, and is the same each time."""

import functools
import importlib.metadata

import jinja2


@functools.cache
def keep_library_results():
    """Compiling peft's model card and finding versions take a sixth of a tiny run."""
    jinja2.Environment.compile = functools.lru_cache(jinja2.Environment.compile)
    importlib.metadata.version = functools.cache(importlib.metadata.version)
