"""A Cloud Storage prefix. Only object permissions are used, and only `checksums` lists."""

import errno
import io
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from google.api_core import exceptions as api
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from google.cloud.storage.retry import DEFAULT_RETRY

from tuneup_trainer.storage.google_api import find_credentials, patiently
from tuneup_trainer.storage.partial import PARTIAL
from tuneup_trainer.storage.store import ABSENT, Conflict, Entry, StorageError, Store, crc32c_of

T = TypeVar("T")

_READER = "roles/storage.objectViewer"
_WRITER = "roles/storage.objectUser"
_CHUNK = 24 << 20  # Bounds an upload's memory, and how long an abandoned one goes on.


class BucketStore(Store):
    def __init__(
        self, address: str, emulator: str | None, patience: float, *, retry: bool = True
    ) -> None:
        self.address = address.rstrip("/")
        self._bucket_name, _, prefix = self.address.removeprefix("gs://").partition("/")
        if not (self._bucket_name[:1].isalnum() and self._bucket_name[-1].isalnum()):
            raise StorageError(f"{address} names no bucket. Write it as gs://BUCKET/PREFIX.")
        self._prefix = f"{prefix}/" if prefix else ""
        self._emulator = emulator or os.environ.get("STORAGE_EMULATOR_HOST")
        self._patience, self._retries = patience, retry
        self._client: Any = None

    def read(self, name: str) -> bytes | None:
        def attempt(timeout: float) -> bytes | None:
            try:
                return bytes(self._blob(name).download_as_bytes(timeout=timeout, retry=None))
            except api.NotFound:
                return None

        return self._patiently("read", name, attempt)

    def download(self, name: str, path: Path) -> int:
        def attempt(timeout: float) -> int:
            blob = self._blob(name)
            try:
                # The client's own retry goes on from the byte where a reply was cut off.
                blob.download_to_filename(str(path), timeout=timeout, retry=within(timeout))
            except api.NotFound:
                missing = f"{self.address}/{name}"
                raise FileNotFoundError(errno.ENOENT, "No such object", missing) from None
            return int(blob.generation or ABSENT)

        path.parent.mkdir(parents=True, exist_ok=True)
        return self._patiently("read", name, attempt)

    def put(
        self, name: str, source: io.BufferedIOBase, *, if_generation: int | None = None
    ) -> None:
        size = source.seek(0, os.SEEK_END)

        def attempt(timeout: float) -> None:
            blob = self._blob(name, chunk_size=_CHUNK)
            try:
                blob.upload_from_file(
                    source,
                    rewind=True,
                    size=size,
                    if_generation_match=if_generation,
                    checksum="crc32c",
                    timeout=timeout,
                    retry=within(timeout),
                )
            except api.PreconditionFailed:
                # Our own earlier try may have landed, with only its reply lost.
                stored = self._describe(name, timeout)
                if stored is None or stored.crc32c != crc32c_of(source):
                    raise Conflict(f"{self.address}/{name} was changed by another writer") from None

        self._patiently("write", name, attempt)

    def append(self, name: str, data: bytes, size: int) -> None:
        """An object cannot grow, but the service can join it with another."""
        conflict = Conflict(f"{self.address}/{name} was changed by another writer")

        def attempt(timeout: float) -> None:
            whole, piece = self._describe(name, timeout), self._blob(name + PARTIAL)
            if whole is None or whole.size != size:
                raise conflict
            piece.upload_from_string(data, checksum="crc32c", timeout=timeout, retry=None)
            try:
                whole.compose(
                    [whole, piece],
                    if_generation_match=whole.generation,
                    if_source_generation_match=[whole.generation, piece.generation],
                    timeout=timeout,
                    retry=None,
                )
            except (api.PreconditionFailed, api.NotFound):
                raise conflict from None

        try:
            self._patiently("write", name, attempt)
        finally:
            with suppress(StorageError):  # The next piece replaces one that stays.
                self.delete(name + PARTIAL)

    def entry(self, name: str) -> Entry | None:
        blob = self._patiently("read", name, lambda timeout: self._describe(name, timeout))
        return None if blob is None else entry_of(blob)

    def part(self, name: str, start: int, size: int) -> bytes:
        def attempt(timeout: float) -> bytes:
            # Raw, or an object that is stored gzipped would come unpacked and whole.
            options = {"raw_download": True, "checksum": None, "timeout": timeout, "retry": None}
            end = start + size - 1
            return bytes(self._blob(name).download_as_bytes(start=start, end=end, **options))

        return self._patiently("read", name, attempt)

    def generation(self, name: str) -> int:
        entry = self.entry(name)
        return int(entry.version) if entry else ABSENT

    def checksums(self, prefix: str = "") -> dict[str, str]:
        blobs = self._files(prefix)
        return {name: blob.crc32c for name, blob in blobs.items() if not blob.name.endswith("/")}

    def delete(self, name: str) -> None:
        def attempt(timeout: float) -> None:
            # A described blob is deleted by its generation, which leaves no earlier version.
            if blob := self._describe(name, timeout):
                with suppress(api.NotFound):
                    blob.delete(timeout=timeout, retry=None)

        self._patiently("delete", name, attempt)

    def _files(self, prefix: str, most: int | None = None) -> dict[str, Any]:
        def attempt(timeout: float) -> dict[str, Any]:
            blobs = self._client.list_blobs(
                self._bucket_name, most, prefix=self._prefix + prefix, timeout=timeout, retry=None
            )
            try:
                return {blob.name.removeprefix(self._prefix): blob for blob in blobs}
            except api.NotFound:
                return {}

        return self._patiently("list", prefix, attempt)

    def _blob(self, name: str, chunk_size: int | None = None) -> Any:
        return self._client.bucket(self._bucket_name).blob(self._prefix + name, chunk_size)

    def _describe(self, name: str, timeout: float) -> Any:
        bucket = self._client.bucket(self._bucket_name)
        return bucket.get_blob(self._prefix + name, timeout=timeout, retry=None)

    def _connect(self, timeout: float) -> Any:
        # Or the client asks for the bucket's metadata, which object roles may not read.
        os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")
        if not self._emulator:
            credentials = find_credentials(storage.Client.SCOPE, timeout)
            return storage.Client(project=None, credentials=credentials)
        endpoint = self._emulator if "://" in self._emulator else f"http://{self._emulator}"
        options = {"api_endpoint": endpoint}
        return storage.Client(None, AnonymousCredentials(), client_options=options)

    def _patiently(self, verb: str, name: str, attempt: Callable[[float], T]) -> T:
        def connected(timeout: float) -> T:
            self._client = self._client or self._connect(timeout)
            return attempt(timeout)

        role = _READER if verb in ("read", "list") else _WRITER
        remedy = (
            f"Check that the bucket {self._bucket_name} exists and can be reached, and that "
            f"this identity has {role} on it"
        )
        if role == _READER:
            remedy += f" ({_WRITER} for a run's output). To find that a file is absent, it must "
            remedy += "also be allowed to list the bucket"
        what = f"{verb} {self.address}/{name}"
        return patiently(connected, self._patience, what, remedy, retry=self._retries)


def within(timeout: float) -> Any:
    return DEFAULT_RETRY.with_delay(initial=0.1, maximum=5).with_timeout(timeout)


def entry_of(blob: Any) -> Entry:
    return Entry(int(blob.size or 0), str(blob.generation), blob.crc32c or "")
