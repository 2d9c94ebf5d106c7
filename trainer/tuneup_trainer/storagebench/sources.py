"""Where samples come from: a folder, a mounted bucket, or Cloud Storage itself."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from tuneup_trainer.spec import BadInput
from tuneup_trainer.storage import StorageError

Read = Callable[[int], bytes]
"""Returns the next so many bytes: all of them, or it raises StorageError."""


class ObjectSource(Protocol):
    address: str
    retries: int

    def sizes(self) -> dict[str, int]:
        """Every object's size, by its name."""

    def open(self, name: str, start: int, end: int) -> AbstractContextManager[Read]:
        """One request for the bytes from `start` up to `end`."""


class Item(NamedTuple):
    """An object to read."""

    source: ObjectSource
    name: str
    size: int

    @property
    def address(self) -> str:
        return f"{self.source.address}/{self.name}"


def shrunk(address: str) -> StorageError:
    return StorageError(
        f"{address} is gone, or shorter than when it was listed. "
        "Leave the data unchanged while the benchmark runs."
    )


def read_exactly(read: Callable[[int], bytes], address: str, size: int) -> bytes:
    """`size` bytes from a stream that may give fewer at a time, as a FUSE mount does."""
    data = read(size)
    while len(data) < size:
        if not (more := read(size - len(data))):
            raise shrunk(address)
        data += more
    return data


class FolderSource:
    retries = 0

    def __init__(self, folder: Path, address: str) -> None:
        self._folder, self.address = folder, address

    def sizes(self) -> dict[str, int]:
        if not self._folder.is_dir():
            return {}
        try:
            return dict(_files_in(self._folder, ""))
        except OSError as error:
            problem = f"cannot be listed ({error.strerror})"
            raise BadInput.of(str(error.filename), None, problem, "check its permissions") from None

    @contextmanager
    def open(self, name: str, start: int, end: int) -> Iterator[Read]:
        path = self._folder / name
        try:
            # Unbuffered, so that storage is asked for the sample and nothing else.
            with path.open("rb", buffering=0) as file:
                file.seek(start)
                yield partial(read_exactly, file.read, str(path))
        except FileNotFoundError:
            raise shrunk(str(path)) from None
        except OSError as error:
            remedy = "Check its permissions, and the disk or mount that it is on."
            raise StorageError(f"Cannot read {path}: {error.strerror}. {remedy}") from error


def _files_in(folder: Path, prefix: str) -> Iterator[tuple[str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _files_in(Path(entry.path), f"{prefix}{entry.name}/")
            elif entry.is_file() and not entry.name.endswith(".partial"):  # Still being generated.
                yield prefix + entry.name, entry.stat().st_size
