"""Ranges of Cloud Storage objects, as streams.

The client's downloads push 8 KiB at a time, and its file object makes a request for each buffer.
Either would be measured in place of storage, so reads use the client's session directly.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus

import requests
from google.api_core import exceptions as api

from tuneup_trainer.storage import StorageError
from tuneup_trainer.storage.bucket import BucketStore
from tuneup_trainer.storagebench.sources import Read, read_exactly, shrunk


class BucketSource:
    def __init__(self, address: str, patience: float, threads: int) -> None:
        # Keep a connection open for each thread, so that no handshake is measured.
        self._store = BucketStore(address, None, patience, connections=threads)
        self.address, self.retries = self._store.address, 0
        self._counting = threading.Lock()

    def sizes(self) -> dict[str, int]:
        return {name: entry.size for name, entry in self._store.entries().items()}

    @contextmanager
    def open(self, name: str, start: int, end: int) -> Iterator[Read]:
        reply: requests.Response | None = None

        def attempt(size: int, timeout: float) -> bytes:
            nonlocal reply, start
            try:
                reply = reply or self._request(name, start, end, timeout)
                # A reply that was cut off raises on the read after its last bytes.
                read = partial(reply.raw.read, decode_content=False)
                data = read_exactly(read, f"{self.address}/{name}", size)
            except Exception:
                if reply:
                    reply.close()
                reply = None  # The next try asks for the rest.
                with self._counting:
                    self.retries += 1
                raise
            start += size
            return data

        try:
            yield lambda size: self._store.patiently("read", name, partial(attempt, size))
        finally:
            if reply:
                reply.close()

    def _request(self, name: str, start: int, end: int, timeout: float) -> requests.Response:
        reply = self._store.request_range(name, start, end, timeout)
        status = reply.status_code
        if status == HTTPStatus.PARTIAL_CONTENT or (status == HTTPStatus.OK and not start):
            return reply
        with reply:
            if status in (HTTPStatus.NOT_FOUND, HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE):
                raise shrunk(f"{self.address}/{name}")
            if status == HTTPStatus.OK:
                raise StorageError(
                    f"{self.address}/{name} is served only whole. Store it without a "
                    "Content-Encoding, or use read_order: FileRandom."
                )
            raise api.from_http_response(reply)
