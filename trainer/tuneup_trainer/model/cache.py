"""A bucket's copy of a hub model's weights, which every run of that model may add to.

No run has to trust another: a file counts only if it has the checksum that the hub gives for it.
Nothing that goes wrong here fails a run.
"""

import logging
import os
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tuneup_trainer.spec.run import MODEL_CACHE
from tuneup_trainer.storage import ABSENT, StorageError, open_store, sha256_of

log = logging.getLogger(__name__)

_READ_PATIENCE_SECONDS = 20  # A GPU is waiting, and the hub has the same files.


@dataclass(frozen=True)
class ModelCache:
    address: str
    """The folder of one commit."""
    patience: float

    @classmethod
    def of(cls, commit: str, patience: float) -> Self | None:
        address = os.environ.get(MODEL_CACHE, "").strip().rstrip("/")
        return cls(f"{address}/{commit}", patience) if address else None

    def fetch(self, name: str, sha256: str, path: Path) -> bool:
        """Whether the file is now at `path`."""
        from tuneup_trainer.storage.bucket import BucketStore

        def check(copy: Path) -> None:
            if sha256_of(copy) != sha256:
                raise StorageError(f"{self.address}/{name} differs from the hub's file. Delete it.")

        try:
            patience = min(self.patience, _READ_PATIENCE_SECONDS)
            BucketStore(self.address, None, patience).fetch(name, path, check)
        except FileNotFoundError:
            return False
        except (StorageError, OSError) as error:
            log.warning("Taking %s from the hub, and not from the cache: %s", name, error)
            return False
        log.info("Took %s from %s.", name, self.address)
        return True

    def add_later(self, name: str, path: Path) -> None:
        """Neither training nor its end waits for this. An upload cut short leaves no object."""
        threading.Thread(target=self._add, args=(name, path), name="cache", daemon=True).start()

    def _add(self, name: str, path: Path) -> None:
        try:
            store = open_store(self.address, patience=self.patience)
            if not store.exists(name):
                with path.open("rb") as file:
                    store.put(name, file, if_generation=ABSENT)
        except (StorageError, OSError) as error:
            log.warning("Could not add %s to the cache: %s", name, error)
