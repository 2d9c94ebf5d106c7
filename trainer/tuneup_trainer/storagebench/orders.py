"""Carry out a task, and time it. Time spent on a full queue never counts as latency."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

from tuneup_trainer.storagebench.schedule import ReadTask


class TimedSample(NamedTuple):
    data: bytes
    latency: float
    """Seconds from asking storage for it to having it."""
    fetched: int
    """The bytes that were fetched on its account."""


def stream(task: ReadTask, size: int) -> Iterator[TimedSample]:
    """Read for Sequential and FullRandom. The first sample's latency includes the opening."""
    item, samples = task
    asked = perf_counter()
    with item.source.open(item.name, samples[0] * size, (samples[-1] + 1) * size) as read:
        for _ in samples:
            data = read(size)
            yield TimedSample(data, perf_counter() - asked, size)
            asked = perf_counter()


def slice_whole(task: ReadTask, size: int) -> Iterator[TimedSample]:
    """Read for FileRandom. Each sample waits for the whole object, and so has its latency."""
    item, samples = task
    kept = dict.fromkeys(samples, b"")
    asked = perf_counter()
    with item.source.open(item.name, 0, item.size) as read:
        for number, start in enumerate(range(0, item.size, size)):
            data = read(min(size, item.size - start))
            if number in kept:
                kept[number] = data
    latency = perf_counter() - asked
    for number in samples:
        yield TimedSample(kept.pop(number), latency, item.size if number == samples[0] else 0)
