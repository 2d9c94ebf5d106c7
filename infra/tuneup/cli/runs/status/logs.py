"""A run's log: the trainer's own copy if there is one, and otherwise the backend's."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pydantic import ValidationError

from tuneup.backends import BACKENDS
from tuneup.backends.base import Line, Log
from tuneup.cli.runs.status.deployed import Deployed
from tuneup.clients import NoAnswer
from tuneup.config.stack import Stack
from tuneup_trainer.spec.log_files import LogEntry, LogFile
from tuneup_trainer.storage import StorageError


class StoredLog(Log):
    def __init__(self, output: str, emulator: str | None) -> None:
        from tuneup.cli.runs.status.bucket import DatedStore

        self._store = DatedStore(output, emulator)
        self._bytes_read: dict[LogFile, int] = {}

    def fresh(self) -> list[Line]:
        try:
            files = self._store.log_files()
            grown = [file for file in files if files[file].size > self._bytes_read.get(file, 0)]
            with ThreadPoolExecutor(max_workers=8) as pool:
                contents = list(pool.map(lambda file: self._store.read(file.name) or b"", grown))
        except StorageError as error:
            raise NoAnswer(str(error)) from None
        lines: list[Line] = []
        for file, content in zip(grown, contents, strict=True):
            lines += _lines(content[self._bytes_read.get(file, 0) :], f"node{file.node}")
            self._bytes_read[file] = len(content)
        return sorted(lines, key=lambda line: line.time)


def _lines(content: bytes, source: str) -> Iterator[Line]:
    for text in content.splitlines():
        with suppress(ValidationError):  # A full disk can cut a worker's line short.
            entry = LogEntry.model_validate_json(text)
            yield Line(entry.time, source, entry.message, entry.severity)


def stored_log(stack: Stack, run: Deployed) -> Log | None:
    """None for a command or a benchmark."""
    if run.planned and not run.planned.recipe:
        return None
    return StoredLog(run.output, stack.emulator)


def backend_log(stack: Stack, run: Deployed) -> Log | None:
    if run.workload:
        return BACKENDS[run.workload.backend].log(stack, run.id, run.workload.submitted, run.since)
    if run.planned:
        return BACKENDS[run.planned.workload.backend].log(stack, run.id, None, run.since)
    return None
