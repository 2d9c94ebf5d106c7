"""Files that are fetched or made one block at a time, as they are read."""

import io
import os
from collections.abc import Callable
from typing import Any, Literal

from tuneup_trainer.storage.glance import Glance
from tuneup_trainer.storage.store import Entry

_BLOCK = 1 << 19


class ReadEnough(Exception):
    """No more of a file may be fetched. An early end of file would be taken for damage."""


class RangedFile:
    """A remote file of which at most `most_bytes` are fetched."""

    def __init__(self, place: Glance, name: str, entry: Entry, most_bytes: int) -> None:
        self.entry = entry
        self._place, self._name, self._most_blocks = place, name, most_bytes // _BLOCK
        self._blocks: dict[int, bytes] = {}

    def open(self, mode: Literal["rb"], /) -> io.BufferedReader:
        return io.BufferedReader(BlockStream(self.entry.size, _BLOCK, self._block))

    def _block(self, start: int, size: int) -> bytes:
        if start not in self._blocks:
            if len(self._blocks) >= self._most_blocks:
                raise ReadEnough
            self._blocks[start] = self._place.part(self._name, start, size)
        return self._blocks[start]


class BlockStream(io.RawIOBase):
    """A seekable stream of `size` bytes. Each read calls `block(start, size)`, so cache that."""

    def __init__(self, size: int, block_size: int, block: Callable[[int, int], bytes]) -> None:
        self._size, self._block_size, self._block = size, block_size, block
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(origin[whence] + offset, 0)
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        if self._position >= self._size:
            return 0
        offset = self._position % self._block_size
        start = self._position - offset
        block = self._block(start, min(self._block_size, self._size - start))
        data = block[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
