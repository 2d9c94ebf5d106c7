"""Read one rank's CSV file."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tuneup.cli.storage_report.latencies import Latencies
from tuneup_trainer.data.csv_rows import csv_rows
from tuneup_trainer.data.rows import BadRow, Notes, plain_name
from tuneup_trainer.data.textfile import open_text
from tuneup_trainer.spec import BadInput
from tuneup_trainer.spec.benchmark import CSV_COLUMNS

# Milliseconds since 1970 and a spreadsheet's day numbers both fall outside the first range.
_RANGES = {
    "timestamp": (1e8, 1e10, "Unix seconds, such as 1767225600.25"),
    "sample_lat": (0, 1e10, "milliseconds, such as 1250.5"),
}
_LONGEST_DAYS = 31


@dataclass
class Rows:
    by_minute: dict[int, Latencies] = field(default_factory=lambda: defaultdict(Latencies))
    """The latencies, by whole minutes since 1970."""
    first: float = math.inf
    last: float = -math.inf

    def __len__(self) -> int:
        return sum(map(len, self.by_minute.values()))


def read_rows(path: Path, name: str) -> Rows:
    rows = Rows()
    columns: list[str] = []
    with open_text(path, name, None) as text:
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
                key, remedy = f"{where}: timestamp", "keep one run in a file"
                problem = f"is over {_LONGEST_DAYS} days from an earlier row"
                raise BadInput.of(key, timestamp, problem, remedy)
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
