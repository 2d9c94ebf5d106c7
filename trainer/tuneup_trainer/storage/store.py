"""What the trainer needs from a place that keeps files."""

import builtins
import hashlib
import io
from abc import ABC, abstractmethod
from pathlib import Path

ABSENT = 0
"""The generation of a file that does not exist."""


class StorageError(Exception):
    """Storage failed, and waiting did not help."""


class Conflict(StorageError):
    """A file is not at the generation that a write expected."""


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
    def generation(self, name: str) -> int:
        """A number that changes when the file does; ABSENT if there is no file."""

    @abstractmethod
    def checksums(self, prefix: str = "") -> dict[str, str]:
        """A checksum of each file whose name starts with `prefix`. Needs the right to list."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Remove a file, if it is there."""

    def list(self, prefix: str = "") -> builtins.list[str]:
        return sorted(self.checksums(prefix))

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
