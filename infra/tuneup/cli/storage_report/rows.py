"""Read one rank's CSV file, of any length, in little memory."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TextIO

from tuneup.cli.storage_report.figures import Latency
from tuneup_trainer.data.csv_rows import csv_rows
from tuneup_trainer.data.rows import BadRow, Notes, plain_name
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import CSV_COLUMNS

# Milliseconds since 1970 and a spreadsheet's day numbers both fall outside the first range.
_RANGES = {
    "timestamp": (1e8, 1e10, "Unix seconds, such as 1767225600.25"),
    "sample_lat": (0, 1e10, "milliseconds, such as 1250.5"),
}
_LONGEST_DAYS = 31
_THOUSANDTHS = {"p50": 500, "p90": 900, "p95": 950, "p99": 990, "p99_9": 999}


class Latencies:
    """Counts each value to three significant digits. The extremes and the mean are exact."""

    def __init__(self, parts: Iterable["Latencies"] = ()) -> None:
        self._counts: Counter[float] = Counter()
        self._sum, self._least, self._most = 0.0, math.inf, 0.0
        for part in parts:
            self._counts.update(part._counts)
            self._sum += part._sum
            self._least, self._most = min(self._least, part._least), max(self._most, part._most)

    def __len__(self) -> int:
        return self._counts.total()

    def add(self, value: float) -> None:
        self._counts[float(f"{value:.3g}")] += 1
        self._sum += value
        self._least, self._most = min(self._least, value), max(self._most, value)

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


@dataclass
class Rows:
    by_minute: dict[int, Latencies] = field(default_factory=lambda: defaultdict(Latencies))
    """The latencies, by whole minutes since 1970."""
    first: float = math.inf
    last: float = -math.inf

    def __len__(self) -> int:
        return sum(map(len, self.by_minute.values()))


def read_rows(text: TextIO, name: str) -> Rows:
    rows = Rows()
    columns: list[str] = []
    for row in csv_rows(text, name, _columns, Notes()):
        where = f"{name}:{row.line}"
        if isinstance(row.fields, BadRow):
            raise BadInput.of(where, None, row.fields.problem, "correct or remove that row")
        columns = columns or _columns(list(row.fields))
        timestamp = _number(row.fields[columns[0]], "timestamp", where)
        latency = _number(row.fields[columns[1]], "sample_lat", where)
        rows.by_minute[int(timestamp // 60)].add(latency)
        rows.first, rows.last = min(rows.first, timestamp), max(rows.last, timestamp)
        if rows.last - rows.first > _LONGEST_DAYS * 86400:
            problem = f"is over {_LONGEST_DAYS} days from an earlier row"
            raise BadInput.of(f"{where}: timestamp", timestamp, problem, "keep one run in a file")
    return rows


def _columns(names: Sequence[str]) -> list[str]:
    """The two columns, as this file spells them."""
    spelled = {plain_name(name): name for name in names}
    if missing := [column for column in CSV_COLUMNS if plain_name(column) not in spelled]:
        remedy = f"name the columns {' and '.join(CSV_COLUMNS)}"
        raise BadRow(f"has no column {' or '.join(missing)}", remedy)
    return [spelled[plain_name(column)] for column in CSV_COLUMNS]


def _number(cell: str, column: str, where: str) -> float:
    least, most, example = _RANGES[column]
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if not least <= value < most:
        raise BadInput.of(f"{where}: {column}", cell, "cannot be read", f"write it as {example}")
    return value
