"""A quick look at a Cloud Storage prefix."""

import copy
from collections.abc import Sequence
from posixpath import commonpath
from typing import Self

from tuneup_trainer.storage.bucket import BucketStore, entry_of
from tuneup_trainer.storage.store import Entry, StorageError

_MOST_LISTED = 20_000
_PATIENCE_SECONDS = 8  # Half of it goes to the one request.


class BucketGlance(BucketStore):
    def __init__(self, address: str, emulator: str | None) -> None:
        super().__init__(address, emulator, _PATIENCE_SECONDS, retry=False)

    def within(self, folder: str) -> Self:
        """A look at one folder, through the same client."""
        inner = copy.copy(self)
        inner.address, inner._prefix = f"{self.address}/{folder}", f"{self._prefix}{folder}/"
        return inner

    def entries(self, prefix: str = "") -> dict[str, Entry]:
        blobs = self._files(prefix, _MOST_LISTED)
        if len(blobs) == _MOST_LISTED:
            raise StorageError(f"{self.address}/{prefix} holds too many objects to list here.")
        return {name: entry_of(blob) for name, blob in blobs.items() if blob.name[-1] != "/"}

    def entries_of(self, names: Sequence[str]) -> dict[str, Entry]:
        """In one request, which takes the right to list."""
        listed = self.entries(commonpath(names))
        return {name: listed[name] for name in names if name in listed}
