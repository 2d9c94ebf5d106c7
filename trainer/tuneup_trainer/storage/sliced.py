"""Download large objects over several connections each."""

from collections.abc import Callable
from pathlib import Path

from google.cloud.storage import transfer_manager

from tuneup_trainer.storage.bucket import BucketStore, within
from tuneup_trainer.storage.partial import partial_beside

SLICE_BYTES = 32 << 20
_CONNECTIONS = 8


class SlicedBucket(BucketStore):
    """Give each thread its own, since a client keeps only ten connections."""

    def fetch(self, name: str, path: Path, check: Callable[[Path], None] | None = None) -> None:
        """`path` appears whole, after `check` has passed it, or not at all."""
        with partial_beside(path) as partial:
            if not self._patiently("read", name, lambda t: self._in_slices(name, partial, t)):
                self.download(name, partial)
            if check:
                check(partial)
            partial.replace(path)

    def _in_slices(self, name: str, path: Path, timeout: float) -> bool:
        blob = self._describe(name, timeout)
        # An object that is stored gzipped comes whole, whatever range is asked for.
        if blob is None or blob.size <= SLICE_BYTES or blob.content_encoding:
            return False
        blob._properties.pop("mediaLink", None)  # An emulator's may name a host that we cannot see.
        transfer_manager.download_chunks_concurrently(
            blob,
            str(path),
            chunk_size=SLICE_BYTES,
            download_kwargs={"timeout": timeout, "retry": within(timeout)},
            worker_type=transfer_manager.THREAD,
            max_workers=_CONNECTIONS,
        )
        return True
