"""A quick look at files wherever they lie: their sizes, and any part of one. Nothing is retried."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tuneup_trainer.spec.model_files import TEMPLATES
from tuneup_trainer.storage.folder import FolderStore
from tuneup_trainer.storage.store import Entry


class Glance(Protocol):
    """What a preview needs of a bucket, a folder or a hub repository. Calls raise StorageError."""

    def entries(self, prefix: str = "") -> dict[str, Entry]: ...

    def part(self, name: str, start: int, size: int) -> bytes:
        """The range must lie within the file, and not be empty."""


@dataclass(frozen=True)
class FolderGlance:
    root: Path

    def entries(self, prefix: str = "") -> dict[str, Entry]:
        """Only where a model keeps its files: at the top, and in its folder of chat templates."""
        paths = (*self.root.iterdir(), *self.root.glob(f"{TEMPLATES}/*"))
        files = {path.relative_to(self.root).as_posix(): path for path in paths if path.is_file()}
        return {n: Entry(path.stat().st_size) for n, path in files.items() if n.startswith(prefix)}

    def part(self, name: str, start: int, size: int) -> bytes:
        return FolderStore(self.root).part(name, start, size)
