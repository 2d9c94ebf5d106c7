"""What every reader yields, whatever the file's format."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

MAX_ROW_CHARS = 1_000_000
_MOST_NOTES = 50


class BadRow(Exception):
    """One row cannot be used. The others still can."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem, self.remedy = problem, remedy


def too_large() -> BadRow:
    return BadRow(f"the row is over the limit of {MAX_ROW_CHARS:,} characters", "split it")


@dataclass(frozen=True)
class Row:
    line: int
    """Where the row starts. In Parquet, its number."""
    fields: dict[str, Any] | BadRow


class Notes(Counter[str]):
    """How many rows each change or omission touched."""

    def add(self, note: str, rows: int = 1) -> None:
        # Some notes name a column, and a file can have any number of those.
        self[note if note in self or len(self) < _MOST_NOTES else "had other omissions"] += rows


def plain_name(name: str) -> str:
    """A column's name without its case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()
