"""A quick look at files wherever they lie: their sizes, and any part of one. Nothing is retried."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tuneup_trainer.storage.store import Entry, StorageError


class Glance(Protocol):
    """Each call raises StorageError if the answer cannot be had."""

    def entries(self, prefix: str = "") -> dict[str, Entry]: ...

    def part(self, name: str, start: int, size: int) -> bytes:
        """The range must lie within the file, and not be empty."""


@dataclass(frozen=True)
class FolderGlance:
    root: Path

    def entries(self, prefix: str = "") -> dict[str, Entry]:
        """Those at the top, which is where a model keeps its files."""
        files = (path for path in self.root.iterdir() if path.is_file())
        return {p.name: Entry(p.stat().st_size) for p in files if p.name.startswith(prefix)}

    def part(self, name: str, start: int, size: int) -> bytes:
        try:
            with (self.root / name).open("rb") as file:
                file.seek(start)
                return file.read(size)
        except OSError as error:
            raise StorageError(f"Cannot read {self.root / name}: {error.strerror}.") from error
