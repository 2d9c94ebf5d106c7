"""Make the test objects. Any reader can make any of them, with the same bytes."""

import functools
import io
import logging
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import Generate
from tuneup_trainer.storage import ABSENT, Conflict, open_store
from tuneup_trainer.storage.ranged import BlockStream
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
            with suppress(Conflict), _noise(name, wanted.size) as content:
                store.put(name, content, if_generation=ABSENT)

    with ThreadPoolExecutor(_UPLOADS_AT_ONCE) as pool:
        for start in range(0, len(missing), 1000):  # Each waiting call takes memory.
            list(pool.map(make, missing[start : start + 1000]))


def _noise(name: str, size: int) -> io.BufferedReader:
    """Bytes that do not compress, made as they are read, so that they need no disk."""

    @functools.lru_cache(maxsize=1)
    def block(start: int, length: int) -> bytes:
        return random.Random(f"{name}/{start // _BLOCK}").randbytes(length)

    return io.BufferedReader(BlockStream(size, _BLOCK, block))
