"""A run's output, with the time at which each file was written."""

from dataclasses import dataclass
from datetime import datetime

from google.api_core.exceptions import NotFound, RequestRangeNotSatisfiable

from tuneup_trainer.spec.log_files import LOGS, LogFile
from tuneup_trainer.storage.bucket import BucketStore

_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Version:
    size: int
    written: datetime


class DatedStore(BucketStore):
    def __init__(self, address: str, emulator: str | None) -> None:
        super().__init__(address, emulator, _PATIENCE_SECONDS)

    def written(self, name: str) -> datetime | None:
        blob = self._patiently("read", name, lambda timeout: self._describe(name, timeout))
        return None if blob is None else blob.updated

    def log_files(self) -> dict[LogFile, Version]:
        """Oldest first."""
        found = {LogFile.named(name): blob for name, blob in self._files(LOGS).items()}
        return {
            file: Version(int(found[file].size or 0), found[file].updated)
            for file in sorted(filter(None, found))
        }

    def tail(self, name: str, size: int) -> bytes:
        """At most so many of a file's last bytes."""

        def attempt(timeout: float) -> bytes:
            options = {"checksum": None, "timeout": timeout, "retry": None}
            try:
                return bytes(self._blob(name).download_as_bytes(start=-size, **options))
            except (NotFound, RequestRangeNotSatisfiable):
                return b""

        return self._patiently("read", name, attempt)
