"""Make the test objects. Any reader can make any of them, with the same bytes."""

import io
import logging
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import Generate
from tuneup_trainer.storage import ABSENT, Conflict, open_store
from tuneup_trainer.storagebench.dataset import open_source

log = logging.getLogger(__name__)

_BLOCK = 1 << 20
_UPLOADS_AT_ONCE = 4


def generate(wanted: Generate, address: str, names: list[str], patience: float) -> None:
    """Make those of `names` that are missing. It never waits for another reader."""
    store = open_store(address, patience=patience)
    sizes = open_source(address, {}, patience, threads=1).sizes()
    for name in names:
        if sizes.get(name, wanted.size) != wanted.size:
            problem = f"has {sizes[name]} bytes instead of {wanted.size}"
            raise BadInput.of(f"{address}/{name}", None, problem, "delete it, to have it made anew")
    missing = [name for name in names if name not in sizes]
    if missing:
        log.info("Generating up to %d objects in %s.", len(missing), address)

    def make(name: str) -> None:
        if not store.exists(name):  # Another reader may have got here since the listing.
            with suppress(Conflict), io.BufferedReader(_Noise(name, wanted.size)) as content:
                store.put(name, content, if_generation=ABSENT)

    with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
        for start in range(0, len(missing), 1000):  # Each waiting call takes memory.
            list(pool.map(make, missing[start : start + 1000]))


class _Noise(io.RawIOBase):
    """Bytes that do not compress, made as they are read, so that they need no disk."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self._size, self._position = name, size, 0
        self._block = (-1, b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        number, offset = divmod(self._position, _BLOCK)
        if number != self._block[0]:
            length = max(min(_BLOCK, self._size - number * _BLOCK), 0)
            self._block = number, random.Random(f"{self.name}/{number}").randbytes(length)
        data = self._block[1][offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
