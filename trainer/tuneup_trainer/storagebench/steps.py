"""The loop that takes the place of training."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TextIO

from tuneup_trainer.spec.benchmark import CSV_COLUMNS, BenchmarkSettings
from tuneup_trainer.storagebench.feed import Feed
from tuneup_trainer.storagebench.schedule import ReadTask

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 30


@dataclass
class Measurement:
    """The fields of `RankSummary` that the steps decide."""

    started: float
    seconds: float = 0
    waiting_seconds: float = 0
    barrier_seconds: float = 0
    steps: int = 0
    samples: int = 0
    sample_bytes: int = 0
    fetched_bytes: int = 0


def take_steps(
    tasks: Iterator[ReadTask],
    settings: BenchmarkSettings,
    rows: TextIO,
    barrier: Callable[[], None] | None = None,
) -> Measurement:
    """Write a CSV row for each sample as it is taken, so that none stays in memory."""
    rows.write(",".join(CSV_COLUMNS) + "\n")
    total, next_line = settings.epochs * settings.steps, 0.0
    done, began = Measurement(started=time.time()), time.perf_counter()
    feed = Feed(tasks, settings)
    while done.steps < total:
        for _ in range(settings.batch_size):
            sample = feed.take()
            now = done.started + time.perf_counter() - began  # The wall clock may be set back.
            rows.write(f"{now:.6f},{sample.latency * 1000:.4f}\n")
            done.samples += 1
            done.sample_bytes += len(sample.data)
            done.fetched_bytes += sample.fetched
        if settings.compute_seconds:
            feed.pause(settings.compute_seconds)
        if barrier:
            arrived = time.perf_counter()
            barrier()
            done.barrier_seconds += time.perf_counter() - arrived
        done.steps += 1
        done.seconds = time.perf_counter() - began
        if done.seconds >= next_line:
            next_line = done.seconds + _SECONDS_BETWEEN_LINES
            fields = {"step": done.steps, "steps": total}
            log.info("Step %d of %d.", done.steps, total, extra={"fields": fields})
    done.waiting_seconds = feed.waiting_seconds
    return done
