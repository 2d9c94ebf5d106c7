"""Download a file whose checksum is known, and tell a bad copy from a bad original."""

from pathlib import Path

from tuneup_trainer.storage.exports import described, is_copy
from tuneup_trainer.storage.store import StorageError, Store, sha256_of

_MOST_DOWNLOADS = 3  # The store waits out failed requests. This counts copies that came out wrong.


def fetch_verified(store: Store, name: str, sha256: str, path: Path) -> bool:
    """Download a file unless it is already at `path`.

    False only if the stored file is proved to be missing or wrong. A copy that went wrong on
    this machine proves nothing, and raises StorageError.
    """
    for _ in range(_MOST_DOWNLOADS):
        try:
            if not path.exists():
                store.download(name, path)
            if sha256_of(path) == sha256:
                return True
            copy = described(path)
            path.unlink()
            if is_copy(store.entry(name), copy):
                return False
        except FileNotFoundError:
            if not store.exists(name):
                return False
    raise StorageError(f"Cannot make a true copy of {store.address}/{name} at {path}.")
