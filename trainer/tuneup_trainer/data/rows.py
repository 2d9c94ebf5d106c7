"""What every reader yields, whatever the file's format."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

MAX_ROW_CHARS = 1_000_000
_MOST_NOTES = 50
_FOREIGN_LINES = (
    (r"(```|~~~) ?\w*$", "a Markdown code fence", "remove it, and the fence at the other end"),
    (r"\|? ?:?-{3,}:? ?\|[-:| ]+$", "the rule of a Markdown table", "save the table as CSV"),
    (r"<!doctype html[^>]*>$|<html\b[^>]*>$", "the start of a web page", "download the raw file"),
    (r"(<{7}|>{7}) \S+$|={7}$", "left from a merge conflict", "resolve the conflict"),
)


class BadRow(Exception):
    """One row cannot be used. The others still can."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem)
        self.problem, self.remedy = problem, remedy


class RowTooLarge(BadRow):
    def __init__(self) -> None:
        super().__init__(f"the row is over the limit of {MAX_ROW_CHARS:,} characters", "split it")


class UnclearColumn(BadRow):
    """Only the user knows what a column is for. Skipping rows does not answer that."""


class NotWanted(Exception):
    """The row says that it is not to be learnt. The message is a note that counts such rows."""


def foreign_line(line: str) -> BadRow | None:
    """Why a line is neither JSON nor part of a table, if it plainly belongs to something else."""
    for pattern, problem, remedy in _FOREIGN_LINES:
        if re.match(pattern, line.strip(), re.IGNORECASE):
            return BadRow(f"the line is {problem}", remedy)
    return None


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
