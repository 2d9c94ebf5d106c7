"""What the trainer needs from a place that keeps files."""

import base64
import builtins
import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import google_crc32c

from tuneup_trainer.spec.model_files import Algorithm

ABSENT = 0
"""The generation of a file that does not exist."""


class StorageError(Exception):
    """Storage failed, and waiting did not help."""


class Conflict(StorageError):
    """A file is not at the generation that a write expected."""


@dataclass(frozen=True)
class Entry:
    """What is known of a file without downloading it."""

    size: int
    version: str = ""
    """Changes when the file is written."""
    crc32c: str = ""
    sha256: str = ""
    written: datetime | None = field(default=None, repr=False)
    """When the file was last changed. Only a bucket says."""
    is_gzipped: bool = field(default=False, repr=False)
    """Whether a bucket holds it with `Content-Encoding: gzip`, so that its parts come packed."""


class Store(ABC):
    """Files under one address. A file appears whole or not at all."""

    address: str

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """The file's content, or None if it or its bucket does not exist."""

    @abstractmethod
    def download(self, name: str, path: Path) -> int:
        """Copy a file to `path`, and return its generation. Raises FileNotFoundError."""

    @abstractmethod
    def put(
        self, name: str, source: io.BufferedIOBase, *, if_generation: int | None = None
    ) -> None:
        """Store a seekable stream. Raises Conflict if the file is not at `if_generation`."""

    @abstractmethod
    def append(self, name: str, data: bytes, size: int) -> None:
        """Add to a file without sending it again. Raises Conflict unless it has `size` bytes."""

    @abstractmethod
    def entry(self, name: str) -> Entry | None:
        """None if there is no such file."""

    @abstractmethod
    def part(self, name: str, start: int, size: int) -> bytes:
        """The range must lie within the file, and not be empty."""

    @abstractmethod
    def generation(self, name: str) -> int:
        """A number that changes when the file does; ABSENT if there is no file."""

    @abstractmethod
    def checksums(self, prefix: str = "") -> dict[str, str]:
        """A checksum of each file whose name starts with `prefix`. Needs the right to list."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file for good, if it is there. A versioned bucket keeps no copy to bill."""

    def list(self, prefix: str = "") -> builtins.list[str]:
        return sorted(self.checksums(prefix))

    def entries_of(self, names: Sequence[str]) -> dict[str, Entry]:
        """The entries of those of `names` that exist."""
        return {name: entry for name in names if (entry := self.entry(name))}

    def entries(self, prefix: str = "") -> dict[str, Entry]:
        """Each file whose name starts with `prefix`."""
        return self.entries_of(self.list(prefix))

    def tail(self, name: str, size: int) -> bytes:
        """A file's last `size` bytes, or as many as it has. Empty if there is no such file."""
        return (self.read(name) or b"")[-size:]

    def exists(self, name: str) -> bool:
        return self.generation(name) != ABSENT

    def write(self, name: str, data: bytes, *, if_generation: int | None = None) -> None:
        self.put(name, io.BytesIO(data), if_generation=if_generation)

    def upload(self, path: Path, name: str) -> None:
        with path.open("rb") as source:
            self.put(name, source)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def checksum_of(algorithm: Algorithm, path: Path) -> str:
    if algorithm == "sha256":
        return sha256_of(path)
    with path.open("rb") as file:
        return crc32c_of(file)


def crc32c_of(source: io.BufferedIOBase) -> str:
    """The checksum that Cloud Storage keeps for every object, in its spelling."""
    source.seek(0)
    checksum = google_crc32c.Checksum()
    while block := source.read(1 << 20):
        checksum.update(block)
    return base64.b64encode(checksum.digest()).decode()
