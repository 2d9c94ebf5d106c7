"""Percentiles of any number of latencies, in little memory."""

import bisect
import itertools
import math
from collections import Counter
from collections.abc import Iterable

from tuneup.cli.storage_report.figures import Latency

_THOUSANDTHS = {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "p99_9": 999}


class Latencies:
    """Counts each value to three significant digits. The extremes and the mean are exact."""

    def __init__(self, parts: Iterable["Latencies"] = ()) -> None:
        self._counts: Counter[float] = Counter()
        self._sum, self._least, self._most = 0.0, math.inf, 0.0
        for part in parts:
            self._counts.update(part._counts)
            self._note(part._sum, part._least, part._most)

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, value: float) -> None:
        self._counts[float(f"{value:.3g}")] += 1
        self._note(value, value, value)

    def summary(self) -> Latency | None:
        if not (total := len(self)):
            return None
        values = sorted(self._counts)
        reached = list(itertools.accumulate(self._counts[value] for value in values))
        percentiles = {}
        for name, share in _THOUSANDTHS.items():
            value = values[bisect.bisect_left(reached, total * share / 1000)]
            percentiles[name] = min(max(value, self._least), self._most)  # Rounding can overshoot.
        return Latency(min=self._least, max=self._most, mean=self._sum / total, **percentiles)

    def _note(self, amount: float, least: float, most: float) -> None:
        self._sum += amount
        self._least, self._most = min(self._least, least), max(self._most, most)
