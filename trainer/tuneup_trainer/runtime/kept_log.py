"""Copy a node's log into the run's output, where it outlives the pod.

A thread does the storing, and no failure of it reaches the run. One process on each node stores:
workers hand their lines to the launcher through a file, so those of one that is killed survive.
"""

import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from tuneup_trainer.spec.log_files import LogEntry, LogFile
from tuneup_trainer.spec.secrets import fit_to_store
from tuneup_trainer.storage import Store

_SECONDS_BETWEEN_WRITES = 5
_LONGEST_SILENCE = 60  # The last write also tells how long a killed node had been running.
_SECONDS_TO_CLOSE = 15
_SECONDS_IN_A_HURRY = 3  # Spot allows 15 seconds in all, and the checkpoint goes first.
_PAUSES_BEFORE_LAST_TRIES = (0.1, 1.1)  # Cloud Storage may refuse a second write within a second.
_PART_BYTES = 64 << 10  # An object cannot be appended to, so each write repeats its part.
_MOST_WAITING_LINES = 10_000
_LONGEST_MESSAGE = 16_000


class KeptLog(logging.Handler):
    """A handler that collects lines at once, but stores none until `keep` is called."""

    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._began = datetime.now(UTC)
        self._spool = scratch / "workers.log"
        self._hands_over = self._spool.exists()
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING_LINES)
        self._writer: _Writer | None = None
        logging.getLogger().addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(Exception):
            line = _as_line(record, self.format(record))
            if self._hands_over:
                with self._spool.open("ab", buffering=0) as spool:
                    spool.write(line)
            else:
                self._waiting.append(line)

    def keep(self, store: Store, node: int) -> None:
        """Start storing the log. A launcher must call this before it starts its workers."""
        if not (self._hands_over or self._writer):
            with suppress(OSError):
                file = LogFile(self._began, node)
                writer = _Writer(store, file, self._waiting, self._spool.open("w+b"))
                writer.start()
                self._writer = writer  # Only now, since a signal's thread may wait for it at once.

    def finish(self, *, in_a_hurry: bool = False) -> None:
        logging.getLogger().removeHandler(self)
        if self._writer:
            self._writer.ending.set()
            self._writer.join(_SECONDS_IN_A_HURRY if in_a_hurry else _SECONDS_TO_CLOSE)


def _as_line(record: logging.LogRecord, message: str) -> bytes:
    message = fit_to_store(message)
    if len(message) > _LONGEST_MESSAGE:  # A traceback's end matters as much as its start.
        message = f"{message[: _LONGEST_MESSAGE // 2]} [...] {message[-_LONGEST_MESSAGE // 2 :]}"
    when = datetime.fromtimestamp(record.created, UTC)
    entry = LogEntry(time=when, severity=record.levelname, message=message)
    return entry.model_dump_json().encode() + b"\n"


class _Writer(threading.Thread):
    def __init__(self, store: Store, file: LogFile, waiting: deque[bytes], spool: BinaryIO) -> None:
        super().__init__(name="log", daemon=True)
        self.ending = threading.Event()
        self._store, self._file, self._waiting, self._spool = store, file, waiting, spool
        self._content, self._is_stored, self._written = b"", False, time.monotonic()

    def run(self) -> None:
        with self._spool:
            while not self.ending.wait(_SECONDS_BETWEEN_WRITES):
                if time.monotonic() - self._written >= _LONGEST_SILENCE:
                    self._is_stored = False
                self._catch_up()
            self._is_stored = False
            for pause in (0, *_PAUSES_BEFORE_LAST_TRIES):
                time.sleep(pause)
                self._catch_up()
                if self._is_stored:
                    break

    def _catch_up(self) -> None:
        with suppress(Exception):  # What was not stored waits for the next round.
            self._take_from_workers()
            while self._waiting or not self._is_stored:
                self._write()
                if len(self._content) < _PART_BYTES:
                    break  # Cloud Storage takes one write of an object a second.

    def _take_from_workers(self) -> None:
        while (line := self._spool.readline()).endswith(b"\n"):
            self._waiting.append(line)
        self._spool.seek(-len(line), os.SEEK_CUR)

    def _write(self) -> None:
        if self._is_stored and len(self._content) >= _PART_BYTES:
            self._file, self._content = replace(self._file, part=self._file.part + 1), b""
        self._is_stored = False
        while self._waiting and len(self._content) < _PART_BYTES:
            self._content += self._waiting.popleft()
        self._store.write(self._file.name, self._content)
        self._is_stored, self._written = True, time.monotonic()
