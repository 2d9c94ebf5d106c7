"""The report's content. Its JSON form has these names."""

from datetime import datetime
from typing import Any

from tuneup_trainer.spec.outputs import Document, Stored


class Latency(Stored):
    """The time to read one sample, in milliseconds."""

    min: float
    p50: float
    p90: float
    p95: float
    p99: float
    p99_9: float
    max: float
    mean: float

    @property
    def percentiles(self) -> dict[str, float]:
        return {name.replace("_", "."): value for name, value in self if name != "mean"}


class Period(Stored):
    samples: int
    seconds: float
    """How long at least one reader was running."""
    samples_per_second: float | None
    bytes_per_second: float | None
    """None where only CSV files exist, as they do not hold the size of a sample."""
    latency_ms: Latency | None


class Minute(Period):
    start: datetime


class Rank(Period):
    rank: int
    waiting_share: float | None
    """The share of its time, from 0 to 1, for which steps waited for data."""
    barrier_share: float | None
    """The share for which they waited for slower ranks."""


class BenchmarkFigures(Period):
    name: str
    settings: dict[str, Any]
    waiting_share: float | None
    barrier_share: float | None
    fetched_bytes: int | None
    retries: int | None
    ranks: list[Rank]
    missing_ranks: list[int]
    minutes: list[Minute]
    failure: str | None
    warnings: list[str]


class Report(Document):
    place: str
    benchmarks: list[BenchmarkFigures]
