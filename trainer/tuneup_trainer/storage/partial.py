"""Write a local file under a hidden name first, so that it appears whole or not at all."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL = ".partial"
"""Ends the name of a file that is still being written."""


@contextmanager
def partial_beside(path: Path) -> Iterator[Path]:
    """A name to write to and then rename to `path`. Whatever is left under it is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Clear up after a writer that was killed in the middle of a file in `folder`."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}{PARTIAL}"):
        path.unlink(missing_ok=True)
