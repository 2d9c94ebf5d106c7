"""A bucket's copy of a hub model's weights, which every run of that model may add to.

No run has to trust another: a file counts only if it has the checksum that the hub gives for it.
Nothing that goes wrong here fails a run.
"""

import logging
from pathlib import Path

from tuneup_trainer.storage import ABSENT, StorageError, open_store, sha256_of

log = logging.getLogger(__name__)

_READ_PATIENCE_SECONDS = 20  # A GPU is waiting, and the hub has the same files.


def fetch_cached(address: str, name: str, sha256: str, path: Path, patience: float) -> bool:
    """Whether the file is now at `path`. `address` is the cache's folder for one commit."""
    from tuneup_trainer.storage.bucket import BucketStore

    def check(copy: Path) -> None:
        if sha256_of(copy) != sha256:
            raise StorageError(f"{address}/{name} differs from the hub's file. Delete it.")

    try:
        BucketStore(address, None, min(patience, _READ_PATIENCE_SECONDS)).fetch(name, path, check)
    except FileNotFoundError:
        return False
    except (StorageError, OSError) as error:
        log.warning("Taking %s from the hub, and not from the cache: %s", name, error)
        return False
    log.info("Took %s from %s.", name, address)
    return True


def add_to_cache(address: str, name: str, path: Path, patience: float) -> None:
    try:
        store = open_store(address, patience=patience)
        if not store.exists(name):
            with path.open("rb") as file:
                store.put(name, file, if_generation=ABSENT)
    except (StorageError, OSError) as error:
        log.warning("Could not add %s to the cache: %s", name, error)
