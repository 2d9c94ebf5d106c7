"""Threads that fill a bounded queue with samples."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from time import perf_counter

from tuneup_trainer.spec.benchmark import BenchmarkSettings
from tuneup_trainer.storagebench.orders import TimedSample, slice_whole, stream
from tuneup_trainer.storagebench.schedule import ReadTask


class Feed:
    """A queue of samples. Its threads start at once, and end with the tasks or the process."""

    def __init__(self, tasks: Iterator[ReadTask], settings: BenchmarkSettings) -> None:
        self.waiting_seconds = 0.0
        self._tasks, self._choosing = tasks, threading.Lock()
        self._read = slice_whole if settings.read_order == "FileRandom" else stream
        self._sample_size = settings.sample_size
        self._queue: queue.Queue[TimedSample] = queue.Queue(settings.queue_size)
        self._errors: list[Exception] = []
        self._failed = threading.Event()
        for _ in range(settings.background_threads):
            threading.Thread(target=self._fill, daemon=True).start()

    def take(self) -> TimedSample:
        """The next sample. Raises what any thread has raised."""
        self._check()
        with suppress(queue.Empty):
            return self._queue.get_nowait()
        began = perf_counter()
        while True:
            try:
                sample = self._queue.get(timeout=0.1)
            except queue.Empty:
                self._check()
            else:
                self.waiting_seconds += perf_counter() - began
                return sample

    def pause(self, seconds: float) -> None:
        """Sleep, unless a thread fails."""
        self._failed.wait(seconds)
        self._check()

    def _check(self) -> None:
        if self._errors:
            raise self._errors[0]

    def _fill(self) -> None:
        try:
            while not self._errors and (task := self._next_task()):
                for sample in self._read(task, self._sample_size):
                    self._queue.put(sample)
        except Exception as error:
            self._errors.append(error)
            self._failed.set()

    def _next_task(self) -> ReadTask | None:
        with self._choosing:
            return next(self._tasks, None)
