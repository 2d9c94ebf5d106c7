"""Fine-tuning runs as infrastructure code. These two names are all of the Python interface."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tuneup.embedding import DeclaredRun, declare

__all__ = ["DeclaredRun", "declare"]


def __getattr__(name: str) -> object:
    """Import these on first use, so that the command line does not wait for Pulumi to load."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tuneup import embedding

    return getattr(embedding, name)
