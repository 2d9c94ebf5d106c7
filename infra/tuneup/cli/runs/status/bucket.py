"""A run's output, with the time at which each file was written."""

from datetime import datetime

from tuneup_trainer.spec.log_files import LOGS, LogFile
from tuneup_trainer.storage.bucket import BucketStore
from tuneup_trainer.storage.store import Entry

_PATIENCE_SECONDS = 10


class DatedStore(BucketStore):
    def __init__(self, address: str, emulator: str | None) -> None:
        super().__init__(address, emulator, _PATIENCE_SECONDS)

    def written(self, name: str) -> datetime | None:
        entry = self.entry(name)
        return entry.written if entry else None

    def log_files(self) -> dict[LogFile, Entry]:
        """Oldest first."""
        found = {LogFile.named(name): entry for name, entry in self.entries(LOGS).items()}
        return {file: found[file] for file in sorted(filter(None, found))}
